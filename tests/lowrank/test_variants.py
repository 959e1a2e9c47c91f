"""The other solvers, norms and dictionaries."""

import os
import signal
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
import scipy.linalg
from distributed import Client, get_worker

import dasksub
from dasksub import InputError, NotEnoughMemoryError, clustering_accuracy, make_subspaces
from dasksub.data.zarr_source import ZarrSource
from dasksub.engine import core
from dasksub.lowrank.solvers import alm
from tests.conftest import start_cluster
from tests.stores import write

PENALTIES = {
    "l21": lambda E: cp.sum(cp.norm(E, axis=1)),
    "l1": lambda E: cp.sum(cp.abs(E)),
    "fro": cp.sum_squares,
}


def subspaces(n, d, k, dim, **options):
    return make_subspaces(n, d, n_clusters=k, subspace_dim=dim, dtype=float, **options)


def representation(model, X):
    parts = model.decompose(X).compute()
    return parts["left"].values @ parts["right"].values.T


def cost(Z, X, A, lam, error):
    return cp.normNuc(Z) + lam * PENALTIES[error](X - Z.T @ A)


@pytest.mark.parametrize("atoms", [None, 5, 14])
@pytest.mark.parametrize(("error", "lam"), [("l21", 0.6), ("l1", 0.25), ("fro", 1.0)])
def test_each_solver_and_norm_agrees_with_a_convex_solver(error, lam, atoms):
    X, _ = subspaces(22, 8, 2, 2, noise=0.2, outliers=0.2)
    dictionary = atoms and 3 * np.random.default_rng(1).standard_normal((atoms, 8))
    A = X if atoms is None else dictionary
    problem = cp.Problem(cp.Minimize(cost(cp.Variable((len(A), len(X))), X, A, lam, error)))
    optimum = problem.solve(cp.SCS, eps=1e-8)
    for solver, slack in ("auto", 1e-5), ("admm", 1e-5), ("alm", 1e-2):
        options = {"lam": lam, "error": error, "dictionary": dictionary, "solver": solver}
        model = dasksub.lrr(X, n_clusters=2, tol=1e-5, **options)
        assert model.converged_
        assert optimum * (1 - 1e-6) <= model.objective_ <= optimum * (1 + 1.2 * slack)
        assert model.objective_ * (1 - model.gap_) <= optimum * (1 + 1e-6)
        returned = cost(cp.Constant(representation(model, X)), X, A, lam, error).value
        assert returned == pytest.approx(optimum, rel=max(slack, 1e-3))


def papers_algorithm(X, lam):
    """Algorithm 1 as printed, with samples as columns and no reduction."""
    X, mu, steps = X.T, 1e-6, 0
    Z, Y2 = np.zeros((2, X.shape[1], X.shape[1]))
    E, Y1 = np.zeros((2, *X.shape))
    inverse = np.linalg.inv(np.eye(len(Z)) + X.T @ X)
    while True:
        U, s, Vt = np.linalg.svd(Z + Y2 / mu)
        J = U * np.maximum(s - 1 / mu, 0) @ Vt
        Z = inverse @ (X.T @ (X - E) + J + (X.T @ Y1 - Y2) / mu)
        Q = X - X @ Z + Y1 / mu
        E = Q * np.maximum(0, 1 - lam / mu / np.linalg.norm(Q, axis=0))
        Y1, Y2, steps = Y1 + mu * (X - X @ Z - E), Y2 + mu * (Z - J), steps + 1
        yield Z
        mu = min(1.1 * mu, 1e6)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 135, 170])
def test_alm_makes_the_papers_iterates(steps, small_blocks, anywhere):
    X, _ = subspaces(90, 20, 3, 3)
    Z = next(Z for at, Z in enumerate(papers_algorithm(X, 0.3), 1) if at == steps)
    expected = np.linalg.norm(Z, "nuc") + 0.3 * np.linalg.norm(X - Z.T @ X, axis=1).sum()
    options = {"solver": "alm", "max_passes": steps, "n_clusters": 3, "client": anywhere}
    with np.errstate(all="raise"), pytest.warns() if steps == 1 else np.errstate():
        model = dasksub.lrr(X, lam=0.3, **options)
    assert model.objective_ == pytest.approx(expected, rel=1e-7)


def test_an_alm_iterate_with_nan_has_not_settled():
    rows = np.zeros((3, 2))
    rows[1, 0] = np.nan
    constants = alm.Constants(np.eye(2), np.ones(2), 1.0, "l21")
    iterate = alm.update(rows, None, constants, alm.Step(np.eye(2), np.ones(2), 1.0, 1.0))
    assert iterate.violation.tolist() == [0, 4, 0]


