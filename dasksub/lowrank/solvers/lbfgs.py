"""The solver's next move: preconditioned L-BFGS on a factor whose rank adapts."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.linalg

from dasksub.linalg.dense import eigh_descending
from dasksub.lowrank.solvers.problem import Point

_MEMORY = 12
# Directions about to enter or leave the solution have almost no curvature; this bounds their steps.
_DAMPING = 0.05
# Samples at the floor put kinks in f, so the model of its curvature deserves less trust.
_DAMPING_AT_KINKS = 0.5
_KINK_BIAS = 1e-5
# A direction of L Lᵀ, whose eigenvalues reach about 1, may be cut off only below this weight.
_FAINT = 0.01
# Below this infeasibility the preconditioner keeps its basis.
_BASIS_SETTLED = 0.03
# A column of less weight is zero but for rounding.
EMPTY = 1e-13


@dataclass
class Lbfgs:
    """Proposes moves from a point, and learns the curvature from those that were taken."""

    pairs: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    rows: np.ndarray | None = None

    def learn(self, before: Point, after: Point) -> None:
        move, change = after.L - before.L, after.gradient - before.gradient
        if np.vdot(move, change) > 0:
            self.pairs = [*self.pairs[1 - _MEMORY :], (move, change)]

    def propose(self, point: Point, stalled: bool) -> tuple[Point, np.ndarray]:
        """The same point, perhaps with fewer or more columns, and the move to try from it."""
        weights, columns = point.spectrum
        live = int(np.count_nonzero(weights > EMPTY))
        if live < 0.85 * len(weights):
            point = self._recast(point, columns[:, :live])
            weights, columns = weights[:live], np.eye(live)
        directions, pull = _pull(point, weights, columns)
        # The costliest step on the driver; near the optimum the basis hardly changes.
        if self.rows is None or stalled or point.infeasibility > _BASIS_SETTLED:
            curvature = point.curvature_root @ point.curvature_root.T
            # SciPy keeps float32, where NumPy would take twice as long in float64.
            self.rows = scipy.linalg.eigh(curvature, driver="evd", check_finite=False)[1]
        precondition = _preconditioner(point, self.rows, columns, weights * pull)
        move = self._quasi_newton(point.gradient, precondition)

        # L-BFGS only ever shrinks an unwanted column; cutting it off gives the exact rank.
        dead = columns[:, _unwanted(point, weights, directions, pull)]
        move -= (point.L + move) @ dead @ dead.T

        if stalled:
            fresh = _missing_columns(point, directions[:, weights > _FAINT / 10])
            if fresh.size:
                live = int(np.count_nonzero(weights > EMPTY))
                fresh = fresh[:, : len(point.L) - live]
                wider = np.hstack([columns[:, :live], np.zeros((len(weights), fresh.shape[1]))])
                point, move = self._recast(point, wider), move @ wider
                move[:, live:] = fresh
        return point, move

    def _recast(self, point: Point, columns: np.ndarray) -> Point:
        """Turn, drop or pad L's columns, which leaves L Lᵀ and so the point as they are."""
        self.pairs = [(move @ columns, change @ columns) for move, change in self.pairs]
        self.pairs = [pair for pair in self.pairs if np.vdot(*pair) > 0]
        return replace(point, L=point.L @ columns, GL=point.GL @ columns)

    def _quasi_newton(
        self, gradient: np.ndarray, precondition: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """The L-BFGS two-loop recursion."""
        if not self.pairs:
            return -precondition(gradient)
        step, shares = -gradient, []
        for move, change in reversed(self.pairs):
            shares.append(np.vdot(move, step) / np.vdot(move, change))
            step -= shares[-1] * change
        move, change = self.pairs[-1]
        step = precondition(step) * (np.vdot(move, change) / np.vdot(change, precondition(change)))
        for (move, change), share in zip(self.pairs, reversed(shares), strict=True):
            step += (share - np.vdot(change, step) / np.vdot(move, change)) * move
        return step


def trimmed(point: Point) -> np.ndarray | None:
    """L without the faint columns that the optimum will not have, or None if it has none."""
    weights, columns = point.spectrum
    unwanted = _unwanted(point, weights, *_pull(point, weights, columns))
    return point.L @ columns[:, ~unwanted] if np.any(weights[unwanted] > EMPTY) else None


def _pull(point: Point, weights: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvectors of L Lᵀ, and G along each: 1 at the optimum, and less if it is too heavy."""
    columns = columns / np.sqrt(np.maximum(weights, EMPTY))
    directions = point.L @ columns
    return directions, np.vecdot(directions.T, (point.GL @ columns).T)


def _unwanted(
    point: Point, weights: np.ndarray, directions: np.ndarray, pull: np.ndarray
) -> np.ndarray:
    best = weights + _best_change(point, directions, pull) / 2
    return (weights < _FAINT) & ((best < 0) | (pull < 0.5))


def _preconditioner(
    point: Point, rows: np.ndarray, columns: np.ndarray, loads: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Invert a Kronecker model of the Hessian, D -> (I - G) D + A D (Lᵀ G L).

    `rows` and `columns` nearly diagonalise A and Lᵀ G L, and `loads` is the latter's diagonal.
    """
    dtype = point.G.dtype
    rows, columns = rows.astype(dtype, copy=False), columns.astype(dtype, copy=False)
    spread, along = rows.T @ point.curvature_root, rows.T @ point.L.astype(dtype)
    softness = np.vecdot(spread, spread)
    slack = np.abs(1 - np.vecdot(rows.T, rows.T @ point.G))
    damping = _DAMPING_AT_KINKS if point.bias > _KINK_BIAS else _DAMPING
    # Along directions that L already holds, a step changes L Lᵀ on both sides: up to four times
    # the curvature.
    held = np.minimum(1, softness * np.vecdot(along, along))
    bending = np.outer(softness * (1.3 + 2.5 * held), np.maximum(loads, 0))
    gain = (1 / (slack[:, None] + damping + bending)).astype(dtype)

    def precondition(step: np.ndarray) -> np.ndarray:
        scaled = rows.T @ step.astype(dtype) @ columns * gain
        return (rows @ scaled @ columns.T).astype(np.float64)

    return precondition


def _best_change(point: Point, directions: np.ndarray, pull: np.ndarray) -> np.ndarray:
    """The weight to add along each direction alone: its pull then falls as 1 / (1 + a m)²."""
    spread = directions.T.astype(point.G.dtype) @ point.curvature_root
    return (np.sqrt(np.maximum(pull, 0)) - 1) / np.maximum(np.vecdot(spread, spread), 1e-3)


def _missing_columns(point: Point, held: np.ndarray) -> np.ndarray:
    """New columns along the directions outside `held` that cause the infeasibility."""
    outside = np.linalg.qr(held, mode="complete").Q[:, held.shape[1] :]
    pull, turn = eigh_descending(outside.T @ point.G @ outside)
    if not len(pull) or pull[0] <= (1 + point.infeasibility / 2) ** 2:
        return outside[:, :0]
    wanted = pull > 1
    directions = outside @ turn[:, wanted]
    return directions * np.sqrt(np.minimum(_best_change(point, directions, pull[wanted]), 1))
