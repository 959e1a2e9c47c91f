"""Results keep their place on Earth, as the GeoTIFFs that rioxarray makes of them show."""

import warnings

import numpy as np
import pandas as pd
import pytest
import rasterio
import rioxarray
import xarray as xr
from numpy.testing import assert_array_equal

import dasksub

X, Y = dasksub.make_subspaces(120, 12, n_clusters=2, subspace_dim=2, outliers=0)
GRID = {"y": 4_000_285 - 30.0 * np.arange(10), "x": 500_015 + 30.0 * np.arange(12)}
TRANSFORM = rasterio.Affine(30, 0, 500_000, 0, -30, 4_000_300)
BARE = xr.DataArray(X.T.reshape(12, 10, 12), GRID, ("band", "y", "x"), "cube")
SCENE = BARE.rio.write_crs(32617, grid_mapping_name="crs").rio.write_transform()
PIXELS = {"sample_axis": ("y", "x")}


@pytest.fixture(autouse=True)
def _in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warnings.filterwarnings("ignore", "Consolidated metadata")


@pytest.fixture(scope="module")
def classifier():
    return dasksub.CRC(lam=0.1).fit(X, Y)


@pytest.fixture(scope="module")
def clusterer():
    return dasksub.lrr(X, n_clusters=2)


def assert_placed(array, nodata, crs="EPSG:32617", transform=TRANSFORM):
    array = array.transpose(*array.dims[2:], ...)
    array.rio.to_raster("written.tif")
    with rasterio.open("written.tif") as file:
        assert file.crs == rasterio.CRS.from_user_input(crs)
        assert file.transform.almost_equals(transform)
        assert_array_equal(file.nodata, nodata)
        assert file.dtypes[0] == array.dtype
        assert_array_equal(file.read().squeeze(), array.squeeze())


def stored(data, **options):
    data.to_zarr("in.zarr", **options)
    return "in.zarr"