def counted_step(block, old, constants, step):
    """ALM's step, which notes each call, and kills its worker once, late in the solve."""
    log = os.path.join(get_worker().local_directory, "../../steps")
    with open(log, "a") as notes:
        notes.write(f"{block.start}\n")
    if step.mu > 1 and not os.path.exists(log + ".died"):
        open(log + ".died", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return ALM_BLOCK(block, old, constants, step)


ALM_BLOCK = alm.update_block


def test_alm_survives_a_dead_worker_without_starting_again(tmp_path, monkeypatch):
    X, _ = subspaces(600, 16, 2, 3)
    data = write(tmp_path / "x", X, chunks=(300, 16))
    options = {"lam": 0.08, "solver": "alm", "n_clusters": 2}
    expected = dasksub.lrr(data, **options)
    monkeypatch.setattr(alm, "update_block", counted_step)
    monkeypatch.setattr("dasksub.engine.plan._LEAST_BLOCK_BYTES", 1)
    with (
        start_cluster(local_directory=str(tmp_path)) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        model = dasksub.lrr(data, client=client, out=tmp_path / "out", **options)
    assert (tmp_path / "steps.died").exists()
    assert model.objective_ == pytest.approx(expected.objective_, rel=1e-9)
    replayed = len((tmp_path / "steps").read_text().split()) - 2 * model.n_passes_
    assert 0 < replayed <= 2 * 26
    assert not (tmp_path / "out/state").exists()


def test_l1_splits_corrupted_entries_from_clean_ones():
    clean, truth = subspaces(400, 60, 4, 3, noise=0, outliers=0)
    rng = np.random.default_rng(0)
    spikes = (rng.random(clean.shape) < 0.03) * rng.choice([-0.4, 0.4], clean.shape)
    model = dasksub.lrr(clean + spikes, error="l1", n_clusters=4)
    assert model.converged_
    assert clustering_accuracy(truth, model.labels_) > 0.97
    error = model.decompose(clean + spikes)["error"].values
    assert np.mean((np.abs(error) > 0.2) == (spikes != 0)) > 0.995


@pytest.mark.parametrize("error", ["l1", "fro"])
def test_the_other_norms_choose_lam_in_any_units(error):
    X, truth = subspaces(300, 30, 3, 3)
    small, large = (dasksub.lrr(X * scale, error=error) for scale in (1e-3, 1e3))
    assert clustering_accuracy(truth, small.labels_) > 0.99
    assert small.objective_ == pytest.approx(large.objective_, rel=1e-5)


def test_clean_data_has_a_closed_form():
    X, truth = subspaces(120, 30, 3, 3, noise=0, outliers=0)
    model = dasksub.lrr(X, lam=np.inf)
    assert (model.n_passes_, model.objective_, model.n_clusters_) == (0, pytest.approx(9), 3)
    assert not model.outliers_.any()
    np.testing.assert_allclose(representation(model, X), X @ np.linalg.pinv(X), atol=1e-9)

    A = 7 * X[::4]
    Z = representation(dasksub.lrr(X, lam=np.inf, dictionary=A), X)
    np.testing.assert_allclose(Z, np.linalg.pinv(A.T, 1e-10) @ X.T, atol=1e-9)
    assert np.abs(Z[truth[::4, None] != truth]).max() < 1e-9
    with pytest.raises(InputError, match="needs the dictionary to span the data"):
        dasksub.lrr(X, lam=np.inf, dictionary=A[:20])


def test_a_clean_dictionary_in_zarr_exposes_the_outliers(tmp_path, anywhere, small_blocks):
    X, truth = subspaces(4000, 40, 4, 3, noise=0.02)
    atoms = write(tmp_path / "atoms", 100 * subspaces(6000, 40, 4, 3, noise=0, outliers=0)[0])
    dasksub.lrr(X, dictionary=atoms, client=anywhere).save(tmp_path / "model")
    model = dasksub.load(tmp_path / "model")
    assert (model.n_clusters_, model.rank_) == (4, 12)
    assert clustering_accuracy(truth, model.labels_) > 0.995
    assert np.mean(model.outliers_ == (truth < 0)) > 0.995
    assert model.decompose(X)["left"].sizes == {"atom": 6000, "component": 12}


def test_max_rank_solves_the_problem_with_the_truncated_dictionary(
    tmp_path, anywhere, small_blocks
):
    X, truth = make_subspaces(900, 300, n_clusters=4, subspace_dim=3)
    options = {"lam": 0.12, "n_clusters": 4}
    model = dasksub.lrr(write(tmp_path / "x", X), max_rank=20, client=anywhere, **options)
    squares = scipy.linalg.svdvals(X.astype(float)) ** 2
    assert model.row_space_share_ == pytest.approx(squares[:20].sum() / squares.sum(), rel=3e-3)
    assert clustering_accuracy(truth, model.labels_) > 0.99
    exact = dasksub.lrr(X, max_rank=300, **options)
    assert exact.row_space_share_ == 1
    assert model.objective_ == pytest.approx(exact.objective_, rel=1e-2)


@pytest.mark.parametrize("subspace_dim", [None, 2])
def test_affine_subspaces_are_found_wherever_the_origin_is(subspace_dim, tmp_path):
    rng = np.random.default_rng(0)
    truth = np.repeat([0, 1, 2], 100)
    planes, offsets = rng.standard_normal((3, 2, 20)), rng.standard_normal((3, 20))
    X = np.einsum("ij,ijk->ik", rng.standard_normal((300, 2)), planes[truth]) + offsets[truth]
    X += 0.01 * rng.standard_normal(X.shape)
    near, far = (dasksub.lrr(a, affine=True, subspace_dim=subspace_dim) for a in (X, 50 * X + 1e4))
    assert clustering_accuracy(truth, near.labels_) == 1
    np.testing.assert_array_equal(near.labels_, far.labels_)
    assert np.abs(near.decompose(X)["error"]).mean() < 0.05
    near.save(tmp_path / "model")
    np.testing.assert_array_equal(dasksub.load(tmp_path / "model").predict(X), near.labels_)


def test_the_theorems_lam_recovers_the_outliers():
    X, truth = subspaces(1000, 100, 2, 2, noise=0, outliers=0.02)
    model = dasksub.lrr(X, lam="theorem", outlier_share=0.001, outlier_threshold=0.01)
    assert model.lam_ == pytest.approx(3 / (7 * np.linalg.norm(X, 2) * np.sqrt(0.001 * 1000)))
    assert (model.rank_, model.outlier_threshold_) == (4, 0.01)
    np.testing.assert_array_equal(model.outliers_, truth < 0)


def test_the_papers_count_of_clusters_follows_its_threshold():
    X, _ = subspaces(300, 40, 4, 3, outliers=0)
    options = {"lam": 0.5, "affinity_power": 4}
    assert dasksub.lrr(X, **options).n_clusters_ == 4
    assert dasksub.lrr(X, eigenvalue_threshold=0.9, **options).n_clusters_ > 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dictionary": np.ones((5, 7))}, "have 7 features, but the samples have 8"),
        ({"dictionary": np.full((5, 8), np.nan)}, "in the dictionary, no sample .* any data"),
        ({"dictionary": np.diag([np.nan] * 8)}, "in the dictionary, .*NaN in row 0"),
        ({"solver": "factored", "error": "l1"}, "needs error='l21'"),
        ({"lam": np.inf, "solver": "alm"}, "closed form"),
        ({"lam": np.inf, "max_rank": 2}, "allows no error"),
        ({"lam": "theorem"}, "go together"),
        ({"lam": "theorem", "outlier_share": 0.1, "error": "fro"}, "holds only for"),
        ({"eigenvalue_threshold": 0.1}, "numeric affinity_power"),
        ({"subspace_dim": 8}, "less than the 8 feature"),
    ],
)
def test_options_that_cannot_go_together_are_named(options, message):
    with pytest.raises(InputError, match=message):
        dasksub.lrr(subspaces(30, 8, 2, 2)[0], **options)


