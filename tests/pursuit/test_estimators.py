import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.datasets import load_wine, make_blobs
from sklearn.utils.estimator_checks import check_estimator

import dasksub
from dasksub import InputError, SRMPClassifier, SRMPClustering, clustering_accuracy
from tests.pursuit.signals import subspace_views
from tests.stores import write


def rows(views, which):
    return [view[which] for view in views]


def corrupted(views, share, seed=0):
    rng = np.random.default_rng(seed)
    return [np.where(rng.random(v.shape) < share, rng.normal(0, 3, v.shape), v) for v in views]


@pytest.mark.parametrize("estimator", [SRMPClassifier(), SRMPClustering()], ids=repr)
def test_scikit_learn_protocol(estimator):
    check_estimator(estimator, on_skip=None)


def test_only_a_robust_loss_classifies_corrupted_queries():
    views, y = subspace_views(widths=(60, 80))
    queries = corrupted(rows(views, np.s_[1::2]), 0.3)
    accuracy = {
        loss: SRMPClassifier(loss=loss).fit(rows(views, np.s_[::2]), y[::2]).score(queries, y[1::2])
        for loss in ("welsch", "squared")
    }
    assert accuracy["welsch"] > 0.98 > 0.8 > accuracy["squared"]


def test_class_scores_are_the_weighted_squares_that_a_class_explains():
    views, y = subspace_views(60)
    queries = corrupted(rows(views, np.s_[::7]), 0.1)
    model = SRMPClassifier(6, ridge=0.1, standardize=False).fit(views, y)
    codes = dasksub.srmp(views, queries, n_nonzero=6, ridge=0.1, max_iter=3, weights=True)
    support, expected = codes.support.values, np.zeros((len(queries[0]), 4))
    for at, (atoms, view) in enumerate(zip(views, queries, strict=True)):
        weights = codes[f"weights{at}"].values
        for label in range(4):
            coef = codes.coef.values[:, at] * (y[support] == label)
            left = view - np.einsum("nk,nkd->nd", coef, atoms[support])
            expected[:, label] += 1 - (weights * left**2).sum(1) / (weights * view**2).sum(1)
    np.testing.assert_allclose(model.class_scores(queries), expected / 2, atol=1e-4)


@pytest.mark.parametrize("n_neighbors", [None, 15])
def test_the_classifier_standardises_features_in_different_units(n_neighbors):
    X, y = load_wine(return_X_y=True)
    model = SRMPClassifier(n_neighbors=n_neighbors).fit(X[::2], y[::2])
    assert model.standardize_
    assert model.score(X[1::2], y[1::2]) > 0.93


