"""What both clusterers give beside their labels, and what a user does next."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score

import dasksub
from dasksub import LRR, InputError, SRMPClustering, UnclearClustersWarning, clustering_accuracy
from dasksub.clusters.geometries import AFFINITIES
from tests.formats.answers import queries_for
from tests.formats.record import CODES, IMAGES
from tests.formats.test_released import unpacked
from tests.stores import write

ROWS, CLASSES = dasksub.make_subspaces(600, 24, n_clusters=3, subspace_dim=3, outliers=0)
X, Y, NEW = ROWS[::2], CLASSES[::2], ROWS[1::2]
WITH_ZEROS = X * (np.arange(len(X)) % 37 > 0)[:, None]
NOISE = np.random.default_rng(0).standard_normal((200, 24)).astype(np.float32) / 24**0.5
VERDICT = ("cluster_sizes", "stability", "verdict")


@pytest.fixture(scope="module", params=[LRR, SRMPClustering])
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def clear(kind):
    return kind().fit(X)


@pytest.fixture(scope="module")
def unclear(kind):
    return kind(4).fit(NOISE)


@pytest.fixture
def no_solving(monkeypatch):
    """Once it is called, LRR's solver and the coding of SRMP's landmarks fail."""

    def forbid():
        monkeypatch.setattr("dasksub.lowrank.solvers.on_blocks.solve", None)
        monkeypatch.setattr("dasksub.pursuit.clustering.code_on_others", None)

    return forbid


def with_origin(kind):
    """One in which zero rows have no cluster. Standardizing would move them off zero."""
    return LRR(3) if kind is LRR else SRMPClustering(3, standardize=False)


def assert_census(model, rows):
    labels = np.asarray(model.labels_)
    members = [np.flatnonzero(labels == cluster) for cluster in range(model.n_clusters_)]
    assert_array_equal(model.cluster_sizes_, [len(each) for each in members])
    assert_allclose(model.cluster_means_, [rows[each].mean(axis=0) for each in members], atol=1e-5)
    assert len(model.stability_) == model.n_clusters_
    for exemplars, each in zip(np.asarray(model.exemplars_), members, strict=True):
        assert len(set(exemplars) & set(each)) == min(5, len(each))
        assert set(exemplars) <= {*each, -1}


def test_the_census_is_that_of_the_labels_whatever_the_chunks(kind, anywhere, tmp_path, request):
    whole = with_origin(kind).fit(WITH_ZEROS)
    assert whole.cluster_sizes_.sum() == WITH_ZEROS.any(axis=1).sum() < len(X)
    assert_census(whole, WITH_ZEROS)
    request.getfixturevalue("small_blocks")
    store = write(tmp_path / "x", WITH_ZEROS, chunks=(41, 24))
    chunked = with_origin(kind).fit(store, client=anywhere, out=tmp_path / "out")
    assert chunked.labels_.numblocks[0] > 1
    assert_census(chunked, WITH_ZEROS)
    assert sorted(chunked.exemplars_.tolist()) == sorted(whole.exemplars_.tolist())


def test_the_means_of_several_views_lie_side_by_side():
    views = [X[:, :14], 10 * X[:, 14:]]
    assert_census(SRMPClustering(3).fit(views), np.hstack(views))


def test_a_resumed_output_counts_the_blocks_that_it_had(kind, small_blocks, tmp_path, monkeypatch):
    store, out = write(tmp_path / "x", WITH_ZEROS, chunks=(41, 24)), tmp_path / "out"
    with monkeypatch.context() as broken:
        broken.setattr("dasksub.data.staging.move_in", None)
        with pytest.raises(TypeError):
            with_origin(kind).fit(store, out=out)
    (staged,) = tmp_path.glob("out.partial-*")
    (staged / "label/c/1").unlink()
    kept = (staged / "label/c/0").stat()
    model = with_origin(kind).fit(store, out=out)
    assert (out / "label/c/0").stat().st_mtime_ns == kept.st_mtime_ns
    assert_census(model, WITH_ZEROS)
    assert_array_equal(model.exemplars_, with_origin(kind).fit(store).exemplars_)
    assert xr.open_zarr(out).attrs["cluster_sizes"] == model.cluster_sizes_.tolist()


@pytest.mark.parametrize("n_clusters", [3, None])
def test_clean_subspaces_are_stable_and_give_no_warning(kind, n_clusters, tmp_path):
    with warnings.catch_warnings(action="error", category=UnclearClustersWarning):
        model = kind(n_clusters).fit(X, out=tmp_path / "out")
    assert (model.n_clusters_, model.summary()["verdict"]) == (3, "clear")
    assert 0.95 < model.stability_.min() <= model.stability_.max() <= 1
    assert xr.open_zarr(tmp_path / "out").attrs["verdict"] == "clear"


def test_noise_is_unstable_and_says_so_everywhere(kind, tmp_path):
    with pytest.warns(UnclearClustersWarning, match="4 clusters.*recut") as caught:
        model = kind(4).fit(NOISE, out=tmp_path / "out")
    assert [each.filename for each in caught] == [__file__]
    assert 0 <= model.stability_.min() <= model.stability_.mean() < 0.6
    expected = [model.cluster_sizes_.tolist(), model.stability_.round(3).tolist(), "unclear"]
    for facts in model.summary(), xr.open_zarr(tmp_path / "out").attrs:
        assert [facts[name] for name in VERDICT] == expected


def test_the_candidates_come_best_first_and_are_saved_with_the_verdict(unclear, tmp_path):
    table = unclear.candidates_
    assert isinstance(table, pd.DataFrame)
    assert table["affinity"].nunique() > 3
    assert table["score"].round(4).is_monotonic_decreasing
    assert table["graph"][0] in unclear.affinity_
    unclear.save(tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.candidates_, table)
    assert loaded.summary() == unclear.summary()
    assert_census(loaded, NOISE)


@pytest.mark.parametrize("loaded", [False, True])
def test_recut_neither_solves_again_nor_changes_the_model(clear, loaded, no_solving, tmp_path):
    clear.save(tmp_path / "model")
    model = dasksub.load(tmp_path / "model") if loaded else clear
    before = model.summary(), model.get_params(), model.predict(NEW).tolist()
    no_solving()
    five = model.recut(X, 5, out=tmp_path / "out")
    assert (type(five), five.n_clusters, five.n_clusters_) == (type(model), 5, 5)
    assert_census(five, X)
    stored = xr.open_zarr(tmp_path / "out")
    assert_array_equal(stored["label"], five.predict(X))
    assert [stored.attrs[name] for name in VERDICT] == [five.summary()[name] for name in VERDICT]
    assert stored.attrs["n_clusters"] == 5
    assert (model.summary(), model.get_params(), model.predict(NEW).tolist()) == before
    assert_census(model, X)
    assert clustering_accuracy(Y, five.recut(X, None).labels_) > 0.99


@pytest.mark.parametrize(
    "options",
    [{"affine": True}, {"subspace_dim": 3}, {"dictionary": NEW[::3]}, {"contamination": 0.1}],
    ids=lambda options: next(iter(options)),
)
def test_recut_keeps_the_solution_and_the_outliers_of_any_lrr(options, no_solving):
    rows = X[::2] + 5 * ("affine" in options)
    two = LRR(2, **options).fit(rows)
    no_solving()
    three = two.recut(rows, 3)
    assert clustering_accuracy(Y[::2], three.labels_) > 0.97
    assert_census(three, rows)
    assert (two.n_clusters_, three.lam_, three.objective_) == (2, two.lam_, two.objective_)
    assert_array_equal(three.outlier_scores_, two.outlier_scores_)
    assert_array_equal(three.outliers_, two.outliers_)


@pytest.mark.parametrize(
    "name", ["lrr", "lrr_paper", "lrr_flats", "lrr_l1", "srmp_clustering", "views_clustering"]
)
def test_a_released_model_can_be_cut_again(name, no_solving, tmp_path):
    old = dasksub.load(unpacked("answers_1", tmp_path) / "models" / name)
    data = queries_for(name, IMAGES[::2])
    no_solving()
    old.recut(data, 2).save(tmp_path / "two")
    two = dasksub.load(tmp_path / "two")
    assert (two.n_clusters_, old.n_clusters_, "verdict" in old.summary()) == (2, 3, False)
    assert_array_equal(two.cluster_sizes_, np.bincount(two.predict(data)))
    assert clustering_accuracy(CODES[::2], two.recut(data, 3).labels_) > 0.9
    if isinstance(old, LRR):
        assert_allclose(two.outlier_scores_, old.outlier_scores_, 1e-3, 1e-4)


def test_what_cannot_be_cut_again_says_why(clear):
    for data, count, message in (X, 0, "n_clusters"), (X, 301, "300"), (X[:, :5], 2, "5 features"):
        with pytest.raises(InputError, match=message):
            clear.recut(data, count)
    with pytest.raises(NotFittedError):
        type(clear)().recut(X, 2)


@pytest.mark.parametrize("name", AFFINITIES)
def test_a_named_affinity_is_the_only_one_tried(name):
    model = LRR(3, affinity=name).fit(X)
    assert set(model.candidates_["affinity"]) == {name}
    assert clustering_accuracy(Y, model.labels_) > 0.9
    assert_array_equal(model.predict(X), model.labels_)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"affinity": "cosine"}, "affinity.*angle.*cosine"),
        ({"affinity": "angle", "affinity_power": 2}, "affinity_power.*'angle'"),
        ({"affinity": "angle", "subspace_dim": 3}, "subspace_dim.*affinity"),
        ({"contamination": 0.1, "outlier_threshold": 1}, "contamination.*outlier_threshold"),
    ],
)
def test_a_bad_affinity_or_a_clash_is_named(options, message):
    with pytest.raises(InputError, match=message):
        LRR(3, **options).fit(X)


@pytest.mark.parametrize("seen", [True, False], ids=["training rows", "new rows"])
@pytest.mark.parametrize("shape", ["subspaces", "blobs"])
def test_typical_rows_score_above_those_between_clusters_and_above_noise(kind, shape, seen):
    rows = ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True)
    if shape == "blobs":
        rows = np.eye(24)[CLASSES] + np.random.default_rng(1).standard_normal(ROWS.shape) / 12
    between = (rows[:20] + rows[-20:]) / 2
    parts = [rows, between, NOISE[:20]]
    training, new = (np.vstack([part[start::2] for part in parts]) for start in (0, 1))
    scores = dasksub.score(kind(3).fit(training), training if seen else new)["score"].values
    typical, *others = np.split(scores, [300, 310])
    for doubtful in others:
        assert roc_auc_score([1] * 300 + [0] * 10, [*typical, *doubtful]) > 0.85


@pytest.mark.parametrize(
    ("options", "unit"),
    [({"contamination": 0.1}, "no units"), ({"lam": 0.5}, "length of the error")],
)
def test_an_output_says_what_its_outlier_scores_measure(options, unit, tmp_path):
    LRR(3, **options).fit(X, out=tmp_path / "out")
    assert xr.open_zarr(tmp_path / "out").attrs.get("outlier_unit") == unit
