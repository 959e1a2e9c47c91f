"""Each of these fails when a library changes an interface that `engine/compat.py` relies on."""

import numba
import numpy as np
import psutil
import pytest
from dask.task_spec import Task

from dasksub.engine import compat


def test_a_loop_without_reference_counts_runs_but_can_make_no_array():
    compiled = numba.njit(**compat.WITHOUT_REFERENCE_COUNTS)
    assert compiled(lambda values: values[1])(np.arange(2)) == 1
    with pytest.raises(Exception, match="NRT"):
        compiled(lambda count: np.empty(count)[0])(3)


def test_a_task_can_be_marked_to_be_dealt_out():
    task = Task("key", int, **compat.DEALT_OUT)
    assert (task.data_producer, task.kwargs) == (True, {})


def test_the_hosts_memory_is_known():
    assert 1 << 28 < compat.host_memory() <= psutil.virtual_memory().total


def facts(dask_worker):
    return compat.worker_facts(dask_worker)


def test_a_worker_tells_its_threads_limit_and_results(client):
    held = client.submit(np.ones, 1 << 17, pure=False)
    held.result()
    threads, limit, managed = client.run(facts)[client.who_has(held)[held.key][0]]
    assert (threads, limit) == (1, 10**9)
    assert managed >= 1 << 20
