"""Stores that fail, fill up or are written by two jobs never give a wrong result."""

import errno
import itertools
import random
import sys

import numpy as np
import pytest
import xarray
import zarr
from fsspec.implementations.memory import MemoryFileSystem
from zarr.storage import FsspecStore, LocalStore

import dasksub
from dasksub import InputError
from dasksub.data import staging
from dasksub.data.location import Location, redact
from dasksub.data.outputs import Output, open_result
from dasksub.lowrank.solvers import on_blocks
from tests.stores import read_all, write

X = np.random.default_rng(0).random((400, 8))


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("dasksub.data.retries._PAUSES", (0,) * 4)


def fail_chunks(monkeypatch, method, fault, share):
    """Make a share of the local store's calls for chunks give `fault()` instead."""
    real, rng, faults = getattr(LocalStore, method), random.Random(0), []

    async def unreliable(store, key, *args, **kwargs):
        if "c/" in key and rng.random() < share:
            faults.append(key)
            return fault()
        return await real(store, key, *args, **kwargs)

    monkeypatch.setattr(LocalStore, method, unreliable)
    return faults


def raising(code):
    def fault():
        raise OSError(code, errno.errorcode[code])

    return fault


@pytest.mark.parametrize("fault", [raising(errno.EIO), lambda: None], ids=["error", "no such key"])
def test_a_read_that_fails_now_and_then_is_tried_again(fault, tmp_path, monkeypatch):
    # With features in two chunks, one that is missing would pass for a blank border.
    data = write(tmp_path / "x", X, chunks=(400, 4))
    faults = fail_chunks(monkeypatch, "get", fault, 0.1)
    for _ in range(20):
        np.testing.assert_array_equal(read_all(data), X)
    assert faults


def test_a_store_that_stays_down_fails_the_job(tmp_path, monkeypatch):
    data = write(tmp_path / "x", X, chunks=(400, 4))
    fail_chunks(monkeypatch, "get", lambda: None, 1)
    with pytest.raises(OSError, match="did not give a chunk"):
        read_all(data)


@pytest.mark.parametrize("fault", [raising(errno.ENOSPC), lambda: None], ids=["full", "dropped"])
def test_a_failed_write_leaves_the_earlier_result(fault, tmp_path, monkeypatch):
    options = {"out": tmp_path / "out", "lam": 0.1, "n_clusters": 1, "overwrite": True}
    earlier = np.asarray(dasksub.lrr(X, **options).outlier_scores_)
    fail_chunks(monkeypatch, "set", fault, 0.5)
    with pytest.raises(OSError, match=r"ENOSPC|went missing"):
        dasksub.lrr(2 * X, **options)
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "out/outlier_score"), earlier)
    monkeypatch.undo()
    again = dasksub.lrr(2 * X, **options).outlier_scores_
    np.testing.assert_array_equal(again, dasksub.lrr(2 * X, lam=0.1, n_clusters=1).outlier_scores_)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def begin(out, value, overwrite=False):
    output = Output(out, "result", overwrite=overwrite).__enter__()
    output.create("values", (4,), np.int32, value)[:] = value
    output.attrs["value"] = value
    return output


def finish(output):
    output.__exit__(None, None, None)


def whole_value(out):
    """The value of the job whose result is there, or None if nothing looks finished."""
    try:
        group = open_result(Location.of(out), "result")
    except InputError:
        return None
    assert group["values"][:].tolist() == [group.attrs["value"]] * 4
    return group.attrs["value"]


def at_each_change(monkeypatch, count, event):
    """Let `event` happen just before the object store's change number `count`."""
    changes = itertools.count()

    def watch(real):
        def change(*args, **kwargs):
            if next(changes) == count:
                event()
            return real(*args, **kwargs)

        return change

    for name in "cp_file", "rm_file", "pipe_file":
        monkeypatch.setattr(MemoryFileSystem, name, watch(getattr(MemoryFileSystem, name)))