FORMS = {
    "array": lambda scene: scene,
    "lazy": lambda scene: scene.chunk(y=4),
    "without its encoding": lambda scene: scene.drop_encoding(),
    "path": stored,
    "format 2": lambda scene: stored(scene, zarr_format=2) + "/cube",
    "dataset": lambda scene: xr.open_zarr(stored(scene)),  # whose projection is no coordinate
    "Zarr's conventions": lambda scene: stored(
        scene.drop_vars("crs")
        .drop_encoding()
        .rio.write_crs(32617, convention=rioxarray.enum.Convention.ZARR)
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_scores_make_a_geotiff(classifier, form):
    scene = FORMS[form](SCENE.where(SCENE.x > 500_100))
    dasksub.score(classifier, scene, out="out.zarr", **PIXELS)
    for result in dasksub.score(classifier, scene, **PIXELS), xr.open_zarr("out.zarr"):
        assert result["label"].dtype.kind == "i"
        assert (result["label"][:, :3] == -1).all()
        assert_placed(result["label"], -1)
        assert_placed(result["score"], np.nan)
        assert set(result.data_vars) == {"label", "score", "margin", "valid", "typicality"}


def test_every_method_keeps_the_place(clusterer):
    scene = SCENE.where(SCENE.x > 500_030)
    dasksub.lrr(scene, n_clusters=2, out="lrr", **PIXELS)
    dasksub.SRMPClustering(n_clusters=2).fit(scene, out="srmp", **PIXELS)
    clusterer.transform(scene, out="features", **PIXELS)
    for name in "lrr", "srmp":
        assert_placed(xr.open_zarr(name, decode_coords="all")["label"], -1)
    assert_placed(xr.open_zarr("features")["X"], np.nan)
    assert_placed(dasksub.srmp(X[::9], scene, n_nonzero=2, **PIXELS)["support"], -1)
    for part in clusterer.decompose(scene, **PIXELS).values():
        assert_placed(part, np.nan)


def test_the_no_data_value_is_no_class():
    model = dasksub.CRC(lam=0.1).fit(X, Y - 1)
    assert_placed(dasksub.score(model, SCENE, top_k=2, **PIXELS)["top_label"], -2)


def test_a_projection_without_text_keeps_its_lists(classifier):
    cone = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": np.r_[36.0, 34]}
    cone |= {"longitude_of_central_meridian": -79.0, "latitude_of_projection_origin": 33.0}
    scene = BARE.assign_coords(label=((), 0, cone)).assign_attrs(grid_mapping="label")
    result = dasksub.score(classifier, scene, out="out.zarr", **PIXELS)
    assert result["label"].attrs["grid_mapping"] == "input_label"
    assert_placed(result["label"], -1, scene.rio.crs)


def with_bounds():
    days = pd.date_range("2020", periods=13).to_numpy()
    data = SCENE.rename(band="time").to_dataset()
    data = data.assign_coords(
        time=("time", days[:-1], {"bounds": "time_bnds", "axis": "T"}),
        y=data.y.assign_attrs(bounds="y_bnds", units="m"),
        season=("time", list("abc") * 4),
        cloud=(("time", "y", "x"), np.zeros(SCENE.shape)),
        made=days[0],
        sensor="OLI",
    )
    data["time"].encoding["units"] = "days since 2000-01-01"
    data["time_bnds"] = ("time", "nv"), np.c_[days[:-1], days[1:]]
    return data.assign(y_bnds=(("y", "nv"), GRID["y"][:, None] + [15, -15]))


@pytest.mark.parametrize("form", [lambda data: data, stored])
def test_scalars_bounds_and_the_features_coordinates(clusterer, form):
    data = with_bounds()
    given, kept = form(data), {"x", "y", "y_bnds", "crs", "made", "sensor"}
    parts = clusterer.decompose(given, **PIXELS)
    assert set(parts.coords) == kept | {"time", "time_bnds", "season"}
    scores = dasksub.score(clusterer, given, out="out.zarr", **PIXELS)
    assert set(scores.coords) == kept
    for result in parts, scores:
        for name, found in result.coords.items():
            assert_array_equal(found, data[name])
            assert found.attrs == data[name].attrs
        result.to_zarr("copy.zarr", mode="w")


def test_nothing_names_what_a_result_lacks(classifier):
    scene = with_bounds()["cube"].drop_vars("crs").assign_attrs(grid_mapping="crs")
    scene.coords["age"] = (), 3, {"units": "months since the flood"}
    result = dasksub.score(classifier, scene, out="out.zarr", **PIXELS)
    assert (result["y"].attrs, result["label"].attrs) == ({"units": "m"}, {"nodata": -1})
    assert "age" not in result.coords
    elsewhere = stored(BARE.assign_attrs(grid_mapping="../crs"))
    assert dasksub.score(classifier, elsewhere, **PIXELS)["label"].attrs == {"nodata": -1}


@pytest.mark.parametrize("out", ["out.zarr", "out.parquet"])
def test_a_map_can_be_appended_to_and_overwritten(classifier, out):
    data = with_bounds()
    dasksub.score(classifier, data.isel(y=slice(6)), out=out, **PIXELS)
    for options in {"append": True}, {"append": True}, {"overwrite": True}:
        result = dasksub.score(classifier, data, out=out, **options, **PIXELS)
        assert_array_equal(result["y_bnds"], data["y_bnds"])
        assert_placed(result["label"], -1)
    if out.endswith("parquet"):
        assert set(pd.read_parquet(out)) == {"y", "x", *result.data_vars}


def as_geotiff(scene, **tags):
    scene.rio.to_raster("in.tif", tags=tags, interleave="pixel")
    return "in.tif"


def as_netcdf(scene):
    scene.assign_coords(feature=2).to_netcdf("in.nc", engine="h5netcdf")
    return "in.nc"


def as_points(scene):
    return as_geotiff(scene, AREA_OR_POINT="Point")


@pytest.mark.parametrize("form", [as_geotiff, as_points, as_netcdf, stored])
def test_a_converted_cube_keeps_its_place(classifier, form):
    options = {} if (source := form(SCENE)).endswith("tif") else PIXELS
    dasksub.convert(source, "cube.zarr", quiet=True, **options)
    assert_placed(xr.open_zarr("cube.zarr")["X"], None)
    assert_placed(dasksub.score(classifier, "cube.zarr")["label"], -1)
    if form is stored:
        dasksub.convert(X, "cube.zarr", overwrite=True, quiet=True)


def test_convert_says_when_it_cannot_read_a_geotiffs_projection():
    source = as_geotiff(BARE.rio.write_crs("+proj=laea +lat_0=12 +lon_0=3 +datum=WGS84"))
    group = dasksub.convert(source, "cube.zarr", quiet=True)
    assert "rioxarray" in group.attrs["understood"]["left out"]
    assert "grid_mapping" not in group["X"].attrs
    assert_array_equal(group["sample_row"], GRID["y"])
