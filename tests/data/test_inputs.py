import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dasksub import InputError
from dasksub.data.inputs import open_samples
from tests.stores import read_all, write

X = np.random.default_rng(0).integers(1, 100, (500, 24)).astype(np.float32)
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def group(path, **arrays):
    for name, values in arrays.items():
        zarr.open_group(path, mode="a").create_array(name, data=values)
    return path


def zipped(path):
    with zarr.storage.ZipStore(path.with_suffix(".zip"), mode="w") as store:
        zarr.create_array(store, data=X, chunks=(100, 24))
    return path.with_suffix(".zip")


def from_xarray(path, **options):
    xr.Dataset({"spectra": (("band", "sample"), X.T)}).to_zarr(path, **options)
    return path


def memory_map(path):
    np.save(path.with_suffix(".npy"), X)
    return np.load(path.with_suffix(".npy"), mmap_mode="r")


KINDS = {
    "numpy": lambda path: X,
    "fortran": lambda path: np.asfortranarray(X),
    "lists": lambda path: X.tolist(),
    "uint8": lambda path: X.astype(np.uint8),
    "float16": lambda path: X.astype(np.float16),
    "big endian": lambda path: X.astype(">f8"),
    "images": lambda path: X.reshape(-1, 4, 6),
    "memory map": memory_map,
    "sparse": lambda path: scipy.sparse.coo_matrix(X),
    "table": lambda path: pd.DataFrame(X).astype({0: "Int64", 1: "int8"}),
    "dask": lambda path: da.from_array(X, chunks=((7, 300, 193), (10, 14))),
    "dask images": lambda path: da.from_array(X.reshape(-1, 4, 6), chunks=(90, 3, 3)),
    "dask of unknown size": lambda path: (a := da.from_array(X, chunks=70))[a[:, 0] > 0],
    "dask from zarr": lambda path: da.from_zarr(write(path, X, chunks=(64, 24))),
    "xarray": lambda path: xr.DataArray(X.T, dims=("band", "sample")),
    "xarray dataset": lambda path: xr.open_zarr(from_xarray(path)),
    "xarray on disk": lambda path: xr.open_zarr(from_xarray(path), chunks=None),
    "written by xarray": from_xarray,
    "written by xarray v2": lambda path: from_xarray(path, zarr_format=2),
    "path": lambda path: str(write(path, X)),
    "url": lambda path: f"file://{write(path, X)}",
    "v2": lambda path: write(path, X, zarr_format=2, chunks=(33, 5)),
    "sharded": lambda path: write(path, X, chunks=(10, 12), shards=(120, 24)),
    "column chunks": lambda path: write(path, X, chunks=(500, 1)),
    "zarr images": lambda path: write(path, X.reshape(-1, 4, 6), chunks=(77, 3, 4)),
    "zarr array": lambda path: zarr.open_array(write(path, X)),
    "zarr in memory": lambda path: zarr.array(X, chunks=(50, 24)),
    "zip": zipped,
    "group": lambda path: group(path, faces=X, y=np.arange(500)),
    "group with X": lambda path: zarr.open_group(group(path, X=X, other=X + 1)),
    "array in a group": lambda path: group(path, a=X + 1, b=X) / "b",
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_input_gives_the_same_rows(kind, tmp_path, anywhere, small_blocks):
    np.testing.assert_array_equal(read_all(KINDS[kind](tmp_path / "x.zarr"), anywhere), X)


@given(st.data())
def test_any_chunking_and_sample_axis_gives_the_same_rows(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=2, max_size=3))
    chunks = [data.draw(st.integers(1, length)) for length in shape]
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    values = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    expected = np.moveaxis(values, axis, 0).reshape(shape[axis], -1)
    for stored in values, zarr.array(values, chunks=chunks), da.from_array(values, chunks):
        np.testing.assert_array_equal(read_all(stored, sample_axis=axis), expected)


def test_large_chunks_are_read_one_by_one_to_the_same_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksub.data.zarr_source._LARGE_CHUNK", 1)
    path = write(tmp_path / "x", X.T.reshape(4, 6, -1), chunks=(3, 4, 500))
    np.testing.assert_array_equal(read_all(path, sample_axis=-1), X)


