"""An LRR solution as a small factor, and what it gives for any sample, seen or new."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksub.linalg.dense import tiles
from dasksub.linalg.rowspace import RowSpace
from dasksub.lowrank.sweep import solve_shifts

# A residual found by subtracting squares is off by 1e-8, which matters only to errors near that.
_CANCELLATION_FLOOR = 1e-5


@dataclass(frozen=True)
class Coder:
    """Splits samples into clean part and error. It is all that workers and saved models need."""

    projection: np.ndarray  # d x q: a sample's row of Z's left factor
    axes: np.ndarray  # d x q: an orthonormal basis of the clean parts
    stiffness: np.ndarray  # q: as in a sweep
    floor: float
    unit: float
    lam: float

    def cheapest_dtype(self, stored: np.dtype) -> type:
        """A precision that keeps what data stored so can say, for sums of squares near one."""
        return np.float32 if stored.itemsize <= 4 and 1e-15 < self.unit < 1e15 else np.float64

    def _step(self, tile: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The l2,1 step in float64: y along the axes (q x m), t, and the error's length."""
        P = self.axes.T @ tile.T
        if self.floor > _CANCELLATION_FLOOR:
            rest = np.maximum(np.vecdot(tile, tile) - np.einsum("ij,ij->j", P, P), 0)
        else:
            residual = tile - P.T @ self.axes.T
            rest = np.vecdot(residual, residual)
        P /= self.unit
        rest /= self.unit**2
        t = np.empty(len(tile))
        solve_shifts(P, rest, self.stiffness, self.floor, t)
        P /= self.stiffness[:, None] + t
        return P, t, self.unit * np.sqrt(rest + t * t * np.einsum("ij,ij->j", P, P))

    def error_norms(self, rows: np.ndarray) -> np.ndarray:
        """The length of each sample's error: the paper's outlier score."""
        norms = np.empty(len(rows))
        for span, tile in tiles(rows, np.float64):
            norms[span] = self._step(tile)[2]
        return norms

    def codes(self, rows: np.ndarray) -> np.ndarray:
        """Each sample's row of Z's right factor."""
        codes = np.empty((len(rows), len(self.stiffness)))
        gain = np.sqrt(self.stiffness * self.lam * self.unit)
        for span, tile in tiles(rows, np.float64):
            codes[span] = self._step(tile)[0].T * gain
        return codes

    def clean(self, codes: np.ndarray) -> np.ndarray:
        """The samples without their errors, from their codes."""
        return (codes * np.sqrt(self.stiffness * self.unit / self.lam)) @ self.axes.T


@dataclass(frozen=True)
class Factor:
    """Z = (V L) Wᵀ for the data X = V S Uᵀ, where each row of W follows from its sample and L."""

    lam: float
    L: np.ndarray  # r x q
    space: RowSpace
    unit: float  # the mean length of a sample
    floor: float  # the least shift t, in that unit

    @cached_property
    def coder(self) -> Coder:
        basis, scales = self.space.basis, self.space.scales
        Q, sigma, turn = np.linalg.svd(scales[:, None] * self.L, full_matrices=False)
        axes = basis @ Q
        # LAPACK's signs depend on rounding; these do not.
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(sigma))])
        return Coder(
            projection=basis @ (self.L @ turn.T * signs / scales[:, None]),
            axes=axes * signs,
            stiffness=sigma**2 * self.lam / self.unit,
            floor=self.floor,
            unit=self.unit,
            lam=self.lam,
        )

    @property
    def projection(self) -> np.ndarray:
        """The d x q map from a sample to the paper's embedding, before scaling to unit length."""
        return self.coder.projection

    def error_norms(self, rows: np.ndarray) -> np.ndarray:
        return self.coder.error_norms(rows)
