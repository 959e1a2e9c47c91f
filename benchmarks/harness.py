"""What the benchmarks share: timing, the machine's GEMM rate, public data and the baselines."""

import importlib
import logging
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from dasksub.engine.blas import blas_threads

logging.getLogger("dasksub").setLevel(logging.WARNING)


def timed(function, repeats=1):
    """The median seconds of `repeats` calls, and the last result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - began)
    return float(np.median(seconds)), result


def peak_bytes():
    """The most memory that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def gemm_rate(dtype=np.float32):
    """Floating-point operations per second of a large matrix product on all cores."""
    square = np.ones((2000, 2000), dtype)
    with blas_threads(os.cpu_count()):
        return 2 * 2000**3 / min(timed(lambda: square @ square)[0] for _ in range(5))


def describe_machine():
    kernels = {library.get("architecture") for library in threadpool_info()} - {None}
    rate = gemm_rate() / 1e9
    print(f"{os.cpu_count()} cores, BLAS kernels {kernels}, float32 GEMM {rate:.0f} GFLOP/s")


def data_folder():
    if not os.environ.get("DASKSUB_DATA"):
        sys.exit("skipped: set DASKSUB_DATA to the folder of public data sets")
    return Path(os.environ["DASKSUB_DATA"])


def real_data(name):
    return np.load(data_folder() / f"{name}.npz")


def baselines():
    """The plain NumPy versions of the papers' methods, from `reference/` beside the data."""
    sys.path.append(str(data_folder().parent / "reference"))
    return importlib.import_module("baselines")


def report(what, measured, target=None, met=None):
    verdict = "" if target is None else f"  (target {target}: {'met' if met else 'MISSED'})"
    print(f"  {what}: {measured}{verdict}", flush=True)
