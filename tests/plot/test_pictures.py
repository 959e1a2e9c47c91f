import io
import sys

import matplotlib
import numpy as np
import pytest
import xarray
from click.testing import CliRunner
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import dasksub
from dasksub import InputError, plot
from dasksub.cli import main
from tests.formats.test_released import unpacked
from tests.stores import write

X, Y = dasksub.make_subspaces(400, 36, n_clusters=3)


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plots")
    write(folder / "X.zarr", X.reshape(-1, 6, 6), chunks=(64, 6, 6))
    write(folder / "y.zarr", Y)
    dasksub.lrr(folder / "X.zarr", out=folder / "out.zarr").save(folder / "model.zarr")
    return folder


@pytest.fixture(scope="module")
def model(stores):
    return dasksub.load(stores / "model.zarr")


def ticks(axis):
    return [label.get_text() for label in axis.get_ticklabels()]


def test_the_affinity_is_sorted_into_blocks_with_outliers_last(model):
    order = np.random.default_rng(0).permutation(len(X))
    ax = plot.affinity(model, X[order]).axes[0]
    blocks = ax.images[0].get_array()[:360, :360].reshape(3, 120, 3, 120).mean(axis=(1, 3))
    assert blocks.diagonal().min() > 10 * blocks[~np.eye(3, dtype=bool)].max()
    assert ticks(ax.yaxis) == ["0", "1", "2", "outliers"]


def test_a_sparse_graph_is_pooled_and_needs_no_data():
    fitted = dasksub.SRMPClustering(n_clusters=3).fit(X[Y >= 0][::-1])
    pooled = plot.affinity(fitted, n_samples=3).axes[0].images[0].get_array()
    assert pooled.trace() > 0.95 * pooled.sum() > 0


def test_a_model_and_its_results_give_the_same_curves(model, stores):
    for result in model, stores / "out.zarr":
        assert_allclose(plot.convergence(result).axes[0].lines[0].get_ydata(), model.gaps_)
        used, rest, _ = plot.spectrum(result).axes[0].lines
        assert_allclose(used.get_ydata(), model.eigenvalues_[:3])
        assert rest.get_ydata()[0] == pytest.approx(model.eigenvalues_[3])


def test_the_histogram_counts_every_score_on_its_side_of_the_threshold(model, stores):
    ax = plot.outliers(stores / "out.zarr").axes[0]
    n_outliers = int(np.sum(model.outliers_))
    assert [bars.get_data().values.sum() for bars in ax.patches] == [400 - n_outliers, n_outliers]
    assert ax.lines[0].get_xdata()[0] == model.outlier_threshold_


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({}, "no units"),
        ({"contamination": 0.25}, "no units"),
        ({"lam": 0.2}, "length of the error"),
        ({"outlier_threshold": 0.3}, "length of the error"),
    ],
)
def test_the_histogram_has_the_threshold_and_the_unit_that_were_used(options, unit, tmp_path):
    fitted = dasksub.lrr(X, n_clusters=3, out=tmp_path / "out", **options)
    of_model, of_output = (plot.outliers(each).axes[0] for each in (fitted, tmp_path / "out"))
    for ax in of_model, of_output:
        assert ax.lines[0].get_xdata()[0] == fitted.outlier_threshold_
        assert ax.patches[1].get_data().values.sum() == np.sum(fitted.outliers_)
    assert of_model.get_xlabel() == f"outlier score ({unit})"
    assert of_model.get_xlabel().startswith(of_output.get_xlabel())


def test_released_scores_are_lengths_of_errors(tmp_path):
    unpacked("answers_1", tmp_path)
    for kind in "models", "outputs":
        ax = plot.outliers(tmp_path / kind / "lrr").axes[0]
        assert ax.get_xlabel() == "outlier score (length of the error)"
        assert ax.lines[0].get_xdata()[0] == pytest.approx(0.1308, abs=1e-4)


def test_the_histogram_of_a_batch_parts_the_valid_scores_as_its_flags_do(model, tmp_path):
    scores = dasksub.score(model, np.vstack([X, np.nan * X[:1]]), out=tmp_path / "scores")
    flagged = int(scores["outlier"].sum())
    ax = plot.outliers(tmp_path / "scores").axes[0]
    assert [bars.get_data().values.sum() for bars in ax.patches] == [400 - flagged, flagged]
    assert flagged > 0


def test_the_parts_shown_add_up_to_the_rows_asked_for(model):
    axes = np.reshape(plot.decomposition(model, X, rows=[399, 5]).axes, (3, 2))
    for row, column in zip([399, 5], axes.T, strict=True):
        original, clean, error = (ax.lines[0].get_ydata() for ax in column)
        assert_array_equal(original, X[row])
        assert_allclose(clean + error, original, atol=1e-6)
    assert "outlier" in axes[0, 0].get_title()
    assert "score" in axes[0, 1].get_title()


