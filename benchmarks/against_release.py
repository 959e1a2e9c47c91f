"""The same calls with this checkout and with another, in turns: their best times, and the ratio.

python benchmarks/against_release.py OTHER_CHECKOUT [ROUNDS]
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from distributed import Client, LocalCluster

import dasksub


def make_data():
    X, y = dasksub.make_subspaces(1_000_000, 128)
    zarr.create_array("million.zarr", data=X, chunks=(50_000, 128))
    np.savez("some.npz", X=X[:900_000:18], y=y[:900_000:18])
    pd.DataFrame(X[::10, :64]).add_prefix("f").to_csv("table.csv", index=False)


def on_threads():
    X, y = np.load("some.npz").values()
    crc, images = dasksub.CRC().fit(X, y), X.reshape(-1, 8, 16)
    projection = dasksub.TwoDLPP().fit(images[::10])
    to_store = {"out": "out.zarr", "overwrite": True}
    return {
        "LRR, 25,000 x 128": lambda: dasksub.lrr(X[::2]),
        "LRR, 100 rows": lambda: dasksub.lrr(X[::500]),
        "LRR by ALM, 2,000 rows": lambda: dasksub.lrr(X[::25], lam=0.1, solver="alm"),
        "CRC fit, 50,000 rows": lambda: dasksub.CRC().fit(X, y),
        "CRC fit, 100 rows": lambda: dasksub.CRC().fit(X[::500], y[::500]),
        "CRC predict, 50,000 rows": lambda: crc.predict(X),
        "CRC predict, 100 rows": lambda: crc.predict(X[::500]),
        "AbsCRC fit and predict": lambda: dasksub.AbsCRC().fit(X[::10], y[::10]).predict(X),
        "DSL fit and predict": lambda: dasksub.DSL().fit(X, y).predict(X),
        "srmp, 10,000 signals": lambda: dasksub.srmp(X[::200], X[::5], n_nonzero=8),
        "SRMP clustering, 5,000 rows": lambda: dasksub.SRMPClustering(10).fit(X[::10]),
        "2DLPP fit, 25,000 images": lambda: dasksub.TwoDLPP().fit(images[::2]),
        "transform, 1,000,000 rows": lambda: projection.transform("million.zarr", **to_store),
        "convert, 70 MB of CSV": lambda: dasksub.convert(
            "table.csv", "table.zarr", overwrite=True, quiet=True
        ),
    }


def on_workers(client):
    model = dasksub.DSL().fit(*np.load("some.npz").values())
    options = {"client": client, "out": "out.zarr", "overwrite": True}
    return {
        "LRR, 1,000,000 rows, two workers": lambda: dasksub.lrr("million.zarr", **options),
        "The same, lam and k given": lambda: dasksub.lrr(
            "million.zarr", lam=2e-4, n_clusters=10, **options
        ),
        "score, 1,000,000 rows, two workers": lambda: dasksub.score(
            model, "million.zarr", **options
        ),
    }


def best_times(calls):
    """Each is called at least twice, since the first call loads its loops, and for two seconds."""
    best = {}
    for name, call in calls.items():
        seconds = []
        while len(seconds) < 2 or sum(seconds) < 2:
            began = time.perf_counter()
            call()
            seconds.append(time.perf_counter() - began)
        best[name] = min(seconds)
    return best


def measure():
    logging.getLogger("dasksub").setLevel(logging.WARNING)
    times = best_times(on_threads())
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as client,
    ):
        print(json.dumps(times | best_times(on_workers(client))))


def main(other, rounds=3):
    checkouts, script = (
        [Path(other).resolve(), Path(__file__).resolve().parents[1]],
        Path(__file__).resolve(),
    )
    times = {checkout: [] for checkout in checkouts}
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        make_data()
        for turn in range(int(rounds)):
            for checkout in checkouts[:: (-1) ** turn]:
                for name in "out.zarr", "table.zarr":
                    shutil.rmtree(name, ignore_errors=True)
                env = os.environ | {"PYTHONPATH": str(checkout)}
                printed = subprocess.check_output([sys.executable, script], env=env)
                times[checkout].append(json.loads(printed))
    theirs, ours = (pd.DataFrame(times[checkout]) for checkout in checkouts)
    table = {"other, s": theirs.min(), "this, s": ours.min(), "ratio": ours.min() / theirs.min()}
    table["other's spread"] = theirs.max() / theirs.min()
    print(pd.DataFrame(table).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else measure()
