"""A job that is run again finishes what is missing, and never uses another job's results."""

import json
import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import dasksub
from dasksub import CRC, InputError
from dasksub.base import ranks
from dasksub.data.location import Location
from tests.classify.textbook import gallery
from tests.stores import write

X, Y, QUERIES = gallery([30, 5, 12], 12, n_queries=2050)
QUERIES[[10, 2000], 0] = np.nan
STARTS = set(range(0, 2050, 300))


class Job:
    """Scores `q` into `out`, noting which blocks it scores and running `before` ahead of each."""

    def __init__(self, monkeypatch):
        self.model, self.scored, self.before = CRC(0.1).fit(X, Y), [], None
        kernel = ranks.rank_block

        def watched(block, request):
            if self.before:
                self.before(block)
            self.scored.append(block.start)
            return kernel(block, request)

        monkeypatch.setattr(ranks, "rank_block", watched)

    def run(self, queries="q", **options):
        self.scored = []
        return dasksub.score(self.model, queries, out="out", **options).load()

    def interrupt(self, queries="q", **options):
        def stop(_):
            if len(self.scored) == 5:
                raise KeyboardInterrupt

        self.before = stop
        with dask.config.set(num_workers=1), pytest.raises(KeyboardInterrupt):
            self.run(queries, **options)
        self.before = None
        return set(self.scored)

    def check(self, result, queries="q", **options):
        xr.testing.assert_allclose(result, dasksub.score(self.model, queries, **options))


@pytest.fixture
def job(tmp_path, monkeypatch, small_blocks):
    monkeypatch.chdir(tmp_path)
    write("q", QUERIES, chunks=(300, 12))
    return Job(monkeypatch)


@pytest.mark.parametrize("opened", [lambda: "q", lambda: da.from_zarr("q"), lambda: QUERIES])
def test_only_the_missing_blocks_are_scored(job, tmp_path, opened):
    done = job.interrupt(opened())
    assert not (tmp_path / "out").exists()
    job.model.save("model")
    job.model = dasksub.load("model")
    result = job.run(opened())
    assert job.scored
    assert not done & set(job.scored)
    assert result.attrs["invalid"] == 2
    job.check(result)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "out", "q"]


def test_a_cube_is_resumed_and_keeps_its_shape(job, tmp_path):
    write("cube", QUERIES.reshape(41, 50, 12), chunks=(6, 50, 12))
    done = job.interrupt("cube", sample_axis=(0, 1))
    result = job.run("cube", sample_axis=(0, 1))
    assert done | set(job.scored) == STARTS
    assert not done & set(job.scored)
    assert result["label"].shape == (41, 50)
    job.check(result, "cube", sample_axis=(0, 1))
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"zarr.json", *result}


def test_a_half_written_or_damaged_block_is_scored_again(job, tmp_path, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr("dasksub.data.staging.move_in", None)
        with pytest.raises(TypeError):
            job.run()
    (staged,) = tmp_path.glob("out.partial-*")
    (staged / "margin/c/1").unlink()
    (staged / "score/c/6").write_bytes(b"cut short")
    result = job.run()
    assert sorted(job.scored) == [300, 1800]
    job.check(result)


@pytest.mark.parametrize("change", ["model", "labels", "chunk", "top_k"])
def test_a_different_job_starts_from_nothing(job, tmp_path, change):
    job.interrupt()
    options = {"top_k": 2} if change == "top_k" else {}
    if change == "chunk":
        zarr.open_array("q", mode="r+")[1] = QUERIES[2]
    elif change != "top_k":
        job.model = CRC(0.2).fit(X, Y) if change == "model" else CRC(0.1).fit(X, Y + 1)
    result = job.run(**options)
    assert set(job.scored) == STARTS
    job.check(result, **options)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "q"]


