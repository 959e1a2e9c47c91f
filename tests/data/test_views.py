import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr

from dasksub.data.views import open_views
from dasksub.errors import InputError
from tests.stores import read_all, write

A, B = np.arange(12.0).reshape(4, 3), np.arange(20.0).reshape(4, 5)


def group(path, **arrays):
    store = zarr.create_group(str(path))
    for name, values in arrays.items():
        store.create_array(name, data=values)
    return path


def assert_holds(views, *expected):
    for source, values in zip(views.sources, expected, strict=True):
        np.testing.assert_array_equal(read_all(source), values)


@pytest.mark.parametrize("single", [A, A.tolist(), list(A), [A], pd.DataFrame(A)])
def test_a_single_input_is_one_view(single):
    assert_holds(open_views(single), A)


def test_a_list_holds_inputs_of_any_kind(tmp_path):
    kinds = [write(tmp_path / "a", A), da.from_array(B), scipy.sparse.csr_array(A), B.tolist()]
    assert_holds(open_views(kinds), A, B, A, B)
    assert_holds(open_views([A.tolist(), B]), A, B)


def test_a_dataset_finds_the_dimension_that_its_views_share():
    dataset = xr.Dataset(
        {"b": (("word", "doc"), B.T), "a": (("doc", "f"), A), "y": ("doc", A[:, 0])}
    )
    views = open_views(dataset)
    assert views.names == ("b", "a")
    assert_holds(views, B, A)


def test_a_group_gives_numbered_views_in_order(tmp_path):
    arrays = {f"view{at}": A + at for at in range(11)}
    assert_holds(open_views(group(tmp_path / "many", y=np.arange(4), **arrays)), *arrays.values())
    assert_holds(open_views(group(tmp_path / "one", X=A, extra=B)), A)
    assert_holds(open_views(group(tmp_path / "named", words=B, pixels=A)), A, B)
    with pytest.raises(InputError, match="has view2 but no view1"):
        open_views(group(tmp_path / "gap", view0=A, view2=B))


def test_named_views_are_matched_by_name(tmp_path):
    views = open_views(group(tmp_path / "named", words=B, pixels=A))
    assert_holds(views.matching((5, 3), ("words", "pixels"), "the model"), B, A)
    with pytest.raises(InputError, match="views pixels, words, but the model has words, edges"):
        views.matching((5, 3), ("words", "edges"), "the model")
    with pytest.raises(InputError, match="view 'pixels' of X has 3 features"):
        views.matching((5, 3), None, "the model")
    with pytest.raises(InputError, match=r"2 view\(s\), but the model has 1"):
        views.matching((3,), None, "the model")


def test_errors_name_the_view():
    with pytest.raises(InputError, match="numbers of atoms: view 0 has 4, view 1 has 3"):
        open_views([A, B[:3]], "atoms")
    with pytest.raises(InputError, match=r"view 1: .* has shape \(4,\)"):
        open_views([A, B[:, 0]])
