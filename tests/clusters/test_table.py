"""The choice among candidate cuts, and the count, on data that misleads simpler rules."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.cluster.hierarchy import cut_tree, linkage
from sklearn.datasets import load_digits, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score

from dasksub import LRR, SRMPClustering, clustering_accuracy, make_subspaces, score
from dasksub.graph.merging import after_merges, merge_order
from dasksub.graph.metrics import adjusted_rand
from dasksub.graph.neighbors.nearest import nearest_neighbors

BOTH = pytest.mark.parametrize("kind", [LRR, SRMPClustering])
SEEDED = settings(max_examples=25, deadline=None, derandomize=True)


def subspaces(sizes, dim, width, noise=0.05):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    bases = np.linalg.qr(rng.standard_normal((len(sizes), width, dim))).Q / np.sqrt(dim)
    clean = np.matvec(bases[y], rng.standard_normal((len(y), dim)))
    return np.float32(clean + noise / np.sqrt(width) * rng.standard_normal(clean.shape)), y


@BOTH
def test_a_graph_in_more_pieces_than_clusters_is_joined_by_likeness(kind):
    rng, y = np.random.default_rng(0), np.repeat(np.arange(4), 200)
    recordings = np.repeat(0.3 * rng.standard_normal((20, 30)), 40, axis=0)
    X = rng.standard_normal((4, 30))[y] + recordings + 0.03 * rng.standard_normal((800, 30))
    assert clustering_accuracy(y, kind(4).fit_predict(X)) == 1


@BOTH
def test_features_in_mixed_units_are_evened_out(kind):
    X, y = load_wine(return_X_y=True)
    assert clustering_accuracy(y, kind(3).fit_predict(X)) > 0.93


@BOTH
def test_a_clump_of_near_copies_does_not_take_a_cluster(kind):
    rng, y = np.random.default_rng(0), np.repeat([0, 1], 300)
    X = rng.standard_normal((600, 20)) + 2.5 * np.eye(20)[0] * (2 * y[:, None] - 1)
    clump = X[-1] + 0.01 * rng.standard_normal((20, 20))
    assert clustering_accuracy(y, kind(2).fit_predict(np.vstack([X, clump]))[:600]) > 0.95


@BOTH
def test_very_uneven_clusters_are_not_evened_out(kind):
    X, y = subspaces([900, 200, 30], 4, 48)
    assert clustering_accuracy(y, kind(3).fit_predict(X)) > 0.995


def test_small_blobs_are_clusters_and_not_outliers():
    X, y = make_blobs([800, 300, 60, 25], 5, random_state=1)
    model = LRR().fit(X)
    assert (model.n_clusters_, clustering_accuracy(y, model.labels_)) == (4, 1)


@BOTH
def test_two_hundred_subspaces_are_counted(kind):
    assert 195 <= kind().fit(subspaces([20] * 200, 3, 96)[0]).n_clusters_ <= 205


@BOTH
def test_a_cloud_is_one_cluster(kind):
    assert kind().fit(np.random.default_rng(0).standard_normal((600, 16))).n_clusters_ == 1


def test_overlapping_classes_are_not_called_one_clear_cluster():
    rng = np.random.default_rng(0)
    X = 20 + rng.standard_normal((800, 5)) + rng.exponential(3, (800, 1))
    assert LRR().fit(X).n_clusters_ > 1


def test_digits_are_counted_without_a_gap():
    X, y = load_digits(return_X_y=True)
    model = LRR().fit(X)
    assert 8 <= model.n_clusters_ <= 20
    assert adjusted_rand_score(y, model.labels_) > 0.75


@pytest.mark.parametrize(("count", "dim"), [(1, 1), (3, 1), (8, 1), (1, 2)])
def test_a_noisy_line_or_plane_is_one_cluster_and_not_two_halves(count, dim):
    X, _ = subspaces([400 // count] * count, dim, 40, noise=0.02)
    assert LRR().fit(X).n_clusters_ == count


@pytest.mark.parametrize(("width", "seed"), [(4, 2), (10, 1)])
@pytest.mark.parametrize("offset", [0, 1e9])
def test_blobs_are_not_taken_for_the_lines_that_they_share(width, seed, offset):
    X, y = make_blobs(450, width, centers=5, random_state=seed)
    assert clustering_accuracy(y, LRR().fit_predict(X + offset)) > 0.98


def test_one_feature_is_clustered_by_distance():
    X, y = make_blobs(400, centers=[[5], [17], [29], [41], [53]], cluster_std=0.5, random_state=3)
    assert clustering_accuracy(y, LRR(5).fit_predict(X)) == 1


@pytest.mark.parametrize("seed", [3, 9, 12])
def test_one_gaussian_feature_has_one_cluster_and_no_outliers(seed):
    model = LRR().fit(np.random.default_rng(seed).normal(size=(500, 1)))
    assert (model.n_clusters_, model.outliers_.mean() < 0.01) == (1, True)


def test_a_lone_cluster_scores_its_odd_rows_lower():
    X, y = make_subspaces(400, 30, n_clusters=1)
    scores = score(LRR(1).fit(X), X)["score"].values
    assert scores[y < 0].max() < 0.5 < scores[y == 0].min()


@pytest.mark.parametrize(
    "options", [{"contamination": 0.005}, {"affinity_power": 4, "eigenvalue_threshold": 0.08}]
)
def test_recutting_gives_the_clusters_of_a_fit_with_that_count(options):
    X = load_digits().data[:400]
    again = LRR(**options).fit(X).recut(X, 10)
    options = {name: value for name, value in options.items() if name != "eigenvalue_threshold"}
    np.testing.assert_array_equal(again.labels_, LRR(10, **options).fit_predict(X))


@pytest.mark.parametrize(
    "model", [LRR(), SRMPClustering(max_landmarks=1000)], ids=["LRR", "SRMPClustering"]
)
def test_a_cluster_that_the_draw_misses_gets_a_second_look(model, monkeypatch):
    monkeypatch.setattr("dasksub.lowrank.budget._LANDMARK_ROWS", 1000)
    X, y = subspaces([10_000] * 3 + [40], 3, 40)
    assert model.fit(X).n_clusters_ == 4
    assert np.mean(model.labels_[y == 3] == model.cluster_sizes_.argmin()) > 0.9


def test_only_a_chosen_lam_is_solved_on_fewer_axes():
    X, y = make_subspaces(560, 540, n_clusters=3, outliers=0)
    model = LRR(3).fit(X)
    assert 0.99 < model.row_space_share_ < 1
    assert clustering_accuracy(y, model.labels_) == 1
    assert LRR(1, lam=model.lam_).fit(X).row_space_share_ == 1


@SEEDED
@given(st.integers(0, 1000), st.integers(2, 30), st.data())
def test_merging_by_spread_is_wards_method(seed, n, data):
    points, k = (
        np.random.default_rng(seed).standard_normal((n, 3)),
        data.draw(st.integers(1, n - 1)),
    )
    found = after_merges(merge_order(points @ points.T, np.ones(n), by_spread=True), k)
    assert clustering_accuracy(cut_tree(linkage(points, "ward"), k).ravel(), found) == 1


@SEEDED
@given(st.integers(0, 1000), st.integers(2, 6), st.integers(1, 6))
def test_agreement_is_the_adjusted_rand_index(seed, one, other):
    first, second = (np.random.default_rng(seed + k).integers(k, size=40) for k in (one, other))
    assert adjusted_rand(first, second) == pytest.approx(adjusted_rand_score(first, second))


@pytest.mark.parametrize("metric", ["abs_cosine", "euclidean"])
@pytest.mark.parametrize("n", [5, 300, 1400])
def test_meeting_each_pair_once_finds_the_same_neighbours(metric, n):
    points = np.random.default_rng(n).standard_normal((n, 6))
    once, twice = (
        nearest_neighbors(points, others, 4, metric, query_start=0)
        for others in (points, points.copy())
    )
    np.testing.assert_array_equal(once.indices, twice.indices)
