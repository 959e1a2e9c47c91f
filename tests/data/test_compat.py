"""Each of these fails when a library changes an interface that `data/compat.py` relies on."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
import zarr
from zarr.storage import LocalStore, WrapperStore

from dasksub.data import compat

X = np.ones((4, 3))
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def test_sync_runs_a_stores_coroutine(tmp_path):
    array = zarr.create_array(tmp_path, data=X)
    assert [compat.sync(array.store.exists(key)) for key in ("c/0/0", "c/1/0")] == [True, False]


def test_a_wrapped_store_is_found(tmp_path):
    store = LocalStore(tmp_path)
    assert compat.unwrapped(WrapperStore(WrapperStore(store))) is store


@pytest.mark.parametrize(
    "opener",
    [
        lambda path: da.from_zarr(path / "X"),
        lambda path: da.from_zarr(path / "X", inline_array=True),
        lambda path: xr.open_zarr(path)["X"].data,
        lambda path: xr.open_zarr(path, chunks=None)["X"].chunk().data,
    ],
)
def test_the_store_behind_a_dask_array_is_found(tmp_path, opener):
    data = xr.Dataset({"X": (("sample", "band"), X)})
    data.to_zarr(tmp_path / "x", encoding={"X": {"dtype": "i2", "scale_factor": 0.5}})
    array = 2 * opener(tmp_path / "x")[1:] + da.from_array(X[1:])
    stored = [each for each in compat.origins_of(array) if isinstance(each, zarr.Array)]
    assert [each.shape for each in stored] == [X.shape]
    assert compat.stored_roots(array) == 1


def test_an_array_in_memory_has_no_stored_root():
    assert compat.stored_roots(da.from_array(X, 2) + 1) == 0


def test_a_dask_array_tells_the_type_of_its_chunks():
    array = da.from_array(X, 2)
    assert type(compat.chunk_type_of(array)) is np.ndarray
    assert scipy.sparse.issparse(compat.chunk_type_of(array.map_blocks(scipy.sparse.csr_array)))
