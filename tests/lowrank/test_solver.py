"""The paper's theorems, and agreement with a general convex solver."""

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasksub import make_subspaces
from dasksub.lowrank.solvers import factored
from dasksub.lowrank.solvers.sample import Sample


def subspaces(n, d, k, dim, **options):
    return make_subspaces(n, d, n_clusters=k, subspace_dim=dim, dtype=float, **options)


def solve(X, lam, tol=1e-3, **options):
    return factored.solve(Sample.of(X, len(X)).problem, lam, tol, **options)


def representation(X, solution):
    coder = solution.factor.coder
    return X @ coder.projection @ coder.codes(X).T


def objective(X, Z, lam):
    return np.linalg.norm(Z, "nuc") + lam * np.linalg.norm(X - Z.T @ X, axis=1).sum()


def projector(X, rank):
    V = np.linalg.svd(X, full_matrices=False).U[:, :rank]
    return V @ V.T


def test_clean_data_gives_the_shape_interaction_matrix():
    X, _ = subspaces(200, 30, 4, 3, noise=0, outliers=0)
    solution = solve(X, 10, 1e-7)
    np.testing.assert_allclose(representation(X, solution), projector(X, 12), atol=1e-6)
    assert solution.objective == pytest.approx(12, rel=1e-6)


def test_independent_subspaces_give_a_block_diagonal_representation():
    X, y = subspaces(200, 30, 4, 3, noise=0, outliers=0)
    Z = representation(X, solve(X, 10, 1e-7))
    assert np.abs(Z[y[:, None] != y]).max() < 1e-6
    assert [np.linalg.matrix_rank(Z[y == c][:, y == c], tol=1e-4) for c in range(4)] == [3] * 4


@pytest.mark.parametrize("seed", range(3))
def test_the_row_space_and_the_outliers_are_recovered_exactly(seed):
    X, y = subspaces(600, 150, 4, 3, noise=0, outliers=0.15, random_state=seed)
    solution = solve(X, 0.2, 1e-6)
    assert solution.converged
    assert solution.factor.L.shape[1] == 12
    recovered = projector(representation(X, solution), 12)
    np.testing.assert_allclose(recovered, projector(X * (y >= 0)[:, None], 12), atol=1e-5)
    np.testing.assert_array_equal(solution.factor.error_norms(X) > 1e-3, y < 0)


@pytest.mark.parametrize("shape", [(24, 8), (10, 25)])
@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("lam", [0.05, 0.4, 0.8, 5])
def test_the_certificate_brackets_a_convex_solvers_optimum(shape, noise, lam):
    X, _ = subspaces(*shape, 2, 2, noise=noise, outliers=0.2)
    Z = cp.Variable((len(X), len(X)))
    cost = cp.normNuc(Z) + lam * cp.sum(cp.norm(X.T - X.T @ Z, axis=0))
    optimum = cp.Problem(cp.Minimize(cost)).solve(cp.SCS, eps=1e-8)
    for tol in 1e-1, 1e-5:
        solution = solve(X, lam, tol)
        assert solution.converged
        assert solution.objective * (1 - solution.gap) <= optimum * (1 + 1e-6)
        assert optimum * (1 - 1e-6) <= solution.objective


@given(
    n=st.integers(1, 80),
    d=st.integers(3, 40),
    noise=st.sampled_from([0, 0.01, 0.5]),
    log_lam=st.floats(-2, 4),
    seed=st.integers(0, 100),
)
def test_it_converges_and_reports_the_objective_of_what_it_returns(n, d, noise, log_lam, seed):
    X, _ = subspaces(n, d, 3, 2, noise=noise, random_state=seed)
    solution = solve(X, 10**log_lam)
    assert solution.converged
    true_objective = objective(X, representation(X, solution), 10**log_lam)
    assert solution.objective == pytest.approx(true_objective, rel=1e-5)


def test_badly_scaled_features_still_converge():
    X = subspaces(300, 20, 3, 3)[0] * np.logspace(0, -8, 20)
    solution = solve(X, 1e5)
    assert solution.converged
    assert solution.objective == pytest.approx(objective(X, representation(X, solution), 1e5), 1e-5)


def test_the_factor_grows_from_too_low_a_rank_and_shrinks_from_too_high_a_one(monkeypatch):
    X, _ = subspaces(1000, 60, 5, 4)
    objectives = []
    for columns in 1, 60:
        monkeypatch.setattr(factored, "_diagonal_factor", lambda _, q=columns: np.eye(60, q))
        solution = solve(X, 0.08)
        assert solution.converged
        assert solution.factor.L.shape[1] == 20
        objectives.append(solution.objective)
    assert objectives[0] == pytest.approx(objectives[1], rel=1e-3)


def test_a_start_from_a_sample_saves_passes():
    X, _ = subspaces(30_000, 64, 5, 4)
    start = Sample.of(X, 3000).solve(0.002, 1e-2).factor
    assert len(solve(X, 0.002, start=start).gaps) < len(solve(X, 0.002).gaps) <= 8
