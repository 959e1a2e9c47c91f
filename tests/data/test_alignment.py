"""Labelled data is matched by its labels, or refused with the difference named."""

import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import dasksub
from dasksub import InputError
from dasksub.data.inputs import open_samples
from dasksub.data.labels import open_labels
from dasksub.data.views import open_views

X, Y = dasksub.make_subspaces(120, 16, n_clusters=3, outliers=0)
GRID = {"y": 4.5e6 - 30.1 * np.arange(12), "x": 0.1 * np.arange(10)}
BANDS = 400.1 + 10 * np.arange(16)
CUBE = xr.DataArray(X.reshape(12, 10, 16), {**GRID, "band": BANDS}, ("y", "x", "band"))
MAP = xr.DataArray(np.arange(120).reshape(12, 10), GRID, ("y", "x"))
PIXELS = {"sample_axis": ("y", "x")}
IDS = [f"s{at}" for at in range(120)]
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def codes(y, data=CUBE, **reading):
    reading = reading or (PIXELS if data is CUBE else {})
    return open_labels(y, open_samples(data, **reading), data, **reading).codes


@given(st.permutations(range(12)), st.permutations(range(10)), st.booleans(), st.booleans())
def test_a_map_in_any_order_and_precision_is_aligned(down, across, transposed, single):
    truth = MAP.isel(y=list(down), x=list(across))
    truth = truth.assign_coords({dim: truth[dim].astype("f4") for dim in GRID if single})
    assert_array_equal(codes(truth.T if transposed else truth), np.arange(120))


def test_stored_maps_are_aligned(tmp_path):
    CUBE.to_dataset(name="X").to_zarr(tmp_path / "scene")
    MAP.sortby("y").T.rename(y="north", x="east").T.to_dataset(name="c").to_zarr(tmp_path / "map")
    assert_array_equal(codes(tmp_path / "map/c", tmp_path / "scene", **PIXELS), np.arange(120))


def test_a_map_of_another_place_is_refused_and_the_advice_works():
    moved = MAP.assign_coords(x=MAP.x + 0.05)
    with pytest.raises(InputError, match=r"differ along 'x': the samples have 0.0, .*\.values"):
        codes(moved)
    assert_array_equal(codes(moved.values), np.arange(120))


def test_a_swath_is_checked_by_its_latitudes():
    latitude = {"lat": (("y", "x"), MAP.values / 10)}
    swath, truth = (each.drop_vars(GRID).assign_coords(latitude) for each in (CUBE, MAP))
    assert_array_equal(codes(truth, swath, **PIXELS), np.arange(120))
    with pytest.raises(InputError, match="coordinate 'lat'"):
        codes(truth[::-1], swath, **PIXELS)


def test_stacked_pixels_are_aligned_by_their_levels():
    pixels, truth = CUBE.stack(sample=("y", "x")), MAP.sortby("y").stack(sample=("y", "x"))
    assert_array_equal(codes(truth, pixels), np.arange(120))


def test_times_are_compared_as_dates(tmp_path):
    time = pd.date_range("2001", periods=120)
    xr.Dataset({"X": (("time", "band"), X)}, {"time": time}).to_zarr(tmp_path / "x")
    assert_array_equal(codes(pd.Series(range(120), time)[::-1], tmp_path / "x"), np.arange(120))


@pytest.mark.parametrize("lazy", [False, True])
def test_a_series_is_aligned_by_its_index(lazy):
    table, y = pd.DataFrame(X, IDS), pd.Series(range(120), IDS).sample(frac=1, random_state=0)
    if lazy:
        table, y = (dd.from_pandas(each, npartitions=3, sort=False) for each in (table, y))
    assert_array_equal(codes(y, table), np.arange(120))


def test_an_index_that_only_counts_rows_names_nothing():
    assert_array_equal(codes(pd.Series(range(120)), pd.DataFrame(X, IDS)), np.arange(120))
    assert_array_equal(codes(pd.Series(range(120), IDS)[::-1], X), np.arange(120)[::-1])
    shuffled = pd.DataFrame(X).sample(frac=1, random_state=0)
    with pytest.raises(InputError, match="different orders, and one only counts the rows"):
        codes(pd.Series(Y), shuffled)
    assert_array_equal(codes(pd.Series(Y), shuffled.sort_index()), Y)


def test_an_index_with_repeats_must_be_the_same():
    table = pd.DataFrame(X, Y + 1)
    assert_array_equal(codes(pd.Series(Y, Y + 1), table), Y)
    with pytest.raises(InputError, match="some repeat"):
        codes(pd.Series(Y, Y + 1)[::-1], table)