def test_a_persisted_dask_array_is_used_where_it_lies(client, small_blocks):
    np.testing.assert_array_equal(read_all(client.persist(da.from_array(X, 120) + 0), client), X)


def test_a_relative_path_means_the_same_on_workers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("x.zarr", X)
    np.testing.assert_array_equal(read_all("x.zarr", client), X)
    np.testing.assert_array_equal(read_all(zarr.open_array("x.zarr"), client), X)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_decoded_and_their_gaps_are_named(tmp_path, zarr_format):
    encoding = {"X": {"dtype": "int16", "scale_factor": 0.5, "add_offset": 10, "_FillValue": -999}}
    values = X.astype(float)
    for name in "whole", "gappy":
        data = xr.Dataset({"X": (("sample", "band"), values)})
        data.to_zarr(tmp_path / name, encoding=encoding, zarr_format=zarr_format)
        values[17, 3] = np.nan
    np.testing.assert_array_equal(read_all(tmp_path / "whole"), X)
    with pytest.raises(InputError, match="NaN in row 17"):
        read_all(tmp_path / "gappy")


def test_zeros_in_a_v2_store_with_named_dimensions_are_data(tmp_path):
    names = {"_ARRAY_DIMENSIONS": ["sample", "band"]}
    path = write(tmp_path / "x", X - X[0, 0], zarr_format=2, fill_value=0, attributes=names)
    np.testing.assert_array_equal(read_all(path), X - X[0, 0])


def test_stale_consolidated_metadata_hides_nothing(tmp_path):
    zarr.consolidate_metadata(group(tmp_path / "g", y=np.arange(3)))
    write(tmp_path / "g" / "faces", X)
    np.testing.assert_array_equal(read_all(tmp_path / "g"), X)


def test_a_mistyped_path_creates_nothing(tmp_path):
    with pytest.raises(InputError, match=r"typo.zarr does not exist"):
        open_samples(tmp_path / "typo.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.parent, "is not a Zarr array or group"),
        (lambda path: __file__, "is not a Zarr array or group"),
        (lambda path: "nonsense://x", "cannot open"),
        (lambda path: group(path, a=X, b=X), "several arrays .*: a, b"),
        (lambda path: group(path, y=X[0]), r"no numeric array .*\(arrays: y\)"),
        (lambda path: X[:0], "0 sample"),
        (lambda path: X[:, :0], "0 feature"),
        (lambda path: X[0], "Reshape"),
        (lambda path: None, "single value"),
        (lambda path: X.astype(str), "not real numbers"),
        (lambda path: X * 1j, "Complex"),
        (lambda path: [[1, 2], [3]], "not an array of numbers"),
        (lambda path: pd.DataFrame({"a": [1], "name": ["x"]}), "not numeric: name"),
    ],
)
def test_unusable_input_is_refused_on_opening(tmp_path, make, message):
    with pytest.raises(InputError, match=message):
        open_samples(make(tmp_path / "x.zarr"))


def test_an_unknown_sample_axis_lists_the_axes():
    with pytest.raises(InputError, match=r"'pixel'.*'row', 'band'"):
        open_samples(xr.DataArray(X, dims=("row", "band")), sample_axis="pixel")


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_value_that_is_not_finite_is_named_by_row(value, word, tmp_path, anywhere, small_blocks):
    bad = X.copy()
    bad[431, 5] = value
    with pytest.raises(InputError, match=rf"{word} in row 431 \(feature 5\)"):
        read_all(write(tmp_path / "x", bad, chunks=(50, 24)), anywhere)


def test_masked_entries_are_gaps_and_huge_ones_are_not():
    with pytest.raises(InputError, match="NaN in row 0"):
        read_all(np.ma.masked_equal(X, X[0, 0]))
    np.testing.assert_array_equal(read_all(X * 2.0**100), X * 2.0**100)


def test_a_dask_array_over_hdf5_is_refused_by_a_cluster_and_the_advice_works(tmp_path, client):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["X"] = X
    with h5py.File(tmp_path / "x.h5") as file:
        with pytest.raises(InputError, match="pass the h5py dataset itself"):
            read_all(da.from_array(file["X"], 100), client)
        np.testing.assert_array_equal(read_all(file["X"], client), X)
