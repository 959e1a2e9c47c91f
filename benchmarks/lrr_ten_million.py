"""Up to ten million rows (5 GB) on two workers of 1 GB: memory, and how time grows."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, peak_bytes, report, timed

import dasksub
from dasksub.engine.launch import local_client


def main(client):
    workers = set(client.nthreads())
    seconds = {}
    for n in 100_000, 2_500_000, 5_000_000, 10_000_000:
        with tempfile.TemporaryDirectory() as folder:
            data, out = Path(folder, "samples.zarr"), Path(folder, "clusters.zarr")
            dasksub.make_subspaces(n, out=data)
            seconds[n], model = timed(lambda d=data, o=out: dasksub.lrr(d, client=client, out=o))
            driver = peak_bytes()
            truth = zarr.open_array(data / "y", mode="r")[::10]
            accuracy = dasksub.clustering_accuracy(truth, np.asarray(model.labels_[::10]))
        report(
            f"{n:,} rows",
            f"{seconds[n]:.1f} s, {model.n_passes_} solver passes, {model.n_clusters_} clusters, "
            f"accuracy {accuracy:.2%} on every tenth row",
        )
    growth = seconds[10_000_000] / seconds[2_500_000]
    lost = len(workers - set(client.nthreads()))
    report("time for 4 times the rows", f"{growth:.1f} times", "about 4", growth < 4.6)
    report("workers killed", lost, 0, not lost)
    report("peak of a worker", f"{max(client.run(peak_bytes).values()) / 1e9:.2f} GB")
    report("peak of the driver", f"{driver / 1e9:.2f} GB", "1 GB", driver < 1e9)


if __name__ == "__main__":
    describe_machine()
    with local_client(2, "1GB") as client:
        main(client)
