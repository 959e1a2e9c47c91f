"""The few-pass LRR solver: it minimises over a small factor until a duality gap certifies it."""

from collections.abc import Callable

import numpy as np

from dasksub.linalg.dense import working_dtype
from dasksub.lowrank.solvers.factor import Factor, Solution
from dasksub.lowrank.solvers.lbfgs import EMPTY, Lbfgs, trimmed
from dasksub.lowrank.solvers.problem import Point, Problem

# Is given the count of passes and the gap after each.
Report = Callable[[int, float], None]
# The first floor on t, as a share of the objective that it may cost.
_FIRST_FLOOR = 0.02
# The weight that a start gives to the spare columns, which let the rank grow without a restart.
_SPARE_WEIGHT = 0.02
# Single precision is used while its rounding stays this many times below the tolerance.
_SAFETY = 30
_SINGLE = float(np.finfo(np.float32).eps)


class _Search:
    """Makes the passes, and keeps the best bounds that any of them gave."""

    def __init__(
        self,
        problem: Problem,
        lam: float,
        tol: float,
        max_passes: int,
        report: Report | None,
    ) -> None:
        self.problem, self.lam, self.tol = problem, lam, tol
        self.max_passes, self.report = max_passes, report
        self.dtype = working_dtype(np.float32, problem.unit)
        self.best: Point | None = None
        self.dual = 0.0
        self.gaps: list[float] = []

    @property
    def finished(self) -> bool:
        return self.gaps[-1] <= self.tol or len(self.gaps) >= self.max_passes

    def allow_for(self, rounding: float) -> None:
        """Change to double precision for good if single cannot resolve the tolerance."""
        if _SAFETY * _SINGLE * max(rounding, 10) > self.tol:
            self.dtype = np.float64

    def visit(self, L: np.ndarray, floor: float) -> Point:
        point = self.problem.evaluate(L, self.lam, floor, self.dtype)
        self.allow_for(point.rounding)
        if self.best is None or point.primal < self.best.primal:
            self.best = point
        self.dual = max(self.dual, point.dual * (1 - point.epsilon * point.rounding))
        self.gaps.append(max(0.0, 1 - self.dual / self.best.primal))
        if self.report:
            self.report(len(self.gaps), self.gaps[-1])
        return point

    def descend(self, point: Point, move: np.ndarray) -> Point:
        """Backtrack along the move until f falls, as far as rounding can tell."""
        descent = max(0.0, -float(np.vdot(point.gradient, move)))
        noise = point.value * max(point.epsilon, 1e-13)
        trial = self.visit(point.L + move, point.floor)
        for _ in range(8):
            rise = trial.value - point.value
            if rise <= noise - 1e-4 * descent or self.finished:
                break
            shrink = float(np.clip(descent / (2 * (rise + descent)), 0.1, 0.5))
            move, descent = shrink * move, shrink * descent
            trial = self.visit(point.L + move, point.floor)
        return trial


def solve(
    problem: Problem,
    lam: float,
    tol: float,
    *,
    start: Factor | None = None,
    max_passes: int = 300,
    report: Report | None = None,
) -> Solution:
    """Minimise |Z|* + lam |E|₂,₁ subject to X = A Z + E, to a relative duality gap of `tol`.

    `start` is a solution for a sample of the rows. One for another lam is passed over, since the
    closed-form start is closer.
    """
    search, lbfgs = _Search(problem, lam, tol, max_passes, report), Lbfgs()
    weights, shift = problem.equal_shift_solution(lam)
    budget = problem.n_samples * lam * problem.unit
    floor = _FIRST_FLOOR * (weights.sum() / budget + shift)
    if start is not None and start.lam == lam:
        L, floor = start.L, start.floor
    else:
        L = _diagonal_factor(weights)
    search.allow_for(1 / max(shift, floor))

    point, stalled = search.visit(L, floor), False
    while not search.finished:
        infeasibility = point.infeasibility
        # Lower the floor only once the smoothed problem is solved to within its own bias.
        if point.bias > tol / 2 and infeasibility < point.bias and _settled(point):
            lbfgs = Lbfgs()
            floor *= float(np.clip(tol / (3 * point.bias), 0.1, 0.5))
            point = search.visit(point.L, floor)
            continue
        point, move = lbfgs.propose(point, stalled)
        trial = search.descend(point, move)
        lbfgs.learn(point, trial)
        point, stalled = trial, trial.infeasibility > 0.7 * infeasibility

    best = search.best
    assert best is not None
    # Faint columns cost too little to show in the gap, but would inflate the rank.
    if len(search.gaps) < max_passes and (leaner := trimmed(best)) is not None:
        point = search.visit(leaner, best.floor)
        best = point if 1 - search.dual / point.primal <= tol else best
    weights, columns = best.spectrum
    factor = problem.factor(lam, best.L @ columns[:, weights > EMPTY], best.floor)
    objective = best.objective()
    gap = max(0.0, 1 - search.dual / objective)
    return Solution(factor, objective, gap, gap <= tol, np.array(search.gaps))


def _settled(point: Point) -> bool:
    """Whether the floor explains most of this point's own gap."""
    return 1 - point.alignment / point.primal < 3 * point.bias


def _diagonal_factor(weights: np.ndarray) -> np.ndarray:
    r = len(weights)
    q = min(r, int(1.15 * np.count_nonzero(weights)) + 8)
    heaviest = np.argsort(-weights, kind="stable")[:q]
    return np.eye(r)[:, heaviest] * np.sqrt(np.maximum(weights[heaviest], _SPARE_WEIGHT))
