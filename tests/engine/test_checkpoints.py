import errno
import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import dasksub
from dasksub import InputError
from dasksub.data.inputs import open_samples
from dasksub.data.zarr_source import ZarrSource
from dasksub.engine.checkpoints import Checkpoint
from dasksub.engine.cluster import ClusterRunner
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.runners import ThreadRunner
from dasksub.linalg.rowspace import GRAM
from tests.stores import write

X, _ = dasksub.make_subspaces(1200, 16, n_clusters=2, subspace_dim=2, dtype=np.float64)
OPTIONS = {"lam": 0.05, "n_clusters": 1, "tol": 0.05}


@pytest.fixture
def data(tmp_path, small_blocks):
    return write(tmp_path / "x", X, chunks=(300, 16))


@pytest.fixture(autouse=True)
def written_only_when_stopped():
    """So that what a checkpoint holds does not depend on how busy the machine is."""
    with dask.config.set({"dasksub.checkpoint-interval": "1 hour"}):
        yield


class Work:
    """Counts the graphs that are really run, and presses Ctrl-C at one of them."""

    def __init__(self, monkeypatch):
        self.graphs, self._stop_at = 0, None
        for runner in ThreadRunner, ClusterRunner:
            monkeypatch.setattr(runner, "compute", self._counting(runner.compute))

    def _counting(self, compute):
        def counted(runner, graph, keys, on_done, *rest):
            if on_done:
                self.graphs += 1
                if self.graphs == self._stop_at:
                    raise KeyboardInterrupt
            return compute(runner, graph, keys, on_done, *rest)

        return counted

    def run(self, job):
        self.graphs, self._stop_at = 0, None
        return job(), self.graphs

    def interrupt(self, job, after):
        self.graphs, self._stop_at = 0, after + 1
        with pytest.raises(KeyboardInterrupt):
            job()


@pytest.fixture
def work(monkeypatch):
    return Work(monkeypatch)


def kept(path, job):
    def run():
        with dasksub.checkpoint(path):
            return job()

    return run


def test_a_fit_with_an_output_continues_where_it_stopped(data, tmp_path, work, anywhere):
    expected, passes = work.run(lambda: dasksub.lrr(data, client=anywhere, **OPTIONS))

    def job():
        return dasksub.lrr(data, client=anywhere, out=tmp_path / "out", **OPTIONS)

    work.interrupt(job, after=2)
    work.interrupt(job, after=1)
    model, remaining = work.run(job)
    assert remaining == passes - 3
    np.testing.assert_allclose(model.outlier_scores_, expected.outlier_scores_, atol=1e-9)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "x"]


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_2dlpp_continues_in_the_middle_of_its_search(search, tmp_path, work, monkeypatch):
    monkeypatch.setattr("dasksub.graph.neighbors.search._WORTH_SCREENING", 1000)
    monkeypatch.setattr("dasksub.engine.plan._BLOCK_BYTES", 64 << 10)
    monkeypatch.setattr("dasksub.engine.pairs._STRETCH_BYTES", 1)
    images = write(tmp_path / "images", X.reshape(-1, 4, 4), chunks=(100, 4, 4))
    job = kept(tmp_path / "progress", lambda: dasksub.TwoDLPP(2, search=search).fit(images))
    expected, graphs = work.run(job)
    work.interrupt(job, after=graphs // 2)
    model, remaining = work.run(job)
    assert remaining == graphs - graphs // 2 > 0
    np.testing.assert_array_equal(model.components_, expected.components_)


def test_other_workers_finish_the_job_with_the_same_blocks(data, work, client):
    place = "memory://checkpoints/other-workers"
    with dask.config.set(num_workers=5):
        _, passes = work.run(lambda: dasksub.lrr(data, **OPTIONS))
        work.interrupt(kept(place, lambda: dasksub.lrr(data, **OPTIONS)), after=3)
    job = kept(place, lambda: dasksub.lrr(data, client=client, **OPTIONS))
    assert work.run(job)[1] == passes - 3


@pytest.mark.parametrize("opener", [lambda _: X.copy(), da.from_zarr], ids=["numpy", "dask"])
def test_arrays_are_checkpointed_on_request(opener, data, tmp_path, work):
    job = kept(tmp_path / "progress", lambda: dasksub.lrr(opener(data), **OPTIONS))
    _, passes = work.run(job)
    work.interrupt(job, after=3)
    assert work.run(job)[1] == passes - 3


@pytest.mark.parametrize("change", ["one value", {"lam": 0.2}], ids=str)
def test_progress_on_other_data_or_settings_is_never_used(change, data, tmp_path, work):
    _, passes = work.run(lambda: dasksub.lrr(data, **OPTIONS))
    work.interrupt(kept(tmp_path / "progress", lambda: dasksub.lrr(data, **OPTIONS)), passes - 1)
    options = OPTIONS | (change if isinstance(change, dict) else {})
    if change == "one value":
        zarr.open_array(data, mode="r+")[700, 3] += 1
    expected, passes = work.run(lambda: dasksub.lrr(data, **options))
    model, run = work.run(kept(tmp_path / "progress", lambda: dasksub.lrr(data, **options)))
    # The first pass finds the row space, which lam has no part in.
    assert run == passes - (change != "one value")
    np.testing.assert_array_equal(model.outlier_scores_, expected.outlier_scores_)


@pytest.mark.parametrize("damage", ["torn", "flipped"])
def test_a_damaged_checkpoint_costs_time_and_nothing_else(damage, data, tmp_path, work):
    job = kept(tmp_path / "progress", lambda: dasksub.lrr(data, **OPTIONS))
    expected, passes = work.run(job)
    work.interrupt(job, after=3)
    (file,) = (tmp_path / "progress").iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content[: -30 if damage == "torn" else None])
    model, run = work.run(job)
    assert run > passes - 3
    assert model.objective_ == expected.objective_


