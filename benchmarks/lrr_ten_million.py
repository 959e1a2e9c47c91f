"""Up to ten million rows (5 GB) on two workers of 1 GB: memory, time, and the pictures."""

import tempfile
from pathlib import Path

import numpy as np
import zarr
from harness import describe_machine, peak_bytes, report, timed

import dasksub
from dasksub.engine.launch import local_client


def draw(model, data, out):
    from dasksub import plot  # only now, to keep matplotlib out of the driver's peak

    pictures = {
        "affinity": lambda: plot.affinity(model, data),
        "spectrum": lambda: plot.spectrum(out),
        "outliers": lambda: plot.outliers(out),
        "convergence": lambda: plot.convergence(out),
        "decomposition": lambda: plot.decomposition(model, data),
        "label_map": lambda: plot.label_map(out, shape=(2500, 4000)),
        "confusion": lambda: plot.confusion(out, data),
    }
    for name, picture in pictures.items():
        seconds, _ = timed(lambda p=picture: p().savefig(out.with_name("picture.png")))
        report(f"plot.{name}, 10,000,000 rows", f"{seconds:.1f} s")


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
            if n == 10_000_000:
                draw(model, data, out)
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
