"""An LRR solution as one small matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksub.linalg.rowspace import RowSpace
from dasksub.lowrank.solvers.coder import Coder

# Singular values of Z below this are spare columns that a loose solve has not yet emptied.
_MIN_WEIGHT = 0.1


@dataclass(frozen=True)
class Factor:
    """Z = (V L) Cᵀ for the dictionary V S Uᵀ, where each row of C follows from its sample and L."""

    lam: float
    L: np.ndarray  # r x q
    space: RowSpace
    unit: float  # the mean length of a sample
    floor: float  # the `Coder`'s shift
    error: str = "l21"
    # Samples that are not the atoms have no row of V L. They are embedded by the code that they
    # would get at this typical shift, which for the atoms themselves comes to nearly the same.
    embedding_shift: float | None = None

    @cached_property
    def coder(self) -> Coder:
        basis, scales = self.space.basis, self.space.scales
        Q, sigma, turn = np.linalg.svd(scales[:, None] * self.L, full_matrices=False)
        axes = basis @ Q
        # LAPACK's signs depend on rounding; these do not.
        signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(sigma))])
        axes *= signs
        left = basis @ (self.L @ turn.T * signs / scales[:, None])
        stiffness = sigma**2 * self.lam / self.unit
        projection, atom_projection = left, None
        if self.embedding_shift is not None:
            kept = stiffness / (stiffness + self.embedding_shift)
            projection, atom_projection = axes * (kept / sigma), left
        return Coder(
            self.error,
            projection,
            atom_projection,
            axes,
            stiffness,
            self.floor,
            self.unit,
            self.lam,
        )

    @property
    def projection(self) -> np.ndarray:
        """The d x q map from a sample to the paper's embedding, before scaling to unit length."""
        return self.coder.projection

    @property
    def firm_rank(self) -> int:
        """The rank without spare columns."""
        return int(np.count_nonzero(np.vecdot(self.L.T, self.L.T) > _MIN_WEIGHT))

    def error_norms(self, rows: np.ndarray) -> np.ndarray:
        return self.coder.error_norms(rows)


@dataclass(frozen=True)
class Solution:
    factor: Factor
    objective: float
    gap: float  # the objective is at most this share above the optimum
    converged: bool
    gaps: np.ndarray  # after each pass; NaN where a solver did not measure it