def test_a_slow_pass_continues_from_its_finished_parts(data, tmp_path, monkeypatch):
    reads, read = itertools.count(1), ZarrSource.read

    def read_until_stopped(*arguments):
        if next(reads) == 50:
            raise KeyboardInterrupt
        return read(*arguments)

    def one_pass():
        with Engine(open_samples(data), title="test") as engine:
            return engine.blocks(Needs(), block_rows=20).reduce(GRAM, np.eye(16))

    monkeypatch.setattr(ZarrSource, "read", read_until_stopped)
    job = kept(tmp_path / "progress", one_pass)
    with dask.config.set({"dasksub.checkpoint-interval": 0, "num_workers": 1}):
        with pytest.raises(KeyboardInterrupt):
            job()
        np.testing.assert_allclose(job(), X.T @ X)
    assert next(reads) - 51 <= 60 - 44


def test_alm_skips_to_the_iterates_that_it_saved(data, tmp_path, work, anywhere, monkeypatch):
    monkeypatch.setattr("dasksub.engine.iterates._STEPS_PER_SNAPSHOT", 4)
    steps, task = [], Engine.task
    monkeypatch.setattr(Engine, "task", lambda *a: steps.append(a[2] == "update_block") or task(*a))
    options = {**OPTIONS, "solver": "admm", "tol": 0.3}
    expected = dasksub.lrr(data, **options)
    per_step = sum(steps) / expected.n_passes_
    job = kept(tmp_path / "progress", lambda: dasksub.lrr(data, client=anywhere, **options))
    with dask.config.set({"dasksub.checkpoint-interval": 0}):
        work.interrupt(job, after=10)
        steps.clear()
        model, _ = work.run(job)
    assert sum(steps) == per_step * (expected.n_passes_ - 8)
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-12)
    assert not (tmp_path / "progress").exists()


def test_a_checkpoint_that_cannot_be_written_is_a_warning(data, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Checkpoint, "_write", full)
    with (
        dask.config.set({"dasksub.checkpoint-interval": 0}),
        pytest.warns(UserWarning, match="cannot checkpoint to .* No space") as caught,
    ):
        assert dasksub.lrr(data, out=tmp_path / "out", **OPTIONS).converged_
    assert len(caught) == 1


def test_the_users_own_files_and_stores_are_left_alone(data, tmp_path, work):
    job = kept(tmp_path, lambda: dasksub.lrr(data, **OPTIONS))
    work.interrupt(job, after=2)
    work.run(job)
    assert [path.name for path in tmp_path.iterdir()] == ["x"]
    with pytest.raises(InputError, match="must lie outside"):
        kept(data / "progress", lambda: dasksub.lrr(data, **OPTIONS))()
    with pytest.raises(InputError, match="must be a folder"):
        kept(data / "zarr.json", list)()


def test_a_checkpoint_of_none_keeps_nothing(data, tmp_path, work):
    work.interrupt(kept(None, lambda: dasksub.lrr(data, out=tmp_path / "out", **OPTIONS)), 2)
    assert [path.name for path in tmp_path.iterdir()] == ["x"]
