import os
import time
from concurrent.futures import ThreadPoolExecutor
from pickle import dumps

import dask
import numpy as np
import pytest
import threadpoolctl
from distributed import Client, as_completed

from dasksub import InputError, NotEnoughMemoryError
from dasksub.data.inputs import open_samples
from dasksub.data.zarr_source import ZarrSource
from dasksub.engine.blas import blas_threads
from dasksub.engine.cluster import stalled_workers
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs, Reduction
from dasksub.engine.plan import Worker
from tests.conftest import start_cluster
from tests.processes import eventually
from tests.stores import write

X = np.random.default_rng(0).random((4000, 16))


@pytest.fixture
def source(tmp_path, small_blocks):
    return open_samples(write(tmp_path / "x", X, chunks=(250, 16)))


def summed(kernel):
    return Reduction(kernel.__name__, kernel)


def weighted_sum(block, weights):
    return block.rows.sum(axis=0) * weights


def starts(block, _):
    return [block.start]


def process_ids(block, _):
    return [os.getpid()]


def blas_counts(*_):
    return [
        lib["num_threads"] for lib in threadpoolctl.threadpool_info() if lib["user_api"] == "blas"
    ]


def set_blas_threads(count):
    threadpoolctl.threadpool_limits(count, "blas")


def test_reduce_adds_every_block_once_and_in_order(source, anywhere):
    with Engine(source, client=anywhere, title="test") as engine:
        blocks = engine.blocks(Needs(), cache=True)
        np.testing.assert_allclose(blocks.reduce(summed(weighted_sum), 2.0), 2 * X.sum(axis=0))
        assert blocks.reduce(summed(starts)) == list(range(0, 4000, 250))


def test_a_few_blocks_do_not_all_go_to_the_worker_that_has_their_state(source, client):
    with Engine(source, client=client, title="test") as engine:
        blocks = engine.blocks(Needs(), block_rows=2000)
        assert set(blocks.reduce(summed(process_ids), X)) == set(client.run(os.getpid).values())


def test_a_costly_kernel_gets_even_blocks_from_uneven_chunks(tmp_path):
    source = open_samples(write(tmp_path / "x", X, chunks=(3000, 16)))
    with dask.config.set(num_workers=2), Engine(source, title="test") as engine:
        assert engine.blocks(Needs()).plan.block_rows == 3000
        assert engine.blocks(Needs(operations=10**7)).plan.block_rows == 2000


def test_cached_blocks_are_shared_evenly_and_freed_afterwards(source, client):
    with Engine(source, client=client, title="test") as engine:
        blocks = engine.blocks(Needs(), cache=True)
        assert sorted(blocks.plan.homes) == [0] * 8 + [1] * 8
        assert set(blocks.reduce(summed(process_ids))) == set(client.run(os.getpid).values())
    deadline = time.monotonic() + 30
    while any(engine.namer.token in str(key) for key in client.who_has()):
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize(("limit", "cached"), [(1 << 30, 16), (400_000, 7)])
def test_blocks_that_fit_are_read_once_and_the_rest_each_pass(source, monkeypatch, limit, cached):
    reads, read = [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda *args: reads.append(1) or read(*args))
    monkeypatch.setattr("dasksub.engine.runners.this_process", lambda *_: Worker("", 1, limit, 0))
    with Engine(source, title="test") as engine:
        blocks = engine.blocks(Needs(), cache=True)
        for _ in range(3):
            np.testing.assert_allclose(blocks.reduce(summed(weighted_sum), 1), X.sum(axis=0))
    assert 0 < len(blocks.plan.homes) <= cached
    assert len(reads) == 16 + 2 * (16 - len(blocks.plan.homes))


def scribble(block, _):
    block.rows[0] = 0


def test_a_kernel_cannot_change_a_cached_block(source, anywhere):
    with (
        Engine(source, client=anywhere, title="test") as engine,
        pytest.raises(ValueError, match="read-only"),
    ):
        engine.blocks(Needs(), cache=True).reduce(summed(scribble))


def test_tasks_use_one_blas_thread_and_the_setting_is_restored(source, anywhere, request):
    if anywhere:
        anywhere.run(set_blas_threads, 2)
        request.addfinalizer(lambda: anywhere.run(set_blas_threads, 1))
    before = blas_counts()
    with Engine(source, client=anywhere, title="test") as engine:
        assert set(engine.blocks(Needs()).reduce(summed(blas_counts))) == {1}
    assert blas_counts() == before


def test_overlapping_thread_limits_restore_the_original():
    def hold(seconds):
        with blas_threads(1):
            time.sleep(seconds)

    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before = blas_counts()  # a BLAS that was built without threads stays at one
        list(pool.map(hold, [0.02, 0.05]))
        assert blas_counts() == before
        assert 2 in before


def test_a_job_too_big_for_the_workers_is_refused_with_the_numbers(source, client):
    with Engine(source, client=client, title="test") as engine:
        # The advice includes what the worker already holds, which grows with the tests before.
        numbers = r"needs 2.00 GiB.*out of 0.93 GiB.*would need (2\.\d|3\.[0-3])\d* GiB"
        with pytest.raises(NotEnoughMemoryError, match=numbers):
            engine.blocks(Needs(task=2 << 30))
        with pytest.raises(NotEnoughMemoryError, match=r"this process would need 1\.00 PiB"):
            engine.blocks(Needs(driver=1 << 50))


