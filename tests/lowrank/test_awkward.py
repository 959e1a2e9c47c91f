"""The defaults on plain subspaces that are hard on a neighbour graph or on the l2,1 norm."""

import numpy as np
import pytest

import dasksub
from dasksub import clustering_accuracy, make_subspaces


def subspaces(n, d, k, dim, **options):
    return make_subspaces(n, d, n_clusters=k, subspace_dim=dim, dtype=float, **options)


def test_copies_that_differ_by_rounding_change_nothing():
    X, y = subspaces(420, 50, 4, 4, outliers=0.05)
    model = dasksub.lrr(np.vstack([X, X.astype(np.float32)]))
    assert model.n_clusters_ == 4
    np.testing.assert_array_equal(model.outliers_, np.tile(y < 0, 2))


@pytest.mark.parametrize("length", [20, 1000])
def test_outliers_so_long_that_they_represent_themselves_are_flagged(length, tmp_path):
    X, y = subspaces(420, 100, 4, 4, outliers=0.05)
    X[y < 0] *= length
    dasksub.lrr(X).save(tmp_path / "model")
    model = dasksub.load(tmp_path / "model")
    np.testing.assert_array_equal(model.outliers_, y < 0)
    np.testing.assert_allclose(model.outlier_scores(X), model.outlier_scores_)
    assert clustering_accuracy(y, model.labels_) == 1


def test_a_given_lam_scores_by_the_papers_errors_alone():
    X, y = subspaces(420, 100, 4, 4, outliers=0.05)
    X[y < 0] *= 1000
    model = dasksub.lrr(X, lam=0.2)
    errors = np.linalg.norm(model.decompose(X)["error"], axis=1)
    np.testing.assert_allclose(model.outlier_scores_, errors, atol=1e-7 * 1000)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("k", "dim"), [(3, 1), (1, 2), (5, 2)])
def test_lines_and_planes_without_noise_stay_whole(k, dim, seed):
    X, y = subspaces(300 * k, 30, k, dim, noise=0, outliers=0, random_state=seed)
    model = dasksub.lrr(X)
    assert (model.n_clusters_, clustering_accuracy(y, model.labels_)) == (k, 1)


def test_long_rows_that_a_small_lam_shrinks_are_no_outliers():
    X, _ = subspaces(3000, 40, 15, 1, noise=0.01, outliers=0)
    model = dasksub.lrr(X, lam=0.0106, n_clusters=15)
    assert np.quantile(model.outlier_scores_, 0.95) > 10 * np.median(model.outlier_scores_)
    assert model.outliers_.mean() < 0.005


def test_small_planes_beside_large_ones_are_not_left_as_error():
    X, y = subspaces(6000, 106, 8, 2, noise=1e-4, outliers=0)
    kept = np.arange(len(y)) % 750 < np.array([750, 740, 200, 240, 260, 280, 560, 120])[y]
    model = dasksub.lrr(X[kept])
    assert (model.n_clusters_, model.outliers_.sum()) == (8, 0)