@pytest.mark.parametrize("moment", range(9))
def test_a_job_killed_while_it_copies_into_place_can_be_run_again(moment, tmp_path, monkeypatch):
    def kill():
        raise SystemExit

    out = f"memory://{tmp_path.name}/out"
    finish(begin(out, 2))
    killed = begin(out, 1, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(staging, "discard", lambda _: None)
        at_each_change(patch, moment, kill)
        finish(killed)
    finish(begin(out, 3, overwrite=whole_value(out) is not None))
    assert whole_value(out) == 3
    filesystem, path = Location.of(out).filesystem()
    assert len(filesystem.find(path.rpartition("/")[0])) == 4


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("moment", range(10))
def test_two_jobs_that_copy_into_one_place_never_mix(moment, overwrite, tmp_path, monkeypatch):
    out, finished = f"memory://{tmp_path.name}/out", []

    def attempt(value):
        try:
            finish(begin(out, value, overwrite))
        except InputError, OSError:
            return
        finished.append(value)

    move_in = staging.move_in

    def interrupted(*arguments):
        monkeypatch.setattr(staging, "move_in", move_in)
        at_each_change(monkeypatch, moment, lambda: attempt(2))
        move_in(*arguments)

    monkeypatch.setattr(staging, "move_in", interrupted)
    attempt(1)
    assert whole_value(out) in finished


@pytest.mark.parametrize("secret", ["hunter2", "hun/ter2", "hun@ter2"])
def test_a_password_in_a_url_is_never_shown(secret):
    assert redact(f"at ftp://me:{secret}@host:21/x.zarr") == "at ftp://host:21/x.zarr"
    assert redact("http://host:80/a@b") == "http://host:80/a@b"
    with pytest.raises(InputError, match="cannot hold credentials") as caught:
        Location.of(f"s3://me:{secret}@bucket/x.zarr")
    assert "ter2" not in str(caught.value)


def test_a_new_job_clears_away_dead_ones_and_spares_live_ones(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("os.getpid", lambda: 2**30)
        dead = begin(tmp_path / "out", 1)
    assert dead.staging.exists()
    live = [begin(tmp_path / "out", value) for value in (2, 3)]
    assert {str(path) for path in tmp_path.iterdir()} == {job.staging.url for job in live}


def fail_once(monkeypatch, count):
    """Fail request number `count` to the object store. Gives the counter of requests."""
    requests = itertools.count()

    def watch(real):
        def request(*args, **kwargs):
            # An object store lists at any depth in one request, where an older fsspec's fake walks.
            if sys._getframe(1).f_code.co_name != "walk" and next(requests) == count:
                raise OSError(errno.EIO, "Internal Server Error")
            return real(*args, **kwargs)

        return request

    for name in "get", "set", "exists":
        monkeypatch.setattr(FsspecStore, name, watch(getattr(FsspecStore, name)))
    for name in "ls", "find", "cp_file", "rm", "rm_file":
        monkeypatch.setattr(MemoryFileSystem, name, watch(getattr(MemoryFileSystem, name)))
    return requests


@pytest.fixture
def table(tmp_path):
    url, names = f"memory://{tmp_path.name}/table", [f"f{at}" for at in range(8)]
    coordinates = {"id": ("sample", np.arange(400)[::-1]), "feature": np.array(names, object)}
    data = xarray.Dataset({"X": (("sample", "feature"), X)}, coordinates)
    data.to_zarr(url, consolidated=False)
    return url


def test_any_one_request_may_fail_without_changing_the_result(table, monkeypatch):
    model = dasksub.CRC().fit(table, np.arange(400) % 2)

    def scored(count):
        with monkeypatch.context() as patch:
            requests = fail_once(patch, count)
            dasksub.score(model, table, out=f"{table}-{count}")
        group = zarr.open_group(f"{table}-{count}", mode="r")
        return {name: array[:].tolist() for name, array in group.arrays()}, next(requests)

    expected, total = scored(-1)
    assert "id" in expected
    for count in random.Random(0).sample(range(total), 60):
        assert scored(count)[0] == expected


def test_names_are_not_dropped_when_their_group_cannot_be_read(table, monkeypatch):
    real = FsspecStore.get

    async def get(store, key, *args, **kwargs):
        if store.path.endswith("table") and key == "zarr.json":
            raise OSError(errno.EIO, "Internal Server Error")
        return await real(store, key, *args, **kwargs)

    monkeypatch.setattr(FsspecStore, "get", get)
    for path in table, f"{table}/X":
        with pytest.raises(OSError, match="Internal Server Error"):
            dasksub.CRC().fit(path, np.arange(400) % 2)


def test_a_store_that_is_rewritten_during_a_fit_fails_it(tmp_path, monkeypatch):
    data, solve = write(tmp_path / "x", X, chunks=(100, 8)), on_blocks.solve

    def rewrite_and_solve(*arguments):
        zarr.open_array(data, mode="r+")[:100] = X[100:200]
        return solve(*arguments)

    monkeypatch.setattr(on_blocks, "solve", rewrite_and_solve)
    with pytest.raises(InputError, match="changed while the job read it"):
        dasksub.lrr(data, lam=0.1, n_clusters=1)
