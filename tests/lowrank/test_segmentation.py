import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_circles

from dasksub import LRR
from dasksub.base.accuracy import clustering_accuracy
from dasksub.data.synthetic import make_subspaces
from dasksub.lowrank.select import segmentation
from dasksub.lowrank.select.segmentation import segment
from dasksub.lowrank.solvers.sample import Sample


def subspaces(n, d, k, dim, noise=0.05):
    X, y = make_subspaces(
        n, d, n_clusters=k, subspace_dim=dim, noise=noise, outliers=0, dtype=float
    )
    order = np.random.default_rng(0).permutation(n)
    return X[order], y[order]


def labeller_for(X, n_clusters=None, power="auto", strength=200):
    sample = Sample.of(X)
    factor = sample.solve(strength / sample.total_norm, 1e-2).factor
    settings = LRR(n_clusters, affinity_power=power)._settings()
    return segment(X, factor.projection, settings, 0).labeller


@pytest.mark.parametrize(
    ("shape", "power"),
    [
        ((600, 60, 5, 4), "auto"),
        ((600, 60, 5, 4), 4),
        ((600, 60, 5, 4, 0), "auto"),
        ((900, 30, 6, 2, 0.01), "auto"),
        ((300, 20, 4, 1, 0), "auto"),
        ((1500, 20, 8, 4), "auto"),
        ((1800, 90, 60, 3), "auto"),
    ],
    ids=["noisy", "paper", "noise-free", "planes", "lines", "dependent", "many"],
)
def test_subspaces_are_counted_and_extend_to_unseen_rows(shape, power):
    X, y = subspaces(2 * shape[0], *shape[1:])
    labeller = labeller_for(X[::2], power=power)
    assert labeller.n_clusters == shape[2]
    assert not len(labeller.landmarks)
    assert clustering_accuracy(y, labeller.assign(X)) > 0.995


def test_one_subspace_is_one_cluster():
    X, _ = subspaces(600, 30, 1, 4)
    labeller = labeller_for(X, strength=50)
    assert labeller.n_clusters == 1
    assert not labeller.assign(X).any()


def test_heavy_noise_does_not_enter_the_subspaces():
    X, y = subspaces(2000, 64, 6, 6, noise=0.6)
    assert clustering_accuracy(y, labeller_for(X[:1000], 6, strength=50).assign(X)) > 0.99


def test_clusters_that_are_not_subspaces_are_labelled_by_a_vote():
    X, y = make_circles(800, noise=0.03, factor=0.4, random_state=0)
    labeller = labeller_for(X[:400], 2)
    assert len(labeller.landmarks) == 400
    assert clustering_accuracy(y, labeller.assign(X)) == 1


def test_a_clean_cut_needs_only_the_first_landmarks(monkeypatch):
    monkeypatch.setattr(segmentation, "FIRST_LANDMARKS", 150)
    assert " 150 landmarks" in labeller_for(subspaces(700, 40, 3, 4)[0], 3).affinity
    assert "700 landmarks" in labeller_for(subspaces(700, 40, 1, 12)[0], 3).affinity


def test_copies_of_a_row_do_not_become_a_cluster():
    X, y = subspaces(300, 40, 3, 4)
    labeller = labeller_for(np.vstack([X, np.repeat(X[:4], 30, axis=0)]))
    assert labeller.n_clusters == 3
    assert clustering_accuracy(y, labeller.assign(X)) == 1


@pytest.mark.parametrize("kind", ["subspaces", "blobs"])
@pytest.mark.parametrize("scale", [1e-20, 1e20])
def test_labels_ignore_units_and_precision(kind, scale):
    X = subspaces(200, 30, 3, 3)[0] if kind == "subspaces" else make_blobs(90, random_state=1)[0]
    labels = labeller_for(scale * X, 3).assign((scale * X).astype(np.float32))
    assert labels.dtype == np.int32
    np.testing.assert_array_equal(labels, labeller_for(X, 3).assign(X))


@pytest.mark.parametrize("power", ["auto", 2])
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_every_row_can_be_its_own_cluster(n, power):
    X = np.random.default_rng(0).standard_normal((n, 4))
    assert sorted(labeller_for(X, n, power).assign(X)) == list(range(n))
    assert 1 <= labeller_for(X, None, power).n_clusters <= n


def test_there_are_no_more_clusters_than_different_rows():
    assert labeller_for(np.repeat(np.eye(2), 20, axis=0), 5).n_clusters == 2


def test_a_lam_that_makes_everything_error_gives_one_cluster():
    assert labeller_for(subspaces(60, 10, 2, 2)[0], 2, strength=1e-3).n_clusters == 1
