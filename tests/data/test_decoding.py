"""Fill values, scales and `_Unsigned` mean the same wherever an array is kept."""

import io

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.data.inputs import open_samples
from dasksub.data.labels import open_labels
from dasksub.data.values import unusable

STORED = np.array([[100, -9999, -25536], [7, -1, 3]], np.int16)
X, Y = dasksub.make_subspaces(120, 16, n_clusters=3, outliers=0)
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def in_hdf5(values, attrs):
    file = h5py.File(io.BytesIO(), "w")
    file.create_dataset("X", data=values).attrs.update(attrs)
    return file["X"]


HOLDERS = {
    "xarray": lambda values, attrs: xr.DataArray(values, attrs=attrs),
    "dask": lambda values, attrs: xr.DataArray(values, attrs=attrs).chunk(1),
    "variable": lambda values, attrs: xr.Variable(["a", "b"][: values.ndim], values, attrs),
    "zarr": lambda values, attrs: zarr.array(values, attributes=attrs),
    "hdf5": in_hdf5,
}


def values_of(data, **reading):
    source = open_samples(data, **reading)
    values = source.read(0, source.n_rows) if hasattr(source, "read") else source.array.compute()
    assert values.dtype == source.dtype
    return values


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("attrs", "expected"),
    [
        ({"_FillValue": -9999}, [[100, np.nan, -25536], [7, -1, 3]]),
        ({"_FillValue": "-9999"}, [[100, np.nan, -25536], [7, -1, 3]]),
        ({"missing_value": [-9999, -1]}, [[100, np.nan, -25536], [7, np.nan, 3]]),
        ({"_Unsigned": "true", "_FillValue": -1}, [[100, 55537, 40000], [7, np.nan, 3]]),
        ({"scale_factor": 2, "add_offset": 1}, 2.0 * STORED + 1),
        (
            {"scale_factor": [1, 0.5, 2], "_FillValue": 7},
            [[100, -4999.5, -51072], [np.nan, -0.5, 6]],
        ),
    ],
)
def test_attributes_are_decoded(holder, attrs, expected):
    assert_array_equal(values_of(HOLDERS[holder](STORED, dict(attrs))), expected)
    assert_array_equal(values_of(HOLDERS[holder](STORED.T, dict(attrs)), sample_axis=1), expected)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_fill_value_is_compared_at_the_arrays_precision(holder):
    values = values_of(HOLDERS[holder](np.float32([[1, 1e20]]), {"missing_value": 1e20}))
    assert_array_equal(values, [[1, np.nan]])


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [({"_FillValue": "n/a"}, "not a number"), ({"add_offset": [1, 2]}, "2 values")],
)
def test_attributes_that_cannot_be_used_are_named(attrs, cause):
    with pytest.raises(InputError, match=cause):
        open_samples(zarr.array(STORED, attributes=attrs))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{"dtype": "u2", "_FillValue": 0}, {"_FillValue": -5.0}, {"_FillValue": 0.0}]
)
def test_a_path_gives_what_xarray_does(tmp_path, zarr_format, encoding):
    values = np.array([[1, np.nan, 3], [4, 5, 6]])
    data = xr.Dataset({"X": (("sample", "band"), values)})
    data.to_zarr(tmp_path / "x", zarr_format=zarr_format, encoding={"X": encoding})
    for given_as in tmp_path / "x", tmp_path / "x/X", xr.open_zarr(tmp_path / "x"):
        assert_array_equal(values_of(given_as), values)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_label_maps_fill_value_means_unlabelled(tmp_path, zarr_format, monkeypatch):
    monkeypatch.setattr("dasksub.data.labels._RUN_ROWS", 10)
    y = np.where(np.arange(120) % 40 < 20, np.nan, Y)
    data = xr.Dataset({"X": (("sample", "band"), X), "y": ("sample", y)})
    encoding = {"y": {"dtype": "u1", "_FillValue": 255}}
    data.to_zarr(tmp_path / "g", zarr_format=zarr_format, encoding=encoding)
    raw = np.nan_to_num(y, nan=255).astype("u1")
    stores = [tmp_path / "g", xr.open_zarr(tmp_path / "g")]
    for labels in *stores, *(hold(raw, {"_FillValue": 255}) for hold in HOLDERS.values()):
        found = open_labels(labels, open_samples(X))
        assert (found.classes.dtype.kind, found.classes.tolist()) == ("i", [0, 1, 2])
        assert_array_equal(found.codes, np.nan_to_num(y, nan=3))


def test_text_labels_that_xarray_masked_are_unlabelled(monkeypatch):
    monkeypatch.setattr("dasksub.data.labels._RUN_ROWS", 10)
    names = xr.DataArray(np.array(["ash", "elm", "oak"])[Y])
    found = open_labels(names.where(Y > 0), open_samples(X))
    assert (found.classes.tolist(), found.counts.tolist()) == (["elm", "oak"], [40, 40])
    with pytest.raises(InputError, match="every sample is unlabelled"):
        open_labels(names.where(Y > 5), open_samples(X))


CALLS = {
    **{
        name: lambda data, name=name: getattr(dasksub, name)().fit(data, Y)
        for name in ("LRR", "CRC", "AbsCRC", "DSL", "SRMPClassifier", "SRMPClustering")
    },
    "2DLPP": lambda data: dasksub.TwoDLPP(2, image_shape=(4, 4)).fit(data),
    "knn_graph": dasksub.knn_graph,
    "srmp": lambda data: dasksub.srmp(X[:20], data, n_nonzero=2),
    "predict": lambda data: dasksub.CRC().fit(X, Y).predict(data),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("fill", [1e20, -3.4028235e38])
def test_every_method_refuses_a_stray_fill_value_by_row(call, fill):
    data = X.copy()
    data[77:, 5] = fill
    with pytest.raises(InputError, match=r"in row 77 \(feature 5\).*fill value"):
        CALLS[call](data)


def test_scoring_gives_no_class_to_a_stray_fill_value():
    data = X.copy()
    data[:100], data[110, 3] = 1e20, 9.97e36
    result = dasksub.score(dasksub.CRC().fit(X, Y), data)
    assert_array_equal(np.flatnonzero(~result["valid"]), [*range(100), 110])
    assert_allclose(result["label"][result["valid"]], np.delete(Y, [*range(100), 110]))


@given(st.floats(-30, 30), st.integers(1, 120))
def test_no_unit_makes_data_look_like_a_fill_value(exponent, n_rows):
    assert unusable(X[:n_rows].astype(float) * 10**exponent) is None


def test_a_stray_fill_value_is_judged_within_its_feature():
    data = X.astype(float)
    data[:, 0] = 1.7e18 + 1234567 * np.arange(1, 121)  # times in nanoseconds
    assert [unusable(data[:n_rows]) for n_rows in (1, 2, 3, 120)] == [None] * 4
    data[9, 1:] = 1.2345678e20
    assert np.flatnonzero(unusable(data).any(axis=1)).tolist() == [9]


def test_a_fill_value_is_never_a_class():
    with pytest.raises(InputError, match=r"label of row 40 is 1e\+20, a fill value"):
        open_labels(np.where(Y == 1, 1e20, Y), open_samples(X))
    names = xr.DataArray(np.array(["ash", "none", "oak"])[Y], attrs={"missing_value": "none"})
    assert open_labels(names, open_samples(X)).classes.tolist() == ["ash", "oak"]
    truth = np.where(np.arange(120) % 4, Y, 255)
    for given_as in xr.DataArray(truth, attrs={"_FillValue": 255}), np.ma.masked_equal(truth, 255):
        assert dasksub.clustering_accuracy(given_as, Y) == 1