def test_iterates_too_big_for_the_workers_are_refused(client, tmp_path):
    import zarr

    never_written = zarr.create_array(tmp_path / "x", shape=(10**6, 128), dtype="f4")
    with pytest.raises(NotEnoughMemoryError, match=r"solver='alm' keeps 8\.\d+ GiB"):
        dasksub.lrr(never_written, solver="alm", client=client)


def test_alm_says_when_it_may_have_stopped_far_from_the_optimum():
    X, _ = subspaces(300, 40, 3, 5)
    with pytest.warns(UserWarning, match="above the optimum"):
        dasksub.lrr(255 * X, n_clusters=3, lam=0.001, solver="alm")


def test_max_rank_solves_on_kept_coordinates_when_the_data_cannot_be_kept(tmp_path, monkeypatch):
    X, _ = make_subspaces(900, 300, n_clusters=4, subspace_dim=3)
    rows, read, plan = [], ZarrSource.read, core.plan_blocks

    def cramped(*arguments, **options):
        return replace(plan(*arguments, **options), cache_bytes=(X.nbytes - 1,), homes=())

    monkeypatch.setattr(core, "plan_blocks", cramped)
    monkeypatch.setattr(ZarrSource, "read", lambda s, a, b: rows.append(b - a) or read(s, a, b))
    model = dasksub.lrr(write(tmp_path / "x", X), max_rank=16, lam=0.12, n_clusters=4)
    assert model.n_passes_ > 1
    assert sum(rows) == 6 * len(X)
