"""The user's limit on threads holds, and the one that a LocalCluster leaks does not."""

import os
import subprocess
import sys
import threading

import dask
import numpy as np
import pytest
import threadpoolctl
from dask.system import CPU_COUNT

from dasksub.data.inputs import open_samples
from dasksub.engine.ahead import read_ahead
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs, Reduction
from dasksub.engine.runners import local_threads

THREADS_OF_A_JOB = """
import numpy, threadpoolctl
from dasksub.data.inputs import open_samples
from dasksub.engine.core import Engine
with Engine(open_samples(numpy.eye(2)), title="") as engine:
    blas = [p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"]
    print(*{engine.runner.workers(0)[0].threads, *blas})
"""
LOCAL_CLUSTER = """
import os
from distributed import LocalCluster
LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0").close()
assert os.environ["OMP_NUM_THREADS"] == "1"
"""


@pytest.mark.parametrize(
    ("variable", "first", "expected"),
    [
        ("OMP_NUM_THREADS", "", 1),
        ("OPENBLAS_NUM_THREADS", "", 1),
        ("UNUSED", "import numpy, threadpoolctl; threadpoolctl.threadpool_limits(1)", 1),
        ("UNUSED", LOCAL_CLUSTER, min(CPU_COUNT, 64)),
    ],
    ids=["OpenMP", "OpenBLAS", "before SciPy is loaded", "leaked"],
)
def test_a_new_process_has_the_threads_that_its_user_allows(variable, first, expected):
    env = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    command = [sys.executable, "-c", first + THREADS_OF_A_JOB]
    output = subprocess.check_output(command, env=env | {variable: "1"}, text=True)
    assert output.split() == [str(expected)]


def thread_of(*_):
    return [threading.get_ident()]


def test_every_pool_keeps_to_the_limit(small_blocks):
    with threadpoolctl.threadpool_limits(1):
        with Engine(open_samples(np.ones((20_000, 8))), title="test") as engine:
            assert len(set(engine.blocks(Needs()).reduce(Reduction("threads", thread_of)))) == 1
        assert list(read_ahead(map(thread_of, range(2)))) == [thread_of()] * 2


def test_dasks_own_setting_sizes_the_pool_but_not_blas():
    with (
        threadpoolctl.threadpool_limits(1),
        dask.config.set(num_workers=3),
        Engine(open_samples(np.eye(2)), title="test"),
    ):
        assert local_threads() == 3
        assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
