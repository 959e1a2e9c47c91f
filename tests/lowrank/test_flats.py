import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from dasksub.base.accuracy import clustering_accuracy
from dasksub.engine.kernels import Block
from dasksub.linalg.dense import row_norms
from dasksub.lowrank.flats.densities import TAIL, Flats
from dasksub.lowrank.flats.merit import Judge
from dasksub.lowrank.flats.mixture import STRAY, Cloud, refine
from dasksub.lowrank.flats.moves import Climber
from dasksub.lowrank.flats.search import search_flats
from dasksub.lowrank.lift import Lift, spread_block
from dasksub.lowrank.select.outliers import outlier_threshold
from dasksub.lowrank.solvers.sample import Sample


def make_flats(sizes, width, dim, affine, noise=0.02, outliers=0, seed=0):
    rng = np.random.default_rng(seed)
    parts = []
    for size, level in zip(sizes, np.broadcast_to(noise, len(sizes)), strict=True):
        axes = np.linalg.qr(rng.standard_normal((width, dim))).Q.T / np.sqrt(dim)
        off = level * rng.standard_normal((size, width)) + affine * rng.standard_normal(width)
        parts.append(rng.standard_normal((size, dim)) @ axes + off / np.sqrt(width))
    parts.append(rng.standard_normal((outliers, width)) * np.sqrt((1 + affine) / width))
    return np.vstack(parts), np.repeat([*range(len(sizes)), -1], [*sizes, outliers])


def search(X, n_clusters, dim, affine, lam=None, power="auto"):
    rows = Lift.of(spread_block(Block.of(0, X), None)).apply(X) if affine else X
    factor, found = search_flats(Sample.of(rows), n_clusters, dim, affine, lam, power, 0)
    return rows, factor, found.labeller


CASES = {
    "no noise": {"sizes": [40] * 4, "width": 30, "dim": 3, "noise": 0},
    "no noise, outliers": {"sizes": [40] * 3, "width": 30, "dim": 3, "noise": 0, "outliers": 30},
    "much noise": {"sizes": [60] * 3, "width": 40, "dim": 4, "noise": 0.3},
    "unequal noise": {"sizes": [50] * 3, "width": 30, "dim": 3, "noise": [0.001, 0.02, 0.2]},
    "crossing planes": {"sizes": [80] * 3, "width": 3, "dim": 2, "noise": 0.002},
    "many and dependent": {"sizes": [30] * 15, "width": 10, "dim": 2},
    "uneven": {"sizes": [300, 40, 12], "width": 20, "dim": 2},
    "wide": {"sizes": [30] * 3, "width": 500, "dim": 3, "outliers": 30},
    "tiny": {"sizes": [8, 8], "width": 10, "dim": 2},
    "one flat": {"sizes": [100], "width": 20, "dim": 3, "outliers": 20},
    "one exact flat": {"sizes": [50], "width": 20, "dim": 3, "noise": 0},
}


