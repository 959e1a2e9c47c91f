"""How the time to cluster three views grows, from Zarr to Zarr on two workers of 1 GB."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, report, timed

import dasksub
from dasksub.engine.launch import local_client

WIDTHS, UNITS = (64, 96, 128), (1, 1000, 0.001)


def make_store(path, n):
    group = zarr.create_group(path)
    for at, (width, unit) in enumerate(zip(WIDTHS, UNITS, strict=True)):
        X, y = dasksub.make_subspaces(n, width, noise=0.3, outliers=0, random_state=at)
        group.create_array(f"view{at}", data=unit * X, chunks=(12_500, width))
    return y


def main(folder, client):
    def fit(data):
        return dasksub.SRMPClustering().fit(data, client=client, out=folder / "out", overwrite=True)

    make_store(folder / "warm", 2000)
    fit(folder / "warm")
    for n in 25_000, 50_000, 100_000, 200_000, 400_000:
        y = make_store(folder / str(n), n)
        seconds, model = timed(lambda n=n: fit(folder / str(n)))
        accuracy = dasksub.clustering_accuracy(y, np.asarray(model.labels_))
        report(f"{n:,} samples", f"{seconds:.1f} s, k = {model.n_clusters_}, {accuracy:.2%} right")


if __name__ == "__main__":
    describe_machine()
    with tempfile.TemporaryDirectory() as folder, local_client(2, "1GB") as client:
        main(Path(folder), client)
