"""A uniform sample of the rows, reweighted to stand in for all of them on the driver."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksub.linalg.dense import row_norms
from dasksub.linalg.rowspace import RowSpace, row_space
from dasksub.lowrank.factor import Factor
from dasksub.lowrank.problem import Problem
from dasksub.lowrank.solver import Solution, solve
from dasksub.lowrank.sweep import Frame, Sums, sweep


@dataclass(frozen=True)
class Sample:
    rows: np.ndarray  # in random order
    space: RowSpace  # of all the data
    n_samples: int
    total_norm: float  # the lengths of all samples added up; lam times this has no units

    @classmethod
    def of(cls, X: np.ndarray, size: int = 4000, seed: int = 0) -> "Sample":
        """Sample rows that are held in memory."""
        drawn = np.random.default_rng(seed).permutation(len(X))[:size]
        return cls(X[drawn], row_space(X), len(X), float(row_norms(X).sum()))

    @cached_property
    def problem(self) -> Problem:
        unit, weight = self.total_norm / self.n_samples, self.n_samples / len(self.rows)
        coordinates = self.rows @ (self.space.basis / unit)
        if weight > 1:
            coordinates = _match_spectrum(coordinates, self.space.scales / unit / np.sqrt(weight))

        def weighted_sweep(frame: Frame) -> Sums:
            return Sums._make(weight * field for field in sweep(coordinates, frame))

        return Problem(self.space, self.n_samples, unit, weighted_sweep, reduced=True)

    def expected_rank(self, lam: float) -> int:
        """An estimate of the solution's rank that costs no pass."""
        return int(np.count_nonzero(self.problem.equal_shift_solution(lam)[0]))

    def solve(self, lam: float, tol: float, start: Factor | None = None) -> Solution:
        return solve(self.problem, lam, tol, start=start, max_passes=40)


def _match_spectrum(coordinates: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Stretch a sample to have the covariance of all the data, which removes most of its noise.

    A linear map keeps subspaces as subspaces. Directions that the sample all but missed are not
    blown up.
    """
    whitened = coordinates / scales
    spread, turn = np.linalg.eigh(whitened.T @ whitened)
    return whitened @ (turn / np.sqrt(np.maximum(spread, 0.1)) @ turn.T * scales)