@pytest.mark.parametrize("counted", [True, False], ids=["given", "estimated"])
@pytest.mark.parametrize("affine", [False, True], ids=["linear", "affine"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_finds_the_flats_and_their_number(case, affine, counted):
    X, y = make_flats(**case, affine=affine)
    k = len(case["sizes"])
    rows, _, flats = search(X, k if counted else None, case["dim"], affine)
    assert flats.n_clusters == k
    assert clustering_accuracy(y, flats.assign(rows)) >= 0.98


def test_copies_are_not_taken_for_flats():
    X, y = make_flats([25] * 3, 20, 3, False)
    rows, _, flats = search(np.repeat(X, 8, axis=0), None, 3, False)
    assert clustering_accuracy(np.repeat(y, 8), flats.assign(rows)) == 1


def test_a_slightly_bent_flat_is_one_cluster():
    X, y = make_flats([300, 30], 20, 2, True, noise=1e-4)
    X[:300, -1] += 0.01 * X[:300, 0] ** 2
    rows, _, flats = search(X, None, 2, True)
    assert clustering_accuracy(y, flats.assign(rows)) == 1


@pytest.mark.parametrize("affine", [False, True])
def test_the_chosen_lam_exposes_the_outliers(affine):
    X, y = make_flats([60] * 3, 40, 3, affine, outliers=50)
    rows, factor, _ = search(X, None, 3, affine)
    errors = factor.error_norms(rows)
    assert np.array_equal(errors > outlier_threshold(errors, row_norms(rows)), y < 0)


@pytest.mark.parametrize("lam", [1e-9, 0.5, 1e6])
def test_given_settings_are_kept_and_a_poor_cut_is_repaired(lam):
    X, y = make_flats([50] * 3, 20, 2, False)
    rows, factor, flats = search(X, 3, 2, False, lam, power=6.0)
    assert factor.lam == lam
    assert flats.affinity.startswith("|cos|^6")
    assert clustering_accuracy(y, flats.assign(rows)) >= 0.98


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_new_rows_are_labelled_in_any_units_and_precision(affine, unit):
    X, y = make_flats([100] * 3, 20, 3, affine)
    X = (X + 100 * affine) * unit
    _, _, flats = search(X[::2], None, 3, affine)
    new = Lift.of(spread_block(Block.of(0, X[::2]), None)).apply(X[1::2]) if affine else X[1::2]
    labels = flats.assign(new.astype(np.float32))
    assert labels.dtype == np.int32
    assert clustering_accuracy(y[1::2], labels) == 1


@given(
    n=st.integers(1, 14),
    width=st.integers(1, 5),
    dim=st.integers(1, 4),
    k=st.none() | st.integers(1, 5),
    affine=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_small_table_gets_finite_scores(n, width, dim, k, affine, seed):
    X = np.random.default_rng(seed).integers(1, 4, (n, width)).astype(float)
    rows, _, flats = search(X, k, dim, affine)
    assert k is None or flats.n_clusters == min(k, len(np.unique(X, axis=0)))
    assert np.isfinite(flats.scores(np.vstack([rows, 0 * rows[:1]]))).all()


def test_scores_are_student_densities_along_and_across():
    rng = np.random.default_rng(0)
    turn, centre = np.linalg.qr(rng.standard_normal((5, 5))).Q, rng.standard_normal(5)
    spreads, noise, share = np.array([[4.0, 2.0]]), np.array([0.1]), np.array([0.5])
    flats = Flats(1, "", False, np.eye(5), centre[None], turn[None, :2], spreads, noise, share)
    rows = rng.standard_normal((7, 5))
    turned = (rows - centre) @ turn.T
    along = multivariate_t(shape=np.diag(spreads[0]), df=TAIL).logpdf(turned[:, :2])
    across = multivariate_t(shape=noise * np.eye(3), df=TAIL).logpdf(turned[:, 2:])
    np.testing.assert_allclose(flats.scores(rows)[:, 0], along + across + np.log(share))


def test_refining_corrects_labels_and_sets_outliers_aside():
    X, y = make_flats([80] * 3, 15, 2, True, outliers=40)
    rng = np.random.default_rng(0)
    start = np.where((y < 0) | (rng.random(len(y)) < 0.2), rng.integers(3, size=len(y)), y)
    mixture = refine(Cloud(X, 2, True), start, keep_all=True)
    assert np.array_equal(mixture.labels, np.where(y < 0, STRAY, y))


def test_refining_learns_correlated_noise():
    X, y = make_flats([200] * 3, 10, 1, True, noise=0)
    noise = 0.01 * np.random.default_rng(0).standard_normal(X.shape).cumsum(axis=1)
    mixture = refine(Cloud(X + noise, 1, True), y, keep_all=True)
    assert np.linalg.cond(noise @ mixture.flats.projection) < np.linalg.cond(noise) / 4


@pytest.mark.parametrize("n_clusters", [4, None])
def test_moves_undo_a_split_and_a_merger(n_clusters):
    X, y = make_flats([60] * 4, 15, 2, False)
    wrong = np.where(y == 3, 2, y)
    wrong[:30] = 3
    cloud = Cloud(X, 2, False)
    climber = Climber(Judge(cloud, None), X, n_clusters, np.random.default_rng(0))
    mixture = climber.climb(refine(cloud, wrong, keep_all=True))
    assert mixture.n_clusters == 4
    assert clustering_accuracy(y, mixture.labels) >= 0.98


@pytest.mark.parametrize("n_clusters", [3, None])
def test_separates_real_motions(real_data, n_clusters):
    sequences = real_data("hopkins155")
    rows, _, flats = search(sequences["1R2RC/X"], n_clusters, 3, True)
    assert clustering_accuracy(sequences["1R2RC/labels"], flats.assign(rows)) >= 0.97
