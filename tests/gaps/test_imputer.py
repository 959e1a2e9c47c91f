import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import multivariate_t

from dasksub import make_subspaces
from dasksub.gaps import loops
from dasksub.gaps.choosing import hidden_among
from dasksub.gaps.imputer import Imputer
from dasksub.gaps.mixture import FREEDOM, Patch, Patchwork
from tests.gaps.samples import miss, punched, shuffled

SEEDS = st.integers(0, 2**32 - 1)


def flat(n=150, width=12, rank=3):
    rng = np.random.default_rng(0)
    return rng.standard_normal((n, rank)) @ rng.standard_normal((rank, width))


@pytest.fixture(scope="module")
def crossing():
    """Subspaces that fill their space, with gaps, and what was learned from those."""
    X, _ = shuffled(*make_subspaces(600, 20, n_clusters=10, subspace_dim=3, outliers=0))
    gaps = punched(X, 0.3)
    return X, gaps, Imputer.of(gaps, 0)


@given(SEEDS, st.integers(1, 12), st.integers(1, 9))
def test_systems_are_inverted_as_numpy_does(seed, size, count):
    halves = np.random.default_rng(seed).standard_normal((count, size, size + 2))
    matrices, lower = halves @ halves.mT, (slice(None), *np.tril_indices(size))
    systems = matrices[lower].T.copy()
    logs = loops.invert(systems, size)
    np.testing.assert_allclose(systems.T, np.linalg.inv(matrices)[lower], atol=1e-8)
    np.testing.assert_allclose(logs, np.linalg.slogdet(matrices).logabsdet, atol=1e-8)


@given(SEEDS, st.lists(st.integers(0, 4), min_size=1, max_size=3))
def test_the_estimate_is_the_conditional_mean_of_the_mixture(seed, ranks):
    rng = np.random.default_rng(seed)
    stacks, noise = [rng.standard_normal((rank + 1, 6)) for rank in ranks], rng.uniform(0.5, 2, 6)
    patches = [Patch(each, 0 * each, *rng.uniform(0.1, 1, 2)) for each in stacks]
    rows, seen = rng.standard_normal((6, 6)), (rng.random((3, 6)) < 0.5).repeat(2, axis=0)
    seen[:, 0] = True
    found = Patchwork.of(patches, noise).expected(rows * seen, seen)
    for row, known, estimate in zip(rows, seen, found, strict=True):
        odds, means = [], []
        for vectors, _, level, share in patches:
            signal, mean = vectors[:-1].T @ vectors[:-1], vectors[-1]
            shape = (signal + np.diag(level * noise))[np.ix_(known, known)]
            odds.append(share * multivariate_t(mean[known], shape, FREEDOM).pdf(row[known]))
            means.append(mean + signal[:, known] @ np.linalg.solve(shape, (row - mean)[known]))
        np.testing.assert_allclose(estimate, np.average(means, 0, odds), atol=1e-9)


def test_rows_of_low_rank_come_back_exactly_and_whatever_the_features_units():
    X, units = flat(), np.logspace(-9, 9, 12)
    gaps = punched(X, 0.2)
    found = Imputer.of(gaps, 0).fill(gaps)
    assert miss(found, X, gaps) < 1e-3
    moved = (gaps + 300) * units
    np.testing.assert_allclose(Imputer.of(moved, 0).fill(moved) / units - 300, found, atol=1e-3)


def test_subspaces_that_fill_the_space_are_each_filled_from_their_own(crossing):
    X, gaps, imputer = crossing
    assert miss(imputer.fill(gaps), X, gaps) < 0.2


@given(SEEDS, st.sampled_from([np.float16, np.float32, np.float64]))
def test_a_row_keeps_its_values_and_is_filled_alike_in_any_company(crossing, seed, dtype):
    X, _, imputer = crossing
    rows = punched(X[:40], 0.3, seed).astype(dtype)
    rows.flags.writeable = False
    found, seen = imputer.fill(rows), ~np.isnan(rows)
    assert found.dtype == dtype
    assert np.isfinite(found).all()
    assert (found[seen] == rows[seen]).all()
    close = {"atol": 1e-9 + float(np.finfo(dtype).smallest_subnormal), "rtol": np.finfo(dtype).eps}
    np.testing.assert_allclose(imputer.fill(rows[::-3]), found[::-3], **close)
    np.testing.assert_allclose(
        imputer.fill(scipy.sparse.csr_array(rows.astype(float))).toarray(), found, **close
    )


def test_rows_with_one_pattern_are_solved_together(crossing, monkeypatch):
    X, _, imputer = crossing
    rows, solved, invert_each = X[:60].copy(), [], loops.invert_each
    rows[::2, 3] = rows[1::2, 5] = np.nan
    monkeypatch.setattr(
        loops, "invert_each", lambda *a: solved.append(a[0].shape[1]) or invert_each(*a)
    )
    imputer.fill(rows)
    assert solved == [2] * len(imputer.mixtures)


def test_gross_rows_do_not_spoil_the_others():
    X = flat(300)
    X[::20] = 1e6 * np.random.default_rng(1).standard_normal((15, 12))
    gaps, sound = punched(X, 0.2), np.arange(300) % 20 > 0
    assert miss(Imputer.of(gaps, 0).fill(gaps)[sound], X[sound], gaps[sound]) < 0.05


def test_a_feature_that_is_constant_unseen_or_mostly_blank_stays_so():
    X = flat()
    X[:, 0], X[:, 1], X[:, 2] = 7, np.nan, np.arange(len(X)) % 30 == 0
    gaps = punched(X, 0.2)
    found = Imputer.of(gaps, 0).fill(gaps)
    assert (found[:, :2] == [7, 0]).all()
    assert (found[np.isnan(gaps[:, 2]), 2] == 0).mean() > 0.9


@given(SEEDS, st.integers(1, 12), st.integers(1, 5), st.floats(0, 1))
def test_any_few_rows_can_be_learned_from(seed, n, width, share):
    rows = punched(np.random.default_rng(seed).integers(3, size=(n, width)), share, seed)
    assert np.abs(Imputer.of(rows, 0).fill(rows)).max() < 20


@given(SEEDS, st.floats(0, 0.9))
def test_only_seen_values_are_hidden_and_never_all_of_a_row(seed, share):
    rng = np.random.default_rng(seed)
    seen = rng.random((90, 8)) >= share
    seen[:, 0] = True
    hidden = hidden_among(seen, rng)
    assert not (hidden & ~seen[:30]).any()
    assert (seen[:30] & ~hidden).any(axis=1).all()
