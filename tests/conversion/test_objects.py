"""`convert` takes whatever the methods take."""

import dask.array as da
import dask.dataframe as dd
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError

X, Y = np.random.default_rng(0).random((60, 4)), np.arange(60) % 3
FRAME = pd.DataFrame(X, columns=list("abcd")).assign(id=10**12 + 7 * np.arange(60), label=Y)
MAP = xr.DataArray(Y.reshape(10, 6), {"y": np.arange(10.0), "x": np.arange(6.0)})
CUBE = xr.DataArray(X.reshape(10, 6, 4), MAP.coords, ("y", "x", "band"))


def polars_table(frame):
    return pytest.importorskip("polars").from_pandas(frame)


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pa.table, polars_table, lambda f: dd.from_pandas(f, npartitions=3)]
)
def test_a_table_has_the_roles_of_a_file(convert, kind):
    found = convert(kind(FRAME))
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], Y)
    assert_array_equal(found["id"], FRAME["id"].to_numpy(), strict=True)
    assert found["feature_name"].tolist() == list("abcd")


def test_labels_are_matched_with_a_frame_by_its_index(convert):
    frame = FRAME.set_index("id")
    assert_array_equal(convert(frame[list("abcd")], labels=frame["label"][::-1])["y"], Y)
    assert_array_equal(convert(frame, labels=-1)["y"], Y)


@pytest.mark.parametrize(
    "kind", [np.asarray, scipy.sparse.coo_array, lambda v: da.from_array(v, 7), zarr.array]
)
def test_an_array_of_any_library(convert, small_batches, kind):
    found = convert(kind(X.T), sample_axis=1, labels=Y.tolist())
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], Y)


def test_a_list_holds_views(convert):
    assert_array_equal(convert([X, X[:, :2]])["view1"], X[:, :2])


def test_a_label_map_is_matched_by_its_coordinates(convert, small_batches):
    found = convert(CUBE, sample_axis=("y", "x"), labels=MAP[::-1].T)
    assert_array_equal(found["X"], CUBE)
    assert_array_equal(found["y"], MAP)


def test_a_store_converts_to_its_like_but_not_onto_itself(tmp_path, convert):
    first = dasksub.convert(FRAME, tmp_path / "a.zarr", unlabelled=0, quiet=True)
    again = convert(tmp_path / "a.zarr")
    for name, array in first.arrays():
        assert_array_equal(again[name], array[:])
    assert again["understood"]["labels"].endswith("20 unlabelled")
    with pytest.raises(InputError, match="write elsewhere"):
        dasksub.convert(tmp_path / "a.zarr", tmp_path / "a.zarr", overwrite=True)


def test_the_output_may_be_a_url(tmp_path):
    group = dasksub.convert(X, f"memory://{tmp_path.name}/a.zarr", storage_options={}, quiet=True)
    assert_array_equal(group["X"][:], X)


def test_a_file_at_a_url_is_to_be_downloaded(tmp_path, convert):
    with fsspec.open(url := f"memory://{tmp_path.name}/t.csv", "w") as file:
        FRAME.to_csv(file)
    with pytest.raises(InputError, match="only Zarr is read from a URL"):
        convert(url)
