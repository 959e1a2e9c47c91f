import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

from dasksub import InputError
from dasksub.data.inputs import open_samples
from dasksub.data.labels import open_labels
from tests.stores import write

SAMPLES = open_samples(np.ones((4, 2)))
TEXT = ["pear", "apple", "pear", "fig"]


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr("dasksub.data.labels._RUN_ROWS", 3)


@pytest.mark.parametrize(
    "y",
    [
        TEXT,
        np.array(TEXT, "S"),
        np.array(TEXT, np.dtypes.StringDType()),
        pd.Series(TEXT, dtype="category"),
        xr.DataArray(TEXT),
        da.from_array(np.array(TEXT), chunks=2),
    ],
    ids=lambda y: type(y).__name__,
)
def test_text_of_any_kind_gives_sorted_classes_and_codes(y):
    labels = open_labels(y, SAMPLES)
    assert labels.classes.tolist() == ["apple", "fig", "pear"]
    assert labels.codes.tolist() == [2, 0, 2, 1]
    assert labels.counts.tolist() == [1, 1, 2]


def test_a_groups_y_is_found_and_its_unwritten_chunk_of_class_zero_is_read(tmp_path):
    group = zarr.create_group(tmp_path / "g")
    write(tmp_path / "g/y", np.array([0, 0, 0, 5]), chunks=(2,))
    assert group["y"].nchunks_initialized == 1
    for y, X in (None, tmp_path / "g"), (None, group), (tmp_path / "g", None), (group["y"], None):
        assert open_labels(y, SAMPLES, X).codes.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([1, 2, 3], "4 samples, but there are 3 labels"),
        ([1, 2, 1, np.nan], "label of row 3 is missing"),
        (["a", np.nan, "b", "a"], "label of row 1 is missing"),
        (["a", "b", "", "a"], "label of row 2 is missing"),
        ([1, None, 2, 2], "label of row 1 is missing"),
        (pd.Series([1, 2, pd.NA, 2], dtype="Int64"), "label of row 2 is missing"),
        (np.ma.masked_equal([1, 9, 2, 2], 9), "label of row 1 is missing"),
        (["a", 1, "b", "c"], "mix text with numbers"),
        (["a", "b", "c", 1], "mix text with numbers"),
        ([0.5, 1, 2, 2], "continuous"),
        (np.eye(4), "1d array"),
        (None, "no array of labels named y"),
    ],
)
def test_bad_labels_name_their_cause(y, message):
    with pytest.raises(InputError, match=message):
        open_labels(y, SAMPLES)


def test_either_byte_order_is_read():
    assert open_labels(np.array([7, 3, 7, 5], ">i4"), SAMPLES).classes.tolist() == [3, 5, 7]
