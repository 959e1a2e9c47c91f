import pickle

import numpy as np
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import f1_score, roc_auc_score

from dasksub.outliers.screening import screen
from tests.outliers.samples import shuffled, subspaces


def flagged(X):
    return ~screen(X, 0).inliers


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("n_outliers", [0, 3, 80, 650])
def test_few_or_many_scattered_outliers_are_found(noise, n_outliers):
    X, y = subspaces([200] * 4, noise=noise, n_outliers=n_outliers)
    np.testing.assert_array_equal(flagged(X), y < 0)


@pytest.mark.parametrize(
    ("k", "dim", "d"), [(1, 1, 10), (15, 1, 40), (3, 2, 30), (10, 5, 20), (100, 3, 48), (1, 3, 3)]
)
def test_clean_data_is_left_alone(k, dim, d):
    assert flagged(subspaces([3000 // k] * k, dim, d)[0]).mean() < 0.001


@pytest.mark.parametrize(
    "options",
    [
        {"sizes": [900, 900, 25, 15, 10]},
        {"sizes": [500] * 4, "dims": [1, 2, 5, 25], "d": 96},
        {"sizes": [900, 900, 100], "dims": [4, 4, 25], "d": 96},
        {"sizes": [600, 150, 150], "noise": [0, 0.05, 0.3]},
        {"sizes": [1200, 120, 120], "noise": [0.05, 0.3, 0.3], "d": 128},
        {"sizes": [20] * 3, "d": 700},
    ],
    ids=[
        "small",
        "many dimensions",
        "small and many dimensions",
        "noisier",
        "much noisier",
        "wide",
    ],
)
def test_no_cluster_is_taken_for_outliers(options):
    X, y = subspaces(**options, n_outliers=sum(options["sizes"]) // 15)
    mask = flagged(X)
    assert mask[y < 0].all()
    assert max(mask[y == label].mean() for label in range(y.max() + 1)) < 0.005


def blobs(sizes, d, seed, n_outliers=0):
    X, y = make_blobs(sizes, d, random_state=seed)
    scattered = np.random.default_rng(seed).uniform(-15, 15, (n_outliers, d))
    return shuffled(np.vstack([X, scattered]), np.append(y, np.full(n_outliers, -1)))


@pytest.mark.parametrize(
    ("d", "size", "spread", "is_outlying"),
    [(30, 40, 1, 0), (4, 300, 1, 0), (4, 40, 1, 0), (4, 40, 0.05, 1), (4, 40, [1, 1, 1, 0], 1)],
)
def test_a_clump_is_flagged_only_if_unlike_the_other_cluster(d, size, spread, is_outlying):
    y = np.repeat([0, 1], [1000, size])
    X = np.random.default_rng(0).standard_normal((len(y), d))
    X[y == 1] = X[y == 1] * spread + 12
    X, y = shuffled(X, y)
    assert np.mean(flagged(X) == (y * is_outlying)) > 0.995


@pytest.mark.parametrize("d", [2, 3, 5, 10, 20])
@pytest.mark.parametrize("n_outliers", [0, 50])
def test_small_blobs_are_clusters(d, n_outliers):
    for seed in range(3):
        X, y = blobs([800, 300, 60, 25, 15], d, seed, n_outliers)
        mask = flagged(X)
        assert max(mask[y == label].mean() for label in range(5)) < 0.1
        assert mask[y < 0].sum() >= 0.85 * n_outliers * (d >= 5)


@pytest.mark.parametrize("d", [3, 10])
def test_a_second_look_finds_a_rare_blob(d):
    X, y = blobs([20_000, 12_000, 8000, 40], d, 3, n_outliers=200)
    detector, _, _, rescued = screen(X[:2000], 0, lambda eligible, size: X[eligible(X)][:size])
    mask = detector.scores(X) > 1
    assert not mask[y == 3].any()
    assert mask[y < 0].mean() > 0.5
    assert np.isin(X[y == 3, 0], rescued[:, 0]).sum() >= 35


def test_sparse_counts_are_not_flagged_for_rare_words():
    rng = np.random.default_rng(0)
    frequencies = np.arange(1, 401) ** -1.3
    X = rng.multinomial(rng.integers(5, 15, 400), frequencies / frequencies.sum())
    X[:4] = rng.poisson(0.3, (4, 400))
    mask = flagged(X)
    assert mask[:4].all()
    assert mask[4:].mean() < 0.06


def test_rows_with_a_fill_value_in_one_feature_are_no_cluster():
    X, _ = subspaces([300] * 3)
    X[:30, 7] = -9999
    np.testing.assert_array_equal(flagged(X), np.arange(900) < 30)


@pytest.mark.parametrize("seed", range(4))
def test_tiny_clusters_give_no_shelter_to_outliers(seed):
    X, y = subspaces([600, 600, 12, 15], [3, 3, 5, 4], d=96, n_outliers=200, seed=seed)
    np.testing.assert_array_equal(flagged(X), y < 0)


def test_slightly_damaged_members_of_every_cluster_are_outliers():
    X, _ = subspaces([300] * 3, noise=0.01)
    X[::10] += 0.03 * np.random.default_rng(1).standard_normal((90, 48))
    np.testing.assert_array_equal(flagged(X), np.arange(900) % 10 == 0)


def test_rows_far_out_within_a_subspace_are_outliers():
    X, _ = subspaces([400] * 3, noise=0)
    X[:12] *= 8 / np.linalg.norm(X[:12], axis=1, keepdims=True)
    np.testing.assert_array_equal(flagged(X), np.arange(1200) < 12)


@pytest.mark.parametrize("length", [20, 1e3, 1e30])
def test_very_long_outliers_hide_no_others(length):
    X, y = subspaces([100] * 4, n_outliers=30)
    X[np.flatnonzero(y < 0)[:15]] *= length
    np.testing.assert_array_equal(flagged(X), y < 0)


@pytest.mark.parametrize("scale", [1e-100, 1, 1e100])
def test_no_features_unit_or_offset_matters(scale):
    X, _ = subspaces([200, 200, 15], n_outliers=30)
    rng = np.random.default_rng(1)
    moved = (X + rng.uniform(-1e3, 1e3, 48)) * 10 ** rng.uniform(-3, 3, 48) * scale
    expected = screen(X, 0).detector.scores(X)
    np.testing.assert_allclose(screen(moved, 0).detector.scores(moved), expected, rtol=1e-3)


def test_copies_and_constant_columns_change_nothing():
    X, y = subspaces([100] * 3, n_outliers=30)
    copies = np.vstack([X, X.astype(np.float32), np.repeat(X[:1], 1000, axis=0)])
    mask = flagged(np.column_stack([copies, np.full(len(copies), 100)]))
    np.testing.assert_array_equal(mask, np.r_[y, y, [y[0]] * 1000] < 0)


@pytest.mark.parametrize(
    "X",
    [
        np.ones((1, 1)),
        np.eye(2),
        np.ones((30, 4), "u1"),
        np.arange(20)[:, None],
        np.eye(9, 600) > 0,
    ],
    ids=["one value", "two rows", "copies", "one column", "sparse and wide"],
)
def test_degenerate_data_has_finite_scores_and_no_outliers(X):
    screening = screen(X, 0, lambda eligible, size: X[eligible(X)][:size])
    assert np.isfinite(screening.detector.scores(X)).all()
    assert screening.inliers.all()
    assert screening.rescued.shape == (0, X.shape[1])


@pytest.mark.parametrize(("n_outliers", "n_sampled"), [(0, 2000), (2000, 2000), (400, 9000)])
def test_a_second_look_finds_a_rare_cluster(n_outliers, n_sampled):
    X, y = subspaces([13_000] * 3 + [40], d=32, n_outliers=n_outliers)
    looks = []

    def second_look(eligible, size):
        looks.append(X[pickle.loads(pickle.dumps(eligible))(X)][:size])
        return looks[-1]

    detector, _, rescued = screen(X[:n_sampled], 0, second_look)
    mask = detector.scores(X) > 1
    assert len(looks) == 1
    assert not mask[y == 3].any()
    assert np.mean(mask == (y < 0)) > 0.999
    assert len(rescued) >= 35
    assert np.isin(rescued[:, 0], X[y == 3, 0]).all()


def test_clutter_is_told_from_faces(real_data):
    data = real_data("yale_caltech_rebuilt")
    X, y = shuffled(data["X"], data["y"])
    screening = screen(X, 0)
    assert roc_auc_score(y < 0, screening.detector.scores(X)) > 0.995
    assert np.mean(screening.inliers == (y >= 0)) > 0.975


def test_anomalies_in_tables_are_ranked_and_flagged(real_data):
    data, aucs, f1s = real_data("odds"), [], []
    for name in {key.partition("/")[0] for key in data}:
        X, y = (part[:8000] for part in shuffled(data[f"{name}/X"], data[f"{name}/y"]))
        screening = screen(X, 0)
        aucs.append(roc_auc_score(y, screening.detector.scores(X)))
        f1s.append(f1_score(y, ~screening.inliers))
    assert np.mean(aucs) > 0.87
    assert np.mean(f1s) > 0.47


def test_a_distinct_crop_is_no_outlier(real_data):
    X, y = shuffled(real_data("salinas_a")["X"], real_data("salinas_a")["y"])
    mask, y = flagged(X[y >= 0]), y[y >= 0]
    assert max(mask[y == label].mean() for label in np.unique(y)) < 0.1


def test_handwriting_is_flagged_sparingly(real_data):
    data = real_data("usps")
    assert flagged(shuffled(data["X"], data["y"])[0][:3000]).mean() < 0.02
