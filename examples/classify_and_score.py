"""Fit three classifiers on a stored gallery, then score a store of queries on two workers."""

import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from distributed import Client

import dasksub


def main(folder: Path, client: Client) -> None:
    X, codes = dasksub.make_subspaces(40_000, 64, n_clusters=8, noise=1.2, outliers=0)
    names = np.array([f"species {letter}" for letter in "ABCDEFGH"], object)[codes]
    enrolled = np.arange(len(X)) % 10 == 0
    X[1, 0] = np.nan  # one bad reading
    samples = xr.Dataset(
        {"X": (("specimen", "band"), X), "y": ("specimen", names)},
        {"specimen": 1_000_000 + np.arange(len(X))},
    )
    gallery, queries = folder / "gallery.zarr", folder / "queries.zarr"
    samples.isel(specimen=enrolled).to_zarr(gallery, consolidated=False)
    samples[["X"]].isel(specimen=~enrolled).to_zarr(queries, consolidated=False)

    for model in dasksub.CRC(), dasksub.AbsCRC(), dasksub.DSL():
        name = type(model).__name__
        model.fit(gallery, client=client).save(folder / f"{name}.zarr")
        result = dasksub.score(
            folder / f"{name}.zarr", queries, out=folder / f"{name}-scores.zarr", client=client
        ).load()
        right = result["label"].values == names[~enrolled]
        sure = result["margin"].values > np.nanquantile(result["margin"], 0.1)
        print(
            f"{name}: {right.mean():.1%} right, and {right[sure].mean():.1%} without the closest "
            f"tenth of the calls; {result.attrs['invalid']} invalid"
        )


if __name__ == "__main__":
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(n_workers=2, threads_per_worker=1, **loopback) as client,
    ):
        main(Path(folder), client)
