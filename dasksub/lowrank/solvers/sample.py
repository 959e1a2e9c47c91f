"""A uniform sample of the rows, reweighted to stand in for all of them on the driver."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dasksub.data.matrices import Matrix
from dasksub.linalg.dense import row_norms
from dasksub.linalg.rowspace import RowSpace, reduce_rows, row_space
from dasksub.lowrank.solvers.factor import Factor, Solution
from dasksub.lowrank.solvers.factored import Report, solve
from dasksub.lowrank.solvers.problem import Coverage, Problem
from dasksub.lowrank.solvers.sweep import Eigenbasis, Sums, sweep

# In medians of the rows' lengths.
_VERY_LONG = 10
_SOLVED_ROWS = 4000


@dataclass(frozen=True)
class Sample:
    drawn: Matrix  # in random order
    space: RowSpace  # of the whole dictionary
    n_samples: int
    total_norm: float  # the lengths of all samples added up; lam times this has no units
    # The dictionary: the samples themselves, the samples cut to a lower rank, or another matrix.
    atoms: Literal["same", "truncated", "separate"] = "same"

    @classmethod
    def of(cls, X: np.ndarray, size: int = _SOLVED_ROWS, seed: int = 0) -> Sample:
        """Sample rows that are held in memory."""
        drawn = np.random.default_rng(seed).permutation(len(X))[:size]
        return cls(X[drawn], row_space(X), len(X), float(row_norms(X).sum()))

    @property
    def rows(self) -> Matrix:
        """Those that are solved on."""
        return self.drawn[:_SOLVED_ROWS]

    @property
    def unit(self) -> float:
        return self.total_norm / self.n_samples

    @cached_property
    def ordinary_norm(self) -> float:
        """`total_norm`, unless a few very long rows make up most of it."""
        lengths = row_norms(self.rows)
        clipped = np.minimum(lengths, _VERY_LONG * np.median(lengths))
        return min(self.total_norm, 2 * self.n_samples * float(clipped.mean())) or self.total_norm

    @cached_property
    def problem(self) -> Problem:
        weight, coverage = self.n_samples / self.rows.shape[0], None
        coordinates = reduce_rows(self.rows, self.space.basis, self.unit, self.atoms != "same")
        if self.atoms != "same":
            energies = weight * np.vecdot(coordinates.T, coordinates.T)
            coverage = Coverage(energies, self.atoms == "separate")
        elif weight > 1:
            scales = self.space.scales / self.unit / np.sqrt(weight)
            coordinates = _match_spectrum(coordinates, scales)

        def weighted_sweep(eigenbasis: Eigenbasis) -> Sums:
            return Sums._make(weight * field for field in sweep(coordinates, eigenbasis))

        return Problem(self.space, self.n_samples, self.unit, weighted_sweep, True, coverage)

    def expected_rank(self, lam: float) -> int:
        """An estimate of the solution's rank that costs no pass."""
        return int(np.count_nonzero(self.problem.equal_shift_solution(lam)[0]))

    def solve(
        self, lam: float, tol: float, start: Factor | None = None, report: Report | None = None
    ) -> Solution:
        return solve(self.problem, lam, tol, start=start, max_passes=40, report=report)


def _match_spectrum(coordinates: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Stretch a sample to have the covariance of all the data, which removes most of its noise.

    A linear map keeps subspaces as subspaces. Directions that the sample all but missed are not
    blown up.
    """
    whitened = coordinates / scales
    spread, turn = np.linalg.eigh(whitened.T @ whitened)
    return whitened @ (turn / np.sqrt(np.maximum(spread, 0.1)) @ turn.T * scales)
