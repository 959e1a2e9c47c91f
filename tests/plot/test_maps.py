"""A map shows each label where its coordinates say, and nothing where there are no data."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.backend_bases import MouseEvent

import dasksub
from dasksub import plot

X, Y = dasksub.make_subspaces(120, 12, n_clusters=2, subspace_dim=2, outliers=0)
X, Y = X[np.argsort(Y)], np.sort(Y)
GRID = {"lat": 55.5 + np.arange(10), "lon": 10.0 + np.arange(12)}
SCENE = xr.DataArray(X.reshape(10, 12, 12), GRID, ("lat", "lon", "band"))
TRUTH = xr.DataArray(Y.reshape(10, 12), GRID, ("lat", "lon"))
PIXELS = {"sample_axis": ("lat", "lon")}


def colour_at(ax, x, y):
    event = MouseEvent("motion_notify_event", ax.figure.canvas, *ax.transData.transform((x, y)))
    return tuple(ax.images[0].get_cursor_data(event))


@pytest.mark.parametrize(
    "turn", [lambda m: m, lambda m: m[::-1], lambda m: m[:, ::-1], lambda m: m.T[::-1]]
)
def test_north_is_up_however_the_scene_is_stored(turn):
    labels = xr.zeros_like(TRUTH)
    labels.loc[64.5, 10], labels.loc[55.5, 21] = 1, -1
    ax = plot.label_map(turn(labels)).axes[0]
    assert (ax.get_xlim(), ax.get_ylim()) == ((9.5, 21.5), (55, 65))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon (degrees east)", "lat (degrees north)")
    assert ax.get_aspect() == pytest.approx(2)
    assert colour_at(ax, 10, 64.5) != colour_at(ax, 10, 55.5) == colour_at(ax, 21, 64.5)
    assert colour_at(ax, 21, 55.5)[3] == 0


def test_uneven_steps_and_the_date_line():
    labels = xr.DataArray([[0, 1, 2]] * 2, {"lat": [0, 1], "lon": [178, 179, -171]}, ("lat", "lon"))
    ax = plot.label_map(labels).axes[0]
    assert ax.get_xlim() == (177.5, 194)
    assert colour_at(ax, 178.2, 0) != colour_at(ax, 179, 0) == colour_at(ax, 183.5, 0)
    assert colour_at(ax, 183.5, 0) != colour_at(ax, 184.5, 0)


@pytest.mark.parametrize("rows", [np.arange(10), np.arange(10) % 3, list("abcdefghij")])
def test_coordinates_that_are_no_positions_give_rows_and_columns(rows):
    ax = plot.label_map(TRUTH.rename(lat="line").assign_coords(line=rows)).axes[0]
    assert (ax.get_ylabel(), ax.get_ylim()) == ("row", (9.5, -0.5))


def test_a_map_may_be_all_blank():
    assert not plot.label_map(np.full((2, 3), -1)).axes[0].images[0].get_array().any()


def test_a_model_remembers_where_its_labels_lie(tmp_path):
    dasksub.lrr(SCENE, n_clusters=2, out=tmp_path / "out", **PIXELS).save(tmp_path / "model")
    for result in tmp_path / "out", tmp_path / "model":
        assert plot.label_map(result).axes[0].get_ylim() == (55, 65)
        assert "accuracy 100.00%" in plot.confusion(result, TRUTH[::-1]).axes[0].get_title()


@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], ["ash", "oak"]])
def test_pixels_without_data_are_blank_and_not_wrong(classes):
    truth = TRUTH.copy(data=np.array(classes)[TRUTH])
    model = dasksub.CRC(lam=0.1).fit(SCENE, truth, **PIXELS)
    scores = dasksub.score(model, SCENE.where(SCENE.lon > 12), **PIXELS)
    title = plot.confusion(scores, truth).axes[0].get_title()
    assert title == "Accuracy 100.00%\non 90 samples; 30 more have no data"
    for result in scores, scores["label"]:
        opacity = plot.label_map(result).axes[0].images[0].get_array()[..., 3]
        assert (opacity == scores["valid"].values).all()
    with pytest.raises(dasksub.InputError, match="none of the labelled samples has data"):
        plot.confusion(dasksub.score(model, SCENE * np.nan, **PIXELS), truth)
