"""Samples along several axes get results in the same shape, and the same values as rows do."""

import dask.array as da
import numpy as np
import pytest
import xarray
import zarr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.cli import main
from dasksub.data.inputs import open_samples
from tests.stores import read_all, write

ROWS, CLASSES = dasksub.make_subspaces(330, 24, n_clusters=3, subspace_dim=3, outliers=0)
CUBE, MAP = ROWS.reshape(15, 22, 24), CLASSES.reshape(15, 22)
SCENE = xarray.DataArray(
    np.moveaxis(CUBE, 2, 0),
    dims=("band", "north", "east"),
    coords={"north": np.arange(15) * 30.0, "height": (("north", "east"), CUBE[..., 0])},
)
PIXELS = {"sample_axis": ("north", "east")}


@given(
    shape=st.tuples(*[st.integers(1, 5)] * 4),
    axes=st.lists(st.integers(0, 3), min_size=2, max_size=3, unique=True),
    kind=st.sampled_from(
        [np.asarray, lambda x: da.from_array(x, 2), lambda x: zarr.array(x, chunks=(3,) * 4)]
    ),
)
def test_any_axes_read_as_rows_in_c_order(shape, axes, kind):
    values = np.arange(1.0, 1 + np.prod(shape)).reshape(shape)
    expected = np.moveaxis(values, sorted(axes), range(len(axes)))
    source = open_samples(kind(values), sample_axis=axes)
    assert_array_equal(source.fold(read_all(source)).reshape(expected.shape), expected)
    assert tuple(source.sample_axes.values()) == expected.shape[: len(axes)]
    if hasattr(source, "read"):
        start = source.n_rows // 3
        assert_array_equal(
            source.read(start, start + 1), expected.reshape(source.n_rows, -1)[[start]]
        )


@pytest.mark.parametrize("axis", [(0, 0), (0, 3), (), ("north", "up"), (0, 1, 2)])
def test_axes_that_do_not_fit_are_refused(axis):
    with pytest.raises(InputError, match="axis"):
        open_samples(SCENE, sample_axis=axis)


@pytest.mark.parametrize("kind", [dasksub.LRR, dasksub.SRMPClustering])
def test_clusterers_label_a_scene(tmp_path, small_blocks, kind):
    expected = kind(n_clusters=3).fit(ROWS).labels_.reshape(MAP.shape)
    assert_array_equal(kind(n_clusters=3).fit(CUBE, sample_axis=(0, 1)).labels_, expected)
    kind(n_clusters=3).fit(SCENE, out=tmp_path / "out", **PIXELS).save(tmp_path / "model")
    model, stored = dasksub.load(tmp_path / "model"), xarray.open_zarr(tmp_path / "out")
    for labels in model.labels_, model.predict(SCENE.chunk(7), **PIXELS), stored["label"]:
        assert_array_equal(labels, expected)
    assert stored["label"].dims == ("north", "east")
    assert model.summary()["samples"] == 330


def test_lrr_splits_a_scene():
    parts = dasksub.LRR().fit(ROWS).decompose(SCENE, **PIXELS)
    assert parts["clean"].dims == ("north", "east", "band")
    assert_allclose(parts["clean"] + parts["error"], CUBE, atol=1e-6)
    assert parts["left"].shape[:2] == MAP.shape


@pytest.mark.parametrize("name", ["CRC", "AbsCRC", "DSL", "SRMPClassifier"])
def test_classifiers_learn_from_a_map_and_predict_one(name):
    model = getattr(dasksub, name)().fit(CUBE, MAP, sample_axis=(0, 1))
    assert_array_equal(model.predict(SCENE, **PIXELS), MAP)
    assert model.class_scores(SCENE, **PIXELS).shape == (15, 22, 3)
    assert model.score(SCENE, MAP, **PIXELS) == 1
    with pytest.raises(InputError, match="but the labels along"):
        model.fit(CUBE, MAP.T, sample_axis=(0, 1))


def test_scores_keep_the_scenes_coordinates(tmp_path, small_blocks, anywhere):
    SCENE.to_dataset(name="X").to_zarr(tmp_path / "in", consolidated=False)
    model, options = dasksub.CRC().fit(ROWS, np.array(list("abc"))[CLASSES]), {"top_k": 2, **PIXELS}
    stored = dasksub.score(model, tmp_path / "in", out=tmp_path / "out", client=anywhere, **options)
    for result in stored, dasksub.score(model, SCENE, **options):
        assert result["label"].values.tolist() == np.array(list("abc"))[MAP].tolist()
        assert result["top_score"].dims == ("north", "east", "rank")
        assert_array_equal(result["height"], SCENE["height"])
        assert_array_equal(result["north"], SCENE["north"])
    assert not (tmp_path / "out/unfolded").exists()


@pytest.mark.parametrize("stored", [False, True])
def test_codes_and_features_have_the_scenes_shape(tmp_path, stored):
    out = tmp_path / "codes" if stored else None
    codes = dasksub.srmp(ROWS[::9], SCENE, n_nonzero=2, out=out, **PIXELS)
    expected = dasksub.srmp(ROWS[::9], ROWS, n_nonzero=2)["support"].values
    assert codes["support"].dims == ("north", "east", "atom")
    assert_array_equal(codes["support"], expected.reshape(15, 22, 2))

    tiles, out = CUBE.reshape(15, 22, 4, 6), tmp_path / "features" if stored else None
    model = dasksub.TwoDLPP(2).fit(tiles, sample_axis=(0, 1))
    features = model.transform(tiles, sample_axis=(0, 1), out=out)
    assert_allclose(features, model.transform(ROWS.reshape(-1, 4, 6)).reshape(15, 22, -1))


def test_a_converted_cube_needs_no_options(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("scene.npz", cube=CUBE, gt=MAP)
    write("plain", CUBE)
    for command in [
        "convert scene.npz --out scene",
        "lrr scene --out clusters",
        "lrr plain --sample-axis 0,1 --out again",
        "fit crc scene --model model",
        "score model scene --out classes",
        "plot label-map clusters --out map.png",
        "plot confusion classes --truth scene --out table.png",
    ]:
        result = CliRunner().invoke(main, command.split())
        assert result.exit_code == 0, (command, result.output, result.exception)
    for name in "clusters", "again", "classes":
        labels = zarr.open_array(f"{name}/label")[:]
        assert labels.shape == MAP.shape
        assert dasksub.clustering_accuracy(CLASSES, labels.ravel()) == 1