def test_a_draw_is_uniform_and_ignores_the_blocks():
    source, samples = open_samples(np.arange(20_000.0)[:, None]), []
    for block_rows, seed in (20_000, 1), (777, 1), (777, 2):
        with Engine(source, title="test") as engine:
            blocks = engine.blocks(Needs(), block_rows=block_rows)
            samples.append(blocks.sample(400, seed).ravel())
    np.testing.assert_array_equal(samples[0], samples[1])
    assert len(np.intersect1d(samples[1], samples[2])) < 25
    assert np.histogram(samples[0][:200], 4, (0, 20_000))[0].min() > 30


def test_a_draw_follows_its_weights_and_takes_only_eligible_rows():
    with Engine(open_samples(np.arange(20_000.0)[:, None]), title="test") as engine:
        blocks = engine.blocks(Needs(), block_rows=777)
        odds = {"weight": lambda r: r[:, 0] // 5000, "eligible": lambda r: r[:, 0] % 2 == 0}
        drawn = blocks.sample(600, 0, cutoff=1, **odds)
        assert blocks.take(np.array([19_999, 3, 777, 3])).ravel().tolist() == [19_999, 3, 777, 3]
    assert not (drawn % 2).any()
    np.testing.assert_allclose(np.histogram(drawn, 4, (0, 20_000))[0], [0, 100, 200, 300], 0.2)


def test_blocks_whose_workers_have_all_gone_are_read_by_a_new_one(source, monkeypatch):
    monkeypatch.setattr("dasksub.engine.cluster._WATCH_SECONDS", 0.1)
    options = {"processes": False, "protocol": "tcp://", "memory_limit": "16GB"}
    with (
        start_cluster(1, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
        Engine(source, client=client, title="test") as engine,
    ):
        blocks = engine.blocks(Needs(), cache=True)
        assert len(blocks.reduce(summed(starts))) == len(blocks.plan.homes) == 16
        cluster.scale(0)
        eventually(lambda: not client.nthreads(), "the worker to leave")
        cluster.scale(1)
        np.testing.assert_allclose(blocks.reduce(summed(weighted_sum), 1), X.sum(axis=0))


def die_once(block, flag):
    if block.start == 1000 and not os.path.exists(flag):
        open(flag, "w").close()
        os._exit(1)
    return block.rows.sum(axis=0)


def test_the_default_client_is_used_and_a_dead_worker_costs_nothing(source, tmp_path):
    with start_cluster() as cluster, Client(cluster), Engine(source, title="test") as engine:
        blocks = engine.blocks(Needs(), cache=True)
        assert os.getpid() not in blocks.reduce(summed(process_ids))
        np.testing.assert_allclose(
            blocks.reduce(summed(die_once), tmp_path / "died"), X.sum(axis=0)
        )
    assert (tmp_path / "died").exists()


def test_a_cluster_without_workers_fails_in_time(source):
    with (
        start_cluster(0) as cluster,
        Client(cluster, set_as_default=False) as client,
        dask.config.set({"dasksub.worker-timeout": "0.1s"}),
        pytest.raises(ConnectionError, match="no worker joined"),
    ):
        Engine(source, client=client, title="test").__enter__()


def pause(dask_worker):
    dask_worker.memory_manager.memory_pause_fraction = 1e-9


def test_a_paused_worker_stalls_only_the_client_that_needs_it():
    with (
        start_cluster() as cluster,
        Client(cluster, set_as_default=False) as needy,
        Client(cluster, set_as_default=False) as other,
    ):
        paused, _ = needy.nthreads()
        # More than the worker can finish before it notices its memory.
        naps = needy.map(time.sleep, [0.05] * 200, workers=[paused], pure=False)
        awaited = needy.submit(len, naps)
        next(as_completed(naps, loop=needy.loop))
        del naps
        needy.run(pause, workers=[paused])
        while not (stalled := stalled_workers(needy, lambda key: key.startswith("sleep"))):
            assert not awaited.done()
            time.sleep(0.05)
        assert stalled == [paused]
        assert stalled_workers(other, lambda key: key.startswith("other")) == []


def test_a_worker_of_another_release_is_named(source, client, monkeypatch):
    monkeypatch.setattr("dasksub.__version__", "99")
    with pytest.raises(InputError, match=r"worker tcp://.* has dasksub .*, but this is 99"):
        Engine(source, client=client, title="test").__enter__()


@pytest.mark.parametrize("cache", [False, True])
def test_the_graph_of_a_pass_is_as_small_for_many_blocks_as_for_few(
    cache, source, client, monkeypatch
):
    sizes, get = [], client.get
    monkeypatch.setattr(
        client, "get", lambda graph, *a, **k: sizes.append(len(dumps(graph))) or get(graph, *a, **k)
    )
    passes = []
    for block_rows in 1000, 100:
        with Engine(source, client=client, title="test") as engine:
            blocks = engine.blocks(Needs(), cache=cache, block_rows=block_rows)
            assert blocks.reduce(summed(starts)) == list(range(0, 4000, block_rows))
            passes.append(sizes[-1])
    assert passes[1] < passes[0] + 20
