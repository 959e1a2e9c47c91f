import numpy as np
import pytest

import dasksub
from dasksub.base.accuracy import clustering_accuracy
from dasksub.data.synthetic import make_subspaces


def subspaces(n=800, **options):
    return make_subspaces(n, 64, n_clusters=4, subspace_dim=4, dtype=float, **options)


def cluster(X, n_clusters):
    model = dasksub.lrr(X, n_clusters=n_clusters)
    return model.labels_, model.outliers_


@pytest.mark.parametrize("n_clusters", [None, 4])
@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("outliers", [0, 0.005, 0.35])
def test_the_chosen_lam_recovers_clusters_and_outliers(n_clusters, noise, outliers):
    X, y = subspaces(noise=noise, outliers=outliers)
    labels, flagged = cluster(X, n_clusters)
    assert labels.max() == 3
    assert clustering_accuracy(y, labels) > 0.995
    assert flagged[y < 0].all()
    assert flagged[y >= 0].mean() < 0.005


def test_a_small_cluster_is_not_given_up_as_outliers():
    X, y = subspaces(2400, outliers=0.02)
    kept = np.setdiff1d(np.arange(len(y)), np.flatnonzero(y == 0)[25:])
    labels, flagged = cluster(X[kept], None)
    assert clustering_accuracy(y[kept], labels) > 0.998
    assert flagged[y[kept] == 0].mean() < 0.2


def test_lam_has_the_inverse_units_of_the_data():
    X, _ = subspaces(300)
    small, large = (dasksub.lrr(scale * X, n_clusters=4).lam_ for scale in (1e-6, 1e6))
    assert small * 1e-6 == pytest.approx(large * 1e6)


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("outliers", [0, 0.2])
def test_the_chosen_lam_keeps_the_subspaces_and_leaves_the_rest_as_error(noise, outliers):
    X, y = subspaces(noise=noise, outliers=outliers)
    model = dasksub.lrr(X)
    errors = np.linalg.norm(model.decompose(X)["error"], axis=1)
    assert 16 <= model.rank_ <= 16 + 10 * outliers
    assert errors[y >= 0].max() < min(2 * noise + 0.01, errors[y < 0].min(initial=1))


@pytest.mark.parametrize("power", ["auto", 4])
@pytest.mark.parametrize("n_clusters", [None, 1, 2])
@pytest.mark.parametrize(
    "X",
    [np.ones((1, 3)), np.eye(2), np.ones((30, 4)), np.arange(20.0)[:, None], np.eye(40, 3)],
    ids=["one row", "two rows", "copies", "one column", "mostly zero"],
)
def test_degenerate_data_still_gets_a_lam(X, n_clusters, power):
    count = n_clusters and min(n_clusters, len(X))
    assert 0 < dasksub.lrr(X, n_clusters=count, affinity_power=power).lam_ < np.inf


@pytest.mark.parametrize("n_clusters", [None, 38])
def test_faces_are_clustered_among_outliers(real_data, n_clusters):
    data = real_data("yale_caltech_rebuilt")
    y = data["y"]
    labels, flagged = cluster(data["X"].reshape(len(y), -1).astype(float), n_clusters)
    assert clustering_accuracy(y, labels) > (0.97 if n_clusters else 0.9)
    assert np.mean(flagged == (y < 0)) > 0.95


def test_a_clean_split_by_lighting_does_not_hide_the_people(real_data):
    data = real_data("yale_caltech_rebuilt")
    assert clustering_accuracy(data["y"], dasksub.lrr(data["X"] / 255, lam=0.18).labels_) > 0.95
