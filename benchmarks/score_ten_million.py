"""Up to ten million queries (5 GB) on two workers of 1 GB: memory, and how time grows."""

import tempfile
from pathlib import Path

import zarr
from harness import describe_machine, peak_bytes, report, timed

import dasksub
from dasksub.engine.launch import local_client


def repeated(path, rows, n_rows):
    """A store of the same rows over and over, whose chunks are links to one file."""
    array = zarr.create_array(path, shape=(n_rows, 128), chunks=rows.shape, dtype=rows.dtype)
    array[: len(rows)] = rows
    for at in range(1, n_rows // len(rows)):
        (path / f"c/{at}").mkdir()
        (path / f"c/{at}/0").hardlink_to(path / "c/0/0")


def main(client):
    X, y = dasksub.make_subspaces(75_000, n_clusters=50, noise=1.0, outliers=0)
    held = slice(0, None, 3)
    enrolled = [row for row in range(len(y)) if row % 3]
    model, workers = dasksub.DSL(mu=1.0).fit(X[enrolled], y[enrolled]), set(client.nthreads())
    seconds, peaks = {}, {}
    for n in 100_000, 2_500_000, 10_000_000:
        with tempfile.TemporaryDirectory() as folder:
            data, out = Path(folder, "queries.zarr"), Path(folder, "scores.zarr")
            repeated(data, X[held], n)
            seconds[n], result = timed(
                lambda d=data, o=out: dasksub.score(model, d, out=o, client=client)
            )
            right = (result["label"][-len(y[held]) :] == y[held]).mean().compute()
        peaks[n] = max(client.run(peak_bytes).values())
        report(
            f"{n:,} queries",
            f"{seconds[n]:.1f} s, {float(right):.1%} of the last chunk right; peaks: worker "
            f"{peaks[n] / 1e9:.2f} GB, driver {peak_bytes() / 1e9:.2f} GB",
        )
    time, memory = (by[10_000_000] / by[2_500_000] for by in (seconds, peaks))
    lost = len(workers - set(client.nthreads()))
    report("time for 4 times the queries", f"{time:.1f} times", "about 4", time < 4.4)
    report("memory for 4 times the queries", f"{memory:.2f} times", "flat", memory < 1.15)
    report("workers killed", lost, 0, not lost)


if __name__ == "__main__":
    describe_machine()
    with local_client(2, "1GB") as client:
        main(client)
