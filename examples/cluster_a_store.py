"""Cluster a Zarr store on two local workers, then label new samples with the saved model."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client

import dasksub


def main(folder: Path) -> None:
    data = folder / "samples.zarr"
    dasksub.make_subspaces(50_000, 64, n_clusters=6, out=data)

    # Whoever reaches a scheduler can run code on it, so keep a local one on loopback.
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, **private) as client:
        model = dasksub.lrr(data, client=client, out=folder / "clusters.zarr")
    model.save(folder / "model.zarr")

    samples, result = xr.open_zarr(data), xr.open_zarr(folder / "clusters.zarr")
    print(f"{model.n_clusters_} clusters and {int(result['outlier'].sum())} outliers")
    print(f"accuracy {dasksub.clustering_accuracy(samples['y'], result['label']):.2%}")
    print(f"objective within {model.gap_:.1e} of the optimum after {model.n_passes_} passes")

    # A subspace holds any multiple of its members.
    new_samples = -3 * np.asarray(samples["X"][:45_000:7500])
    print("new samples:", dasksub.load(folder / "model.zarr").predict(new_samples))


if __name__ == "__main__":  # worker processes import this file
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
