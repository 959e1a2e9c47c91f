"""Two single-thread workers against one, on LRR and on scoring, from Zarr to Zarr.

Give `lrr` or `score` to run only that part. Each runs twice. Left free, a lone worker also uses the
second core, for Zarr's decoding and Dask's messages. Held to one core, as by Slurm, it cannot.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import psutil
from harness import describe_machine, report, timed

import dasksub
from dasksub.engine.launch import local_client

SAMPLES, QUERIES, ROUNDS = 2 << 20, 1 << 20, 3


def use_cores(cores):
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, cores)


def compare(title, job, clients):
    """The two sizes take turns, so that a busy spell of the machine falls on both."""
    cores = sorted(os.sched_getaffinity(0))
    for held in False, True:
        for client in clients:
            for core, worker in zip(cores, client.nthreads(), strict=False):
                client.run(use_cores, [core] if held else cores, workers=[worker])
        rounds = [[timed(lambda c=client: job(c))[0] for client in clients] for _ in range(ROUNDS)]
        one, two = np.min(rounds, axis=0)
        measured = f"{one:.2f} s and {two:.2f} s: {one / two:.2f} times"
        report(f"{title}, {'a core each' if held else 'free'}", measured, 1.8, one >= 1.8 * two)


def lrr(data, out, clients):
    dasksub.make_subspaces(SAMPLES, 128, out=data)
    for client in clients:  # so that every worker has loaded its code
        dasksub.lrr(dasksub.make_subspaces(3000)[0], n_clusters=10, lam=0.1, client=client)
    given = {"lam": 200 / SAMPLES, "n_clusters": 10}
    print(f"LRR on {SAMPLES:,} x 128 float32, on one worker and on two", flush=True)
    compare("lam and k given", lambda c: dasksub.lrr(data, client=c, **given, **out), clients)
    compare("all defaults", lambda c: dasksub.lrr(data, client=c, **out), clients)


def score(data, out, clients):
    gallery, labels = dasksub.make_subspaces(50_000, 128, n_clusters=50, outliers=0)
    classifier = dasksub.CRC().fit(gallery, labels)
    for client in clients:
        dasksub.score(classifier, gallery[:10_000], client=client)
    print("Scoring with CRC in 50 classes, on one worker and on two", flush=True)
    dasksub.make_subspaces(QUERIES, 128, out=data)
    compare(f"{QUERIES:,}", lambda c: dasksub.score(classifier, data, client=c, **out), clients)


if __name__ == "__main__":
    describe_machine()
    with local_client(1, "8GB") as one, local_client(2, "4GB") as two:
        for name in sys.argv[1:] or ["lrr", "score"]:
            with tempfile.TemporaryDirectory() as folder:
                out = {"out": Path(folder, "out.zarr"), "overwrite": True}
                {"lrr": lrr, "score": score}[name](Path(folder, "data.zarr"), out, [one, two])