@pytest.mark.parametrize("estimator", [SRMPClassifier, SRMPClustering])
def test_saved_models_score_stores_as_they_predict(estimator, tmp_path, anywhere, small_blocks):
    views, y = subspace_views()
    stores = [write(tmp_path / f"v{at}", v, chunks=(50 + at, 9)) for at, v in enumerate(views)]
    names = np.array(["a", "b", "c", "d"])[y]
    model = estimator().fit(stores, names, client=anywhere)
    model.save(tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    scored = dasksub.score(loaded, stores, out=tmp_path / "scores", client=anywhere)
    expected = estimator().fit(views, names).predict(views)
    assert clustering_accuracy(y, expected) == 1
    np.testing.assert_array_equal(scored.label, expected)
    np.testing.assert_array_equal(loaded.predict(views), expected)


def test_views_and_columns_are_checked_by_name():
    (a, b), y = subspace_views(widths=(30, 31))
    data = xr.Dataset({"a": (("doc", "f"), a), "b": (("doc", "g"), b), "y": ("doc", y)})
    model = SRMPClassifier().fit(data)
    assert model.score(data[["y", "b", "a"]]) == 1
    with pytest.raises(InputError, match="view 0 of X has 31 features"):
        model.predict([b, a])
    table = pd.DataFrame(b).add_prefix("c")
    with pytest.raises(InputError, match="column 0 of view 1 is 'c30', but was 'c0'"):
        SRMPClassifier().fit([a, table], y).predict([a, table.iloc[:, ::-1]])


@pytest.mark.parametrize("loss", ["welsch", "huber", "cauchy", "squared"])
def test_clustering_estimates_k_whatever_the_units(loss):
    views, y = subspace_views()
    model = SRMPClustering(loss=loss).fit(views)
    assert (model.n_clusters_, clustering_accuracy(y, model.labels_)) == (4, 1)
    scaled = SRMPClustering(loss=loss).fit([views[0] * 1e-20, views[1] * 1e20])
    np.testing.assert_array_equal(scaled.labels_, model.labels_)


def test_clustering_withstands_gross_errors():
    views, y = subspace_views(400, widths=(40, 50, 60))
    assert clustering_accuracy(y, SRMPClustering(4).fit_predict(corrupted(views, 0.1))) > 0.98


def test_clumps_in_a_row_are_told_apart():
    X, y = make_blobs(300, centers=[[0, 0], [7, 7], [14, 14]], random_state=0)
    assert clustering_accuracy(y, SRMPClustering(3).fit_predict(X)) > 0.99


def test_landmarks_keep_the_cut_and_new_samples_join_them():
    views, y = subspace_views(600, noise=0.6)
    model = SRMPClustering(4).fit(rows(views, np.s_[::2]))
    np.testing.assert_array_equal(np.bincount(model.labels_), np.bincount(model.graph_labels_))
    np.testing.assert_array_equal(model.predict(rows(views, np.s_[::2])), model.labels_)
    assert clustering_accuracy(y, model.predict(views)) > 0.9


def test_repeated_and_blank_rows_do_not_form_clusters():
    views, y = subspace_views(noise=0)
    padded = [np.vstack([view, np.tile(view[:2], (40, 1)), 0 * view[:30]]) for view in views]
    model = SRMPClustering(standardize=False).fit(padded)
    assert (model.n_clusters_, model.n_landmarks_) == (4, 240)
    assert clustering_accuracy(np.r_[y, [0] * 80], model.labels_[:-30]) == 1
    assert (model.labels_[-30:] == -1).all()


def test_landmarks_are_drawn_from_a_whole_sorted_store(tmp_path, anywhere, request):
    views, y = subspace_views(3000)
    expected = SRMPClustering(max_landmarks=300).fit(views)
    assert (expected.n_landmarks_, clustering_accuracy(y, expected.labels_)) == (300, 1)
    request.getfixturevalue("small_blocks")
    stores = [write(tmp_path / f"v{at}", v, chunks=(400, 99)) for at, v in enumerate(views)]
    model = SRMPClustering(max_landmarks=300).fit(stores, client=anywhere, out=tmp_path / "out")
    np.testing.assert_array_equal(model.labels_, expected.labels_)
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out").label, expected.labels_)


def test_no_square_matrix_is_formed():
    views, y = subspace_views(8000)
    SRMPClustering(4).fit(rows(views, np.s_[::40]))
    tracemalloc.start()
    try:
        labels = SRMPClustering(4).fit_predict(views)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * 8000**2 / 4
    assert clustering_accuracy(y, labels) > 0.999


def test_bad_input_is_named():
    views, y = subspace_views(24)
    for estimator, X, message in [
        (SRMPClassifier(25), views, "n_nonzero=25 is more than the 24 training"),
        (SRMPClassifier(9, n_neighbors=5), views, "more than n_neighbors=5"),
        (SRMPClassifier(), [views[0], views[1] * np.nan], "view 1 has NaN"),
        (SRMPClustering(25), views, "n_clusters=25 is more than the 24"),
        (SRMPClustering(n_nonzero=24), views, "n_nonzero=24 is more than the 23 others"),
        (SRMPClustering(2), np.ones((24, 3)), "more than the 1 different"),
        (SRMPClustering(), np.zeros((24, 3)), "zero in every view"),
        (SRMPClustering(), [views[0], views[1][:5]], "view 0 has 24, view 1 has 5"),
        (SRMPClustering(standardize="yes"), views, "standardize must be"),
    ]:
        with pytest.raises(InputError, match=message):
            estimator.fit(X, y)


@pytest.mark.parametrize(
    ("name", "target"), [("mv_handwritten", 0.975), ("mv_msrcv1", 0.8), ("mv_bbcsport", 0.965)]
)
def test_clustering_real_views(real_data, name, target):
    data = real_data(name)
    views = [data[f"view{at}"] for at in range(len(data)) if f"view{at}" in data]
    labels = SRMPClustering(data["y"].max() + 1).fit_predict(views)
    assert clustering_accuracy(data["y"], labels) >= target


def test_faces_under_changing_light_are_coded_on_all_others(real_data):
    data = real_data("yaleb10_lrr")
    model = SRMPClustering(10).fit(data["X"])
    assert model.n_neighbors_ is None
    assert clustering_accuracy(data["y"], model.labels_) > 0.9


def test_corrupted_faces(real_data):
    data, rng = real_data("yaleb_32x32"), np.random.default_rng(1)
    X, y = data["X"], data["y"]
    noise = rng.integers(256, size=X[1::6].shape)
    queries = np.where(rng.random(noise.shape) < 0.3, noise, X[1::6])
    assert SRMPClassifier().fit(X[::2], y[::2]).score(queries, y[1::6]) >= 0.96
