"""The paper's inexact augmented Lagrange multiplier method, with the dictionary reduction.

It solves min |J|* + lam penalty(E) subject to X = W Bᵀ + E and W = J, with samples as rows. Each
row's update needs only that row and the singular value thresholding of W + Y₂ / mu, which the
driver works out from an r x r Gram matrix.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from dasksub.data.matrices import Matrix, as_dense
from dasksub.engine.compiler import compiled
from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import eigh_descending, largest_eigenvalue, tiles
from dasksub.linalg.rowspace import RowSpace
from dasksub.lowrank.solvers.norms import conjugate, multipliers, penalty

# The paper's stopping rule, on the largest entry by which either constraint is broken.
_PAPER_TOLERANCE = 1e-8
# The paper keeps Z's singular values above this share of the largest.
_RANK_CUT = 1e-4
_STEPS_PER_CERTIFICATE = 10
# A tile's temporaries should stay in cache.
_TILE_VALUES = 1 << 15

_loop = compiled(error_model="numpy")


class Schedule(NamedTuple):
    """The weights of the two constraints."""

    first: float  # mu, on W = J
    growth: float
    last: float
    data_ratio: float  # the weight on X = W Bᵀ + E, over mu

    def at(self, step: int) -> float:
        return min(self.first * self.growth ** min(step, 1000), self.last)


PAPER = Schedule(1e-6, 1.1, 1e6, 1.0)


def steady(shift: float) -> Schedule:
    """Constant weights that suit a typical error of `shift` times its multiplier.

    Growing weights freeze the iterates short of the optimum. These reach it, in any units.
    """
    return Schedule(0.7, 1.0, 0.7, 0.7 / shift)


class Constants(NamedTuple):
    """What stays the same from step to step."""

    B: np.ndarray  # d x r, with orthogonal columns
    squares: np.ndarray  # their squared lengths
    lam: float
    error: str


class Step(NamedTuple):
    directions: np.ndarray  # the right singular vectors of W + Y₂ / mu that survive thresholding
    gains: np.ndarray
    mu: float
    nu: float


class Iterate(NamedTuple):
    W: np.ndarray
    Y2: np.ndarray
    E: np.ndarray
    Y1: np.ndarray
    violation: np.ndarray  # for each row, how many entries fail the paper's stopping rule


class StepSums(NamedTuple):
    gram: np.ndarray  # of W + Y₂ / mu
    unsettled: int  # rows that fail the paper's stopping rule


class Evidence(NamedTuple):
    """Sums that bound the optimum from both sides."""

    gram: np.ndarray  # of W
    penalty: float  # of X - W Bᵀ
    pull: np.ndarray  # the Gram matrix of Y₁ B
    alignment: float
    conjugate: float


def update(rows: Matrix, old: Iterate | None, constants: Constants, step: Step) -> Iterate:
    """One iteration for a block of rows."""
    B, squares, lam, error = constants
    directions, gains, mu, nu = step
    (d, r), m = B.shape, rows.shape[0]
    shapes = (m, r), (m, r), (m, d), (m, d), (m,)
    old = old or Iterate._make(map(np.zeros, shapes))
    new = Iterate._make(map(np.empty, shapes))
    shrunk, damping = (directions * gains).T, 1 / (mu + nu * squares)
    for span, X in tiles(rows, np.float64, max(128, _TILE_VALUES // d)):
        Y1, Y2, W, violation = old.Y1[span], old.Y2[span], new.W[span], new.violation[span]
        J = _shifted(old.W[span], Y2, mu) @ directions @ shrunk
        np.matmul(_misfit(X, old.E[span], Y1, nu), B, out=W)
        _finish_codes(W, J, Y2, mu, nu, damping, new.Y2[span], violation)
        Q = _misfit(X, W @ B.T, Y1, nu)
        moved = multipliers(error, Q, lam, nu)
        _finish_errors(Q, moved, Y1, nu, new.E[span], new.Y1[span], violation)
    return new


@_loop
def _shifted(W: np.ndarray, Y2: np.ndarray, mu: float) -> np.ndarray:
    return W + Y2 * (1 / mu)


@_loop
def _misfit(X: np.ndarray, part: np.ndarray, Y1: np.ndarray, nu: float) -> np.ndarray:
    misfit = np.empty(X.shape)
    for i in range(X.shape[0]):
        for j in range(X.shape[1]):
            misfit[i, j] = X[i, j] - part[i, j] + Y1[i, j] * (1 / nu)
    return misfit


@_loop
def _finish_codes(
    W: np.ndarray,
    J: np.ndarray,
    Y2: np.ndarray,
    mu: float,
    nu: float,
    damping: np.ndarray,
    new_Y2: np.ndarray,
    violation: np.ndarray,
) -> None:
    """Turn W from the misfit times B into the new codes, and move their multipliers."""
    for i in range(W.shape[0]):
        broken = 0
        for j in range(W.shape[1]):
            code = (nu * W[i, j] + mu * J[i, j] - Y2[i, j]) * damping[j]
            W[i, j], new_Y2[i, j] = code, Y2[i, j] + mu * (code - J[i, j])
            broken += not abs(code - J[i, j]) < _PAPER_TOLERANCE  # NaN counts too
        violation[i] = broken


@_loop
def _finish_errors(
    Q: np.ndarray,
    moved: np.ndarray,
    Y1: np.ndarray,
    nu: float,
    new_E: np.ndarray,
    new_Y1: np.ndarray,
    violation: np.ndarray,
) -> None:
    for i in range(Q.shape[0]):
        broken = 0
        for j in range(Q.shape[1]):
            new_E[i, j], new_Y1[i, j] = Q[i, j] - moved[i, j] * (1 / nu), moved[i, j]
            broken += not abs(moved[i, j] - Y1[i, j]) < nu * _PAPER_TOLERANCE
        violation[i] += broken


def step_sums(iterate: Iterate, mu: float) -> StepSums:
    gram = np.zeros((iterate.W.shape[1],) * 2)
    for span, W in tiles(iterate.W, np.float64):
        shifted = _shifted(W, iterate.Y2[span], mu)
        gram += shifted.T @ shifted
    return StepSums(gram, int(np.count_nonzero(iterate.violation)))


def evidence(rows: Matrix, iterate: Iterate, constants: Constants) -> Evidence:
    X, W, Y1 = as_dense(rows).astype(np.float64), iterate.W, iterate.Y1
    pull = Y1 @ constants.B
    return Evidence(
        W.T @ W,
        penalty(constants.error, X - W @ constants.B.T),
        pull.T @ pull,
        float(np.vdot(X, Y1)),
        conjugate(constants.error, Y1, constants.lam),
    )


def update_block(
    block: Block, old: tuple[np.ndarray, ...] | None, constants: Constants, step: Step
) -> Iterate:
    return update(block.rows, Iterate(*old) if old else None, constants, step)


def step_sums_block(block: Block, mu: float) -> StepSums:
    return step_sums(Iterate(*block.arrays[1:]), mu)


def evidence_block(block: Block, constants: Constants) -> Evidence:
    return evidence(block.rows, Iterate(*block.arrays[1:]), constants)


STEP_SUMS, EVIDENCE = Reduction("step_sums", step_sums_block), Reduction("evidence", evidence_block)


class Iterates(Protocol):
    """The iterate of every row, wherever it is kept."""

    def advance(self, step: Step, next_mu: float) -> StepSums: ...

    def evidence(self) -> Evidence: ...


@dataclass
class InMemory:
    rows: Matrix
    constants: Constants
    iterate: Iterate | None = None

    def advance(self, step: Step, next_mu: float) -> StepSums:
        self.iterate = update(self.rows, self.iterate, self.constants, step)
        return step_sums(self.iterate, next_mu)

    def evidence(self) -> Evidence:
        assert self.iterate is not None
        return evidence(self.rows, self.iterate, self.constants)


class Outcome(NamedTuple):
    L: np.ndarray
    objective: float
    converged: bool
    gaps: np.ndarray


def constants_of(space: RowSpace, lam: float, error: str) -> Constants:
    return Constants(space.basis * space.scales, space.scales**2, lam, error)


def solve(
    iterates: Iterates,
    constants: Constants,
    schedule: Schedule,
    tol: float | None,
    max_steps: int,
    report: Callable[[int, float], None] | None = None,
) -> Outcome:
    """Iterate to a relative duality gap of `tol` or, without one, to the paper's stopping rule."""
    gram, dual, gaps = np.zeros((len(constants.squares),) * 2), 0.0, []
    for count in range(1, max_steps + 1):
        mu = schedule.at(count - 1)
        squares, directions = eigh_descending(gram)
        kept = squares > mu**-2
        gains = 1 - 1 / (mu * np.sqrt(squares[kept]))
        step = Step(directions[:, kept], gains, mu, mu * schedule.data_ratio)
        gram, unsettled = iterates.advance(step, schedule.at(count))
        converged = tol is None and not unsettled
        gaps.append(np.nan)
        if converged or count % _STEPS_PER_CERTIFICATE == 0 or count == max_steps:
            found = iterates.evidence()
            squares, directions = eigh_descending(found.gram)
            singular_values = np.sqrt(np.maximum(squares, 0))
            objective = float(singular_values.sum()) + constants.lam * found.penalty
            shrink = 1 / np.sqrt(max(1, largest_eigenvalue(found.pull)))
            dual = max(dual, shrink * found.alignment - shrink**2 * found.conjugate)
            gaps[-1] = max(0.0, 1 - dual / objective)
            if report:
                report(count, gaps[-1])
            converged = converged or (tol is not None and gaps[-1] <= tol)
            if converged:
                break
    # J has the exact rank, which W only approaches.
    rank = min(len(gains), np.count_nonzero(singular_values > _RANK_CUT * singular_values[0]))
    L = directions[:, :rank] * np.sqrt(singular_values[:rank])
    return Outcome(L, objective, converged, np.array(gaps))