def test_a_label_map_gives_each_class_one_colour_and_thins_a_large_scene():
    labels = np.arange(12).reshape(3, 4) % 3 - 1
    picture = plot.label_map(labels.ravel(), shape=(3, 4)).axes[0].images[0].get_array()
    colours = np.unique(picture.reshape(12, 4), axis=0, return_inverse=True)[1]
    assert dasksub.clustering_accuracy(colours, labels.ravel() + 1) == 1
    wide = plot.label_map(np.broadcast_to(np.arange(4000) // 2000, (3, 4000)))
    assert wide.axes[0].images[0].get_array().shape == (3, 1000, 4)


def test_confusion_agrees_with_the_metric():
    random = np.random.default_rng(0)
    truth = random.integers(-1, 4, 300)
    labels = np.where(random.random(300) < 0.7, (truth + 1) % 4, random.integers(-1, 6, 300))
    title = plot.confusion(labels, truth).axes[0].get_title()
    assert title.startswith(f"Clustering accuracy {dasksub.clustering_accuracy(truth, labels):.2%}")
    title = plot.confusion(labels, truth, match=False).axes[0].get_title()
    assert title.startswith(f"Accuracy {np.mean((labels == truth)[truth >= 0]):.2%}")


def test_names_stay_text():
    names = np.array(["$5-$10", r"$\frac{$", "_a"] * 4)
    for figure in plot.confusion(names, names), plot.label_map(names.reshape(3, 4)):
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(drawn := io.StringIO(), format="svg")
        assert all(f">{name}</text>" in drawn.getvalue() for name in names)


def test_it_draws_into_the_axes_given(model):
    figure, (left, right) = pyplot.subplots(1, 2)
    assert plot.outliers(model, ax=right) is figure
    assert right.patches
    assert not left.patches


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: plot.affinity(model), "needs the data"),
        (lambda model: plot.affinity(model, X[:, :5]), "5 features"),
        (lambda model: plot.outliers(dasksub.LRR()), "not fitted"),
        (lambda model: plot.clusters(dasksub.SRMPClustering(), X), "not fitted"),
        (lambda model: plot.clusters(dasksub.CRC().fit(X, Y + 1), X), "no clusters"),
        (lambda model: plot.clusters(X, X), "need the fitted model"),
        (lambda model: plot.clusters(model, X[:, :5]), "5 features"),
        (lambda model: plot.clusters(model, 0 * X), "all zero"),
        (lambda model: plot.clusters(model, X, n_samples=5001), "over 5000"),
        (lambda model: plot.label_map(model), "--shape"),
        (lambda model: plot.confusion(model, Y[1:]), "400 labels for 399"),
        (lambda model: plot.confusion(np.arange(2000), np.arange(2000)), "too many"),
        (lambda model: plot.decomposition(model, X, rows=[400]), "row 400"),
        (lambda model: plot.decomposition(model, X, image_shape=(5, 5)), "not 5 x 5"),
    ],
)
def test_what_cannot_be_drawn_says_why_and_opens_no_figure(model, draw, message):
    with pytest.raises(InputError, match=message):
        draw(model)
    assert not pyplot.get_fignums()


@pytest.mark.parametrize(
    "words",
    [
        "affinity model.zarr --data X.zarr --n-samples 50",
        "clusters model.zarr --data X.zarr --n-samples 50",
        "spectrum out.zarr",
        "outliers out.zarr",
        "convergence model.zarr",
        "decomposition model.zarr --data X.zarr --n-samples 2",
        "label-map out.zarr --shape 20x20",
        "confusion out.zarr --truth y.zarr",
    ],
)
def test_each_command_writes_a_picture_and_keeps_an_earlier_one(stores, monkeypatch, words):
    monkeypatch.chdir(stores)
    path = stores / f"{words.split()[0]}.png"
    command = ["plot", *words.split(), "--out", str(path)]
    assert CliRunner().invoke(main, command).exit_code == 0
    assert path.read_bytes().startswith(b"\x89PNG")
    assert "--overwrite" in CliRunner().invoke(main, command).stderr


def test_without_matplotlib_it_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    monkeypatch.delitem(sys.modules, "dasksub.plot")
    monkeypatch.delattr(dasksub, "plot")
    failed = CliRunner().invoke(main, ["plot", "outliers", "a.zarr", "--out", "a.png"])
    assert failed.stderr == "Error: plotting needs matplotlib: pip install 'dasksub[plot]'\n"


def test_a_truth_that_lies_another_way_is_matched_by_its_coordinates():
    scene = xarray.DataArray(np.arange(12).reshape(3, 4), {"north": [3, 2, 1]}, ("north", "east"))
    for truth in scene.T, scene.sortby("north"), scene.sortby("north").T:
        assert "100.00%" in plot.confusion(scene, truth, match=False).axes[0].get_title()
    with pytest.raises(InputError, match="differ along 'north'"):
        plot.confusion(scene, scene.assign_coords(north=[4, 3, 2]))


def test_a_store_names_its_classes_and_long_names_stay_apart():
    names = [f"corn, senesced, with green weeds, {when}" for when in ("early", "late")]
    truth = xarray.Dataset({"y": ("sample", [2, 1, 1])}, attrs={"class_names": names})
    shown = ticks(plot.confusion(np.array([2, 1, 1]), truth).axes[0].yaxis)
    assert [name.split()[-1] for name in shown] == ["early", "late"]
