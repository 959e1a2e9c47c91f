"""Two single-thread workers against one, on LRR and on scoring, from Zarr to Zarr.

Give `lrr` or `score` to run only that part.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import describe_machine, report, timed

import dasksub
from dasksub.engine.launch import local_client

N_SAMPLES, ROUNDS = 2 << 20, 2


def compare(title, job, clients):
    """The two sizes take turns, so that a busy spell of the machine falls on both."""
    rounds = [[timed(lambda c=client: job(c))[0] for client in clients] for _ in range(ROUNDS)]
    one, two = np.min(rounds, axis=0)
    report(title, f"{one:.2f} s and {two:.2f} s: {one / two:.2f} times", 1.8, one >= 1.8 * two)


def main(folder, n_samples, clients):
    data, out = folder / "samples.zarr", {"out": folder / "out.zarr", "overwrite": True}
    dasksub.make_subspaces(n_samples, 128, out=data)
    gallery = dasksub.make_subspaces(50_000, 128, n_clusters=50, outliers=0)
    classifier = dasksub.CRC().fit(*gallery)
    for client in clients:  # so that every worker has loaded its code
        dasksub.lrr(gallery[0][:3000], n_clusters=3, lam=0.1, tol=0.1, client=client)
        dasksub.score(classifier, gallery[0], client=client)
    given = {"lam": 200 / n_samples, "n_clusters": 10}
    print(f"{n_samples:,} x 128 float32, on one worker and on two", flush=True)
    jobs = {
        "lrr, lam and k given": lambda client: dasksub.lrr(data, client=client, **given, **out),
        "lrr, all defaults": lambda client: dasksub.lrr(data, client=client, **out),
        "score by CRC": lambda client: dasksub.score(classifier, data, client=client, **out),
    }
    for title, job in jobs.items():
        if title.startswith(tuple(sys.argv[1:]) or ""):
            compare(title, job, clients)


if __name__ == "__main__":
    describe_machine()
    with (
        tempfile.TemporaryDirectory() as folder,
        local_client(1, "8GB") as one,
        local_client(2, "4GB") as two,
    ):
        main(Path(folder), N_SAMPLES, [one, two])
