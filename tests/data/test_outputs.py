import os

import numpy as np
import pytest
import xarray as xr
import zarr

from dasksub import InputError
from dasksub.data.columns import Column
from dasksub.data.inputs import open_samples
from dasksub.data.outputs import Output
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.lazy import lazy_column
from tests.stores import write

X = np.ones((5000, 8))


def row_numbers(block, offset):
    index = block.start + np.arange(len(block.rows))
    return {"index": index + offset, "zero": 0 * index}


def run(out, data=X, client=None, offset=0, **options):
    source = open_samples(data)
    output = Output(out, "result", inputs=[source], **options)
    with Engine(source, client=client, title="test", output=output) as engine:
        columns = {"index": Column(np.int64), "zero": Column(np.int32)}
        engine.blocks(Needs()).map(row_numbers, offset, columns)
    return output


def first_index(path):
    return zarr.open_array(f"{path}/index", mode="r")[0]


@pytest.mark.filterwarnings("error")
def test_no_row_is_lost_and_xarray_reads_zero_as_zero(tmp_path, anywhere, small_blocks):
    run(tmp_path / "out", write(tmp_path / "x", X, chunks=(37, 8)), anywhere)
    result = xr.open_zarr(tmp_path / "out")
    np.testing.assert_array_equal(result["index"], np.arange(5000))
    np.testing.assert_array_equal(result["zero"], np.zeros(5000, np.int32), strict=True)
    zeros = zarr.open_array(tmp_path / "out/zero")
    assert zeros.nchunks_initialized == zeros.nchunks > 4
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "x"]


def test_a_lost_chunk_of_a_result_is_an_error(tmp_path, small_blocks):
    column = lazy_column(run(tmp_path / "out").published("zero"))
    (tmp_path / "out/zero/c/1").unlink()
    with pytest.raises(InputError, match="no data for rows"):
        column.compute()


def test_a_lazy_result_does_not_read_its_replacement(tmp_path):
    column = lazy_column(run(tmp_path / "out").published("index"))
    run(tmp_path / "out", offset=1, overwrite=True)
    with pytest.raises(InputError, match="has been replaced"):
        column.compute()


@pytest.mark.parametrize("remote", [False, True])
def test_only_overwrite_replaces_a_result(tmp_path, remote):
    out = f"memory://{tmp_path.name}/out" if remote else tmp_path / "out"
    run(out)
    with pytest.raises(InputError, match="exists: pass overwrite=True"):
        run(out, offset=1)
    assert first_index(out) == 0
    run(out, offset=2, overwrite=True)
    assert first_index(out) == 2


def test_a_failed_job_leaves_the_earlier_result_and_nothing_else(tmp_path):
    run(tmp_path / "out")
    with pytest.raises(InputError, match="NaN"):
        run(tmp_path / "out", np.insert(X, 0, np.nan, axis=1), offset=1, overwrite=True)
    assert first_index(tmp_path / "out") == 0
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_what_a_killed_job_leaves_is_not_taken_for_data(tmp_path):
    output = Output(tmp_path / "out", "result").__enter__()
    output.create("X", (4, 4), float, 4)[:] = 1
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="did not finish"):
        open_samples(output.staging.url)


def test_overwrite_spares_what_dasksub_did_not_write(tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis/draft.tex").write_text("text")
    (tmp_path / "empty-file").touch()
    write(tmp_path / "array", X)
    run(tmp_path / "annotated")
    write(tmp_path / "annotated/notes", X)
    with Output(tmp_path / "model", "model"):
        pass
    before = sorted(tmp_path.rglob("*"))
    for name in "thesis", "thesis/draft.tex", "empty-file", "array", "annotated", "model":
        with pytest.raises(InputError, match="overwrite will not replace it"):
            run(tmp_path / name, overwrite=True)
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "out", ["folder/x", "folder", "folder/x/c", "link/x", "folder/../folder/x/"]
)
def test_the_output_may_not_be_or_hold_the_input(tmp_path, out):
    data = write(tmp_path / "folder/x", X)
    (tmp_path / "link").symlink_to(tmp_path / "folder")
    with pytest.raises(InputError, match="the input"):
        run(f"{tmp_path}/{out}", data, overwrite=True)


def test_an_empty_folder_and_a_similar_name_are_free(tmp_path):
    (tmp_path / "x-out").mkdir()
    run(tmp_path / "x-out", write(tmp_path / "x", X))
    assert first_index(tmp_path / "x-out") == 0


def test_a_folder_that_cannot_be_listed_takes_an_output(tmp_path, monkeypatch):
    scandir = os.scandir

    def unless_the_folder(path):
        if path == str(tmp_path):
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", unless_the_folder)
    run(tmp_path / "out", offset=4)
    assert first_index(tmp_path / "out") == 4


def test_of_two_jobs_given_one_output_the_later_fails(tmp_path):
    with pytest.raises(InputError, match="exists"), Output(tmp_path / "out", "result"):
        run(tmp_path / "out", offset=3)
    assert first_index(tmp_path / "out") == 3
