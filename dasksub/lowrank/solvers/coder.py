"""What an LRR solution gives for any sample, seen or new: its code and its error."""

from dataclasses import dataclass

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse
from dasksub.linalg.dense import row_norms, tiles
from dasksub.linalg.products import product
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.solvers.norms import multipliers
from dasksub.lowrank.solvers.sweep import solve_shifts

# A residual found by subtracting squares is off by 1e-8, which matters only to errors near that.
_CANCELLATION_FLOOR = 1e-5
# A row with more than this share in its own representation stands alone.
LONE_LEVERAGE = 0.9
# A fixed schedule, so that a sample's code does not depend on the samples beside it.
_L1_WEIGHTS = 0.5 * 1.03 ** np.arange(150)


@dataclass(frozen=True)
class Coder:
    """Splits x into F z + e at the least |z|² / 2 + lam penalty(e), where F = B L.

    It is all that workers and saved models need. Lengths are in `unit`s, and F's squared singular
    values and the shift t in units of `unit / lam`.
    """

    error: str
    projection: np.ndarray  # d x q: from a sample to its embedding
    atom_projection: np.ndarray | None  # from an atom to its row of Z's left factor, if different
    axes: np.ndarray  # d x q: F's left singular vectors, which span the clean parts
    stiffness: np.ndarray  # q: F's squared singular values
    shift: float  # l21: the least t. fro: every sample's t. l1: a typical t
    unit: float
    lam: float

    def error_norms(self, rows: Matrix) -> np.ndarray:
        """The length of each sample's error: the paper's outlier score."""
        norms = np.empty(rows.shape[0])
        for span, tile in tiles(rows, np.float64, sparse=self.error != "l1"):
            norms[span] = self._split(tile)[1]
        return norms

    def leverages(self, rows: Matrix) -> np.ndarray:
        """Each row's share in its own representation: for a training sample, Z's diagonal."""
        return row_norms(product(rows, self.projection)) ** 2

    def outlier_scores(self, rows: Matrix, lone_length: float) -> np.ndarray:
        """The `error_norms`, but the whole length of any row above `lone_length` that stands alone.

        For a very long outlier a direction of its own costs Z less than an error, so it has none.
        """
        scores = self.error_norms(rows)
        if lone_length < np.inf:
            lengths = row_norms(rows)
            long = np.flatnonzero(lengths > lone_length)
            lone = long[self.leverages(rows[long]) > LONE_LEVERAGE]
            scores[lone] = np.maximum(scores[lone], lengths[lone])
        return scores

    def codes(self, rows: Matrix) -> np.ndarray:
        """Each sample's z: its row of Z's right factor."""
        codes = np.empty((rows.shape[0], len(self.stiffness)))
        gain = np.sqrt(self.stiffness * self.lam * self.unit)
        for span, tile in tiles(rows, np.float64, sparse=self.error != "l1"):
            codes[span] = self._split(tile)[0] * gain
        return codes

    def clean(self, codes: np.ndarray) -> np.ndarray:
        """The samples without their errors, from their codes."""
        return (codes * np.sqrt(self.stiffness * self.unit / self.lam)) @ self.axes.T

    def _split(self, tile: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The clean part's coordinates over the stiffness (m x q), and the error's length."""
        if self.error == "l1":
            return self._split_entrywise(tile / self.unit)
        P, rest = self._along_and_across(tile)
        P /= self.unit
        rest /= self.unit**2
        t = np.full(len(rest), self.shift)
        if self.error == "l21":
            solve_shifts(P, rest, self.stiffness, self.shift, t)
        P /= self.stiffness[:, None] + t
        return P.T, self.unit * np.sqrt(rest + np.einsum("ij,ij->j", P * t, P * t))

    def _along_and_across(self, tile: Matrix) -> tuple[np.ndarray, np.ndarray]:
        """The rows' coordinates as columns, and their squared lengths off the axes."""
        if is_sparse(tile):
            reduced = reduce_rows(tile, self.axes, 1, with_rest=True)
            return np.ascontiguousarray(reduced[:, :-1].T), reduced[:, -1] ** 2
        P = self.axes.T @ tile.T
        if self.error == "l21" and self.shift > _CANCELLATION_FLOOR:
            return P, np.maximum(np.vecdot(tile, tile) - np.einsum("ij,ij->j", P, P), 0)
        residual = tile - P.T @ self.axes.T
        return P, np.vecdot(residual, residual)

    def _split_entrywise(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Alternate between z and e, since l1 has no one-dimensional shortcut."""
        E, Y = np.zeros((2, *tile.shape))
        for weight in _L1_WEIGHTS / self.shift:
            Y /= weight
            P = (tile + Y - E) @ self.axes / (self.stiffness + 1 / weight)
            residual = tile - (P * self.stiffness) @ self.axes.T
            Q = residual + Y
            Y = multipliers("l1", Q, 1, weight)
            E = Q - Y / weight
        return P, self.unit * np.sqrt(np.vecdot(residual, residual))
