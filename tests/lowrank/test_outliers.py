import numpy as np
import pytest

from dasksub.data.synthetic import make_subspaces
from dasksub.lowrank.select.outliers import outlier_threshold, share_directions
from dasksub.lowrank.solvers.sample import Sample


def mixture(n, share, seed=0):
    """Errors of unit rows, of which the first `share` are outliers."""
    rng = np.random.default_rng(seed)
    stray = np.arange(n) < share * n
    return np.where(stray, rng.normal(0.7, 0.07, n), rng.gamma(9, 0.01, n)), stray


@pytest.mark.parametrize(("n", "share"), [(4000, 0.001), (4000, 0.02), (4000, 0.4), (100, 0.2)])
def test_few_or_many_outliers_are_found(n, share):
    errors, stray = mixture(n, share)
    np.testing.assert_array_equal(errors > outlier_threshold(errors, np.ones(n)), stray)


def test_overlapping_outliers_are_split_at_the_valley():
    rng = np.random.default_rng(0)
    errors = np.concatenate([rng.normal(0.1, 0.02, 2000), rng.normal(0.3, 0.07, 1000)])
    assert 0.14 < outlier_threshold(errors, np.ones(3000)) < 0.22


@pytest.mark.parametrize("n", [1, 30, 4000])
@pytest.mark.parametrize("law", ["rayleigh", "exponential", "uniform"])
def test_one_population_has_no_outliers(law, n):
    errors = 0.1 * getattr(np.random.default_rng(0), law)(size=n)
    assert errors.max() <= outlier_threshold(errors, np.ones(n))


def test_what_a_solver_leaves_on_clean_data_is_not_an_error():
    errors = np.repeat([0, 1e-12, 1e-3], [700, 200, 100])
    assert errors.max() < outlier_threshold(errors, np.ones(1000))


def test_a_class_of_long_rows_is_not_a_class_of_outliers():
    errors, _ = mixture(2000, 0)
    lengths = np.repeat([1.0, 20.0], [1500, 500])
    assert (errors * lengths).max() < outlier_threshold(errors * lengths, lengths)


def test_the_threshold_has_the_units_of_the_data_and_ignores_zero_rows():
    errors, _ = mixture(1000, 0.1)
    threshold = outlier_threshold(errors, np.ones(1000))
    padded = [1e-9 * np.append(values, np.zeros(3000)) for values in (errors, np.ones(1000))]
    assert outlier_threshold(*padded) / 1e-9 == pytest.approx(threshold)
    assert outlier_threshold(np.zeros(3), np.zeros(3)) == 0


def test_a_lost_subspace_is_told_from_outliers():
    X, y = make_subspaces(600, 60, n_clusters=3, subspace_dim=3, dtype=float)
    lost = np.flatnonzero(y == 2)[:20]
    sample = Sample.of(np.vstack([X[y != 2], X[lost]]))
    factor = sample.solve(25 / sample.total_norm, 1e-2).factor
    assert not share_directions(np.repeat(X[y < 0], 2, axis=0), factor)
    assert share_directions(np.vstack([X[y < 0], X[lost]]), factor)