def test_weights_are_aligned():
    table, wrong = pd.DataFrame(X, IDS), pd.Series(np.where(np.arange(120) < 10, 2, Y), IDS)
    weights = pd.Series(np.arange(120) >= 10, IDS, float)[::-1]
    assert dasksub.CRC().fit(X, Y).score(table, wrong, weights) == 1


def test_views_in_different_orders_are_refused_and_the_advice_works():
    one, other = pd.DataFrame(X[:, :8], IDS), pd.DataFrame(X[:, 8:], IDS)[::-1]
    with pytest.raises(InputError, match=r"view 1 has the samples in another order.*reindex"):
        open_views([one, other])
    assert_array_equal(open_views([one, other.reindex(one.index)]).sources[1].array, X[:, 8:])
    square = CUBE[:10]
    for views in [square, square.T], xr.Dataset({"a": square, "b": square.T}):
        with pytest.raises(InputError, match="transpose"):
            open_views(views, **PIXELS)


NAMES = [f"c{at}" for at in range(16)]
TABLES = {
    "pandas": lambda order: pd.DataFrame(X, columns=NAMES).iloc[:, order],
    "numbered": lambda order: pd.DataFrame(X).iloc[:, order],
    "dask": lambda order: dd.from_pandas(pd.DataFrame(X, columns=BANDS).iloc[:, order], 2),
    "arrow": lambda order: pa.table({NAMES[at]: X[:, at] for at in order}),
    "polars": lambda order: pl.DataFrame({NAMES[at]: X[:, at] for at in order}),
    "xarray": lambda order: xr.DataArray(X, {"band": BANDS}, ("sample", "band"))[:, order],
}


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("name", ["CRC", "SRMPClassifier"])
def test_a_stored_model_refuses_features_in_another_order(tmp_path, kind, name):
    make, order = TABLES[kind], list(range(16))
    getattr(dasksub, name)().fit(make(order), Y).save(tmp_path / "m")
    model = dasksub.load(tmp_path / "m")
    assert model.score(make(order), Y) == model.score(X, Y) == 1
    with pytest.raises(InputError, match=r"column 0 .* but was .* in fit: put .* in that order"):
        model.predict(make(order[::-1]))


def test_wavelengths_match_as_text_and_at_any_precision():
    model = dasksub.CRC().fit(CUBE, Y, **PIXELS)
    for columns in BANDS.astype("f4"), BANDS.astype(str), None:
        assert model.score(pd.DataFrame(X, columns=columns), Y) == 1
    with pytest.raises(InputError, match=r"column 0 is 405.1, but was 400.1"):
        model.predict(pd.DataFrame(X, columns=BANDS + 5))


def test_images_that_are_upside_down_are_refused():
    images = xr.DataArray(X.reshape(-1, 4, 4), {"y": [4, 3, 2, 1]}, ("sample", "y", "x"))
    with pytest.raises(InputError, match="along axis 1 is 1, but was 4"):
        dasksub.TwoDLPP(2).fit(images).transform(images.sortby("y"))


def test_a_dictionary_must_have_the_same_features():
    atoms, signals = TABLES["xarray"](slice(None))[:20], TABLES["xarray"](slice(None, None, -1))
    with pytest.raises(InputError, match="in the dictionary"):
        dasksub.srmp(atoms, signals, n_nonzero=2)
    with pytest.raises(InputError, match="in the dictionary"):
        dasksub.lrr(signals, dictionary=atoms)


@pytest.mark.parametrize("stored", [False, True])
def test_coordinates_and_bounds_are_neither_data_nor_classes(tmp_path, stored):
    edges = (("band", "side"), np.c_[BANDS - 5, BANDS + 5])
    scene = xr.Dataset({"radiance": CUBE, "band_edges": edges}, {"X": MAP * 1.0})
    scene["band"].attrs["bounds"] = "band_edges"
    if stored:
        scene.to_zarr(scene := tmp_path / "scene")
    assert open_samples(scene, **PIXELS).shape == X.shape
    assert open_views(scene, **PIXELS).widths == (16,)
    with pytest.raises(InputError, match="its y is a coordinate"):
        dasksub.CRC().fit(scene)
    with pytest.raises(InputError, match="no labels named y"):
        dasksub.CRC().fit(X[:12], scene)


def test_a_map_of_labels_is_not_a_view():
    cube, truth = (("sample_row", "sample_column", "band"), CUBE.values), Y.reshape(12, 10)
    scene = xr.Dataset({"radiance": cube, "y": (cube[0][:2], truth)})
    assert dasksub.SRMPClassifier().fit(scene).view_widths_ == (16,)