def test_permissions_backups_and_stray_files_do_not_discard_a_job(job, tmp_path):
    def meddle(name):
        for path in (tmp_path / "q").rglob("*"):
            path.chmod(0o700)
        shutil.copytree("q", f"backup-{name}", copy_function=os.link)
        for stray in ".DS_Store", "c/0/._0", f"notes-{name}.txt":
            (tmp_path / "q" / stray).write_text(name)

    done = job.interrupt()
    meddle("between")
    job.before = lambda block: block.start == 1800 and meddle("during")
    result = job.run()
    assert set(job.scored) == STARTS - done
    job.before = None
    job.check(result)


@pytest.mark.parametrize("linked", ["c/0/0", "c/0", "c"])
def test_a_change_behind_a_link_starts_the_job_afresh(job, tmp_path, linked):
    write("plain", QUERIES, chunks=(300, 12), compressors=None)
    chunk = tmp_path / "plain/c/0/0"
    (tmp_path / "plain" / linked).rename("elsewhere")
    (tmp_path / "plain" / linked).symlink_to(tmp_path / "elsewhere")
    (tmp_path / "plain/loop").symlink_to(tmp_path / "plain")
    job.interrupt("plain")
    chunk.write_bytes(QUERIES[300:600].tobytes())
    result = job.run("plain")
    assert set(job.scored) == STARTS
    job.check(result, "plain")


def test_a_dask_array_that_reads_unknown_files_is_never_resumed(job, tmp_path):
    np.save("rows", QUERIES)
    queries = da.from_delayed(dask.delayed(np.load, pure=True)("rows.npy"), QUERIES.shape, float)
    job.interrupt(queries.rechunk(300))
    assert not list(tmp_path.glob("out*"))


def test_a_store_that_changes_during_the_job_is_an_error(job, tmp_path):
    job.before = lambda block: (
        block.start or zarr.open_array("q", mode="r+").set_basic_selection(0, 1)
    )
    with pytest.raises(InputError, match="changed while the job read it"):
        job.run()
    assert not list(tmp_path.glob("out*"))


def test_a_store_that_cannot_be_listed_at_the_end_costs_no_work(job, monkeypatch):
    with monkeypatch.context() as patch:
        job.before = lambda _: patch.setattr("dasksub.data.source.files_digest", lambda _: None)
        with pytest.raises(OSError, match="cannot list"):
            job.run()
    job.before = None
    result = job.run()
    assert not job.scored
    job.check(result)


def test_a_finished_result_stays_until_its_replacement_is_whole(job):
    first = job.run()
    with pytest.raises(InputError, match="exists"):
        job.run()
    job.model = CRC(5.0).fit(X, Y)
    done = job.interrupt(overwrite=True)
    xr.testing.assert_equal(xr.open_zarr("out"), first)
    result = job.run(overwrite=True)
    assert set(job.scored) == STARTS - done
    job.check(result)


def test_two_identical_jobs_at_once_give_the_result_or_fail_cleanly(job, tmp_path):
    both, met = threading.Barrier(2, timeout=60), set()

    def meet(_):
        if threading.get_ident() not in met:
            met.add(threading.get_ident())
            both.wait()

    job.before = meet
    with dask.config.set(num_workers=1), ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(job.run), pool.submit(job.run)]
    job.before = None
    results = [future.result() for future in futures if not future.exception()]
    assert all(isinstance(f.exception(), InputError | OSError | None) for f in futures)
    for result in results or [job.run()]:
        job.check(result)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "q"]


def test_a_group_is_never_complete_without_its_summary(job, monkeypatch):
    """An identical job may move the folder into place after any write."""
    real, complete = Location.write, []

    def watched(file, content):
        metadata = json.loads(content)
        if metadata["attributes"]["dasksub"]["complete"]:
            complete.append(metadata)
        real(file, content)

    monkeypatch.setattr(Location, "write", watched)
    result = job.run()
    assert [set(each["consolidated_metadata"]["metadata"]) for each in complete] == [set(result)]
