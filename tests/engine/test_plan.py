import numpy as np
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dasksub import NotEnoughMemoryError
from dasksub.data.inputs import open_samples
from dasksub.engine.kernels import Needs
from dasksub.engine.plan import Worker, plan_blocks

GB = 10**9


def plan_for(shape, chunks, workers, needs=Needs()):  # noqa: B008
    source = open_samples(zarr.create_array({}, shape=shape, chunks=chunks, dtype=np.float32))
    return source, plan_blocks([source], needs, workers, cache=True)


@settings(max_examples=100)
@given(
    n=st.integers(1, 10**7),
    d=st.integers(1, 2000),
    chunk_share=st.floats(1e-5, 1),
    workers=st.lists(st.tuples(st.integers(1, 8), st.integers(1, 16)), min_size=1, max_size=4),
)
def test_a_plan_covers_the_rows_and_fits_every_worker(n, d, chunk_share, workers):
    workers = [
        Worker(str(at), threads, gb * GB, GB // 4) for at, (threads, gb) in enumerate(workers)
    ]
    chunk_rows = max(1, int(n * chunk_share))
    try:
        source, plan = plan_for((n, d), (chunk_rows, d), workers, Needs(task=10**6))
    except NotEnoughMemoryError:
        assert chunk_rows * d * 4 > 30e6
        return
    assert (plan.n_blocks - 1) * plan.block_rows < n <= plan.n_blocks * plan.block_rows
    assert plan.block_rows % chunk_rows == 0 or plan.block_rows < chunk_rows
    for at, worker in enumerate(workers):
        assert worker.used + worker.threads * plan.task_bytes <= 0.8 * worker.limit
        assert (
            worker.used + plan.homes.count(at) * plan.block_rows * source.row_bytes
            <= 0.7 * worker.limit
        )


def test_two_small_workers_keep_a_million_rows_but_not_ten_million():
    workers = [Worker(name, 1, GB, GB // 4) for name in "ab"]
    _, plan = plan_for((10**6, 128), (31_250, 16), workers)
    assert len(plan.homes) == plan.n_blocks == 8
    _, plan = plan_for((10**7, 128), (31_250, 16), workers)
    assert 0 < len(plan.homes) < plan.n_blocks / 5


def test_a_large_cluster_gets_larger_blocks_so_that_the_scheduler_keeps_up():
    plans = [
        plan_for((10**9, 128), (32_768, 128), [Worker("", 1, 8 * GB, GB // 4)] * count)[1]
        for count in (32, 256)
    ]
    assert plans[1].n_blocks < plans[0].n_blocks / 3


def test_a_costly_kernel_does_not_flood_the_scheduler_with_blocks():
    workers = [Worker("", 1, 8 * GB, GB // 4)] * 256
    plan = plan_for((10**8, 1000), (4096, 1000), workers, Needs(operations=4 * 10**8))[1]
    assert plan.n_blocks < 40_000