def test_hdf5_dimension_scales_are_coordinates(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["cube"] = CUBE.values
        for at, dim in enumerate(CUBE.dims):
            file.create_dataset(dim, data=CUBE[dim].values).make_scale()
            file["cube"].dims[at].attach_scale(file[dim])
        model = dasksub.CRC().fit(file, MAP.copy(data=Y.reshape(12, 10)).sortby("y"), **PIXELS)
    assert model.score(CUBE, Y, **PIXELS) == 1
    with pytest.raises(InputError, match="in that order"):
        model.predict(CUBE[..., ::-1], **PIXELS)


def test_results_keep_the_index_of_a_dask_frame():
    frame = dd.from_pandas(pd.DataFrame(X, IDS), npartitions=3, sort=False)
    assert dasksub.score(dasksub.CRC().fit(X, Y), frame)["sample"].values.tolist() == IDS


def test_a_container_that_is_no_array_is_refused_at_once():
    class Endless:
        def __len__(self):
            return 1

        def __getitem__(self, at):
            raise AssertionError("it was walked through")

    for call in dasksub.lrr, dasksub.SRMPClustering().fit:
        with pytest.raises(InputError, match="of the type Endless"):
            call(Endless())


@pytest.mark.parametrize("stored", [False, True])
def test_the_result_for_stacked_pixels_unstacks(tmp_path, stored):
    pixels, out = CUBE.stack(sample=("y", "x")), tmp_path / "out" if stored else None
    result = dasksub.score(dasksub.CRC().fit(X, Y), pixels, out=out)["label"].unstack()
    xr.testing.assert_equal(result.reindex_like(MAP), MAP.copy(data=Y.reshape(12, 10)))


@pytest.mark.parametrize(
    "given",
    [
        lambda truth: truth.stack(pixel=("x", "y")),
        lambda truth: truth.to_series(),
        lambda truth: truth.to_pandas(),
        lambda truth: truth.expand_dims(band=[1]),
        lambda truth: truth.assign_coords(x=truth.x.astype("f4")).stack(pixel=("y", "x")),
    ],
)
def test_a_map_in_any_form_is_aligned(given):
    assert_array_equal(codes(given(MAP.sortby("y"))), np.arange(120))


def test_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([range(10)] * 2, names=["subject", "trial"])
    y = pd.Series(range(100), index).swaplevel()
    assert_array_equal(codes(y, pd.DataFrame(X[:100], index)), np.arange(100))


def test_any_unique_coordinate_gives_the_order_and_the_others_must_agree():
    named = {"batch": ("sample", Y * 0), "name": ("sample", IDS)}
    data, y = (
        xr.DataArray(X, named, ("sample", "band")),
        xr.DataArray(np.arange(120), named, "sample"),
    )
    counted = {"sample": np.arange(120)}
    assert_array_equal(codes(y[::-1], data), np.arange(120))
    assert_array_equal(codes(y[::-1].assign_coords(counted), data.assign_coords(counted)), y)
    assert_array_equal(codes(pd.Series(range(120), IDS)[::-1], data), y)
    with pytest.raises(InputError, match="coordinate 'batch'"):
        codes(y.assign_coords(batch=y.batch + 1), data)


def test_a_window_of_a_numbered_grid_is_refused():
    with pytest.raises(InputError, match="differ along 'x'"):
        codes(MAP.assign_coords(x=3 + np.arange(10)), CUBE.assign_coords(x=np.arange(10)), **PIXELS)


def test_the_same_times_match_in_any_zone():
    time = pd.date_range("2001", periods=120, tz="UTC")
    for index in time.tz_convert("Asia/Tokyo"), time.date:
        assert_array_equal(
            codes(pd.Series(range(120), index)[::-1], pd.DataFrame(X, time)), range(120)
        )


def test_a_bare_first_view_does_not_hide_the_others_labels():
    table, y = pd.DataFrame(X, IDS), pd.Series(Y, IDS)[::-1]
    assert dasksub.SRMPClassifier().fit([X, table], y).score([X, X], Y) == 1
    with pytest.raises(InputError, match="view 2 has the samples in another order"):
        open_views([X, table, table[::-1]])


def test_folds_of_a_renumbered_table_go_by_position_as_the_whole_does():
    y = pd.Series(Y).sample(frac=1, random_state=0)
    table = pd.DataFrame(X[y.index[:90]])
    assert cross_val_score(dasksub.CRC(0.1), table, y[:90], cv=2, error_score="raise").min() > 0.9


def test_a_pipeline_refuses_labels_that_its_later_steps_could_not_match():
    pipeline = make_pipeline(dasksub.TwoDLPP(image_shape=(4, 4)), dasksub.CRC())
    table, y = pd.DataFrame(X, IDS), pd.Series(Y, IDS)[::-1]
    with pytest.raises(InputError, match=r"y has the samples in another order.*reindex"):
        pipeline.fit(table, y)
    assert pipeline.fit(table, y.reindex(table.index)).score(X, Y) > 0.9
