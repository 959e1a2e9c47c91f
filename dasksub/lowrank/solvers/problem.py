"""LRR as a smooth problem in the factor L: its value, gradient and bounds from one sweep.

f(L) = ½|L|² + ½ lam Σ (p·y + t - floor), with gradient (I - G) L and G = lam² S (Σ y yᵀ) S.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import brentq

from dasksub.linalg.dense import eigh_descending, largest_eigenvalue
from dasksub.linalg.rowspace import RowSpace
from dasksub.lowrank.solvers.factor import Factor
from dasksub.lowrank.solvers.sweep import Eigenbasis, Sums

# `eigh` is accurate to 1e-16 of the largest stiffness, which must stay far below the floor.
_EIGH_RANGE = 1e10
# With more columns for its rows than this, a QR costs a factor more than it saves.
_NEARLY_SQUARE = 0.75


@dataclass(frozen=True)
class Point:
    """All that follows from one sweep at the factor L."""

    L: np.ndarray
    floor: float
    value: float
    G: np.ndarray  # in the precision that the sweep ran in
    GL: np.ndarray
    curvature_root: np.ndarray  # F, where F Fᵀ is the mean of Bᵀ (C + t)⁻¹ B
    penalty: float  # lam |E|₂,₁
    alignment: float  # lam Σ p·y
    bias: float  # the relative gap that would remain if f were minimised at this floor
    rounding: float  # how many epsilons of relative error the sweep may have put into G

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.G.dtype).eps)

    @cached_property
    def gradient(self) -> np.ndarray:
        return self.L - self.GL

    @cached_property
    def spectrum(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights of L's principal columns, largest first, and the turn that gives them."""
        return eigh_descending(self.L.T @ self.L)

    @property
    def primal(self) -> float:
        """An upper bound on this solution's objective, tight at the optimum."""
        return float(np.vdot(self.L, self.L + self.GL)) / 2 + self.penalty

    @cached_property
    def infeasibility(self) -> float:
        """How far the multipliers y lie outside the dual's feasible set."""
        return max(0.0, np.sqrt(max(largest_eigenvalue(self.G), 0)) - 1)

    @property
    def dual(self) -> float:
        """A lower bound on the optimum."""
        return self.alignment / (1 + self.infeasibility)

    def objective(self) -> float:
        """|Z|* + lam |E|₂,₁ exactly; Z's squared singular values are the eigenvalues of M G M."""
        R = np.linalg.qr(self.L).R
        squares = np.linalg.eigvalsh(R @ (self.L.T @ self.GL) @ R.T)
        return float(np.sqrt(np.maximum(squares, 0)).sum()) + self.penalty


class Coverage(NamedTuple):
    """How the samples lie against a dictionary that is not simply the samples themselves.

    A sweep then sees one more coordinate: the length of what the dictionary cannot reach.
    """

    energies: np.ndarray  # about the sum of squares along each of the r + 1 coordinates
    separate: bool  # False if the atoms are the samples, cut down to a lower rank


@dataclass(frozen=True)
class Problem:
    """The data as the solver sees it: the dictionary's spectrum, and a way to sweep the samples."""

    space: RowSpace
    n_samples: int
    unit: float  # the mean length of a sample
    sweep: Callable[[Eigenbasis], Sums]
    reduced: bool = False  # whether `sweep` sees coordinates in the row space, over `unit`
    coverage: Coverage | None = None

    @cached_property
    def scales(self) -> np.ndarray:
        return self.space.scales / self.unit

    def equal_shift_solution(self, lam: float) -> tuple[np.ndarray, float]:
        """The diagonal of L Lᵀ, and t, if all samples shared one t. It is close, and free."""
        squares, lam = self.scales**2, lam * self.unit
        energies = self.coverage.energies if self.coverage else np.append(squares, 0)
        ceilings = np.append(1 / squares, np.inf)

        def excess(log_shift: float) -> float:
            lengths = np.minimum(ceilings, energies / np.exp(2 * log_shift))
            return float(np.log(lengths.sum() / (self.n_samples * lam**2)))

        most = np.log(np.sqrt(energies.sum() / self.n_samples) / lam) + 1
        shift = 0.0
        if excess(most - 60) > 0:
            shift = float(np.exp(brentq(excess, most - 60, most, xtol=1e-10)))
        return np.maximum(np.sqrt(energies[:-1] * squares) - shift, 0) / squares, shift * lam

    def factor(self, lam: float, L: np.ndarray, floor: float) -> Factor:
        separate = self.coverage is not None and self.coverage.separate
        shift = self.equal_shift_solution(lam)[1] if separate else None
        return Factor(lam, L, self.space, self.unit, floor, embedding_shift=shift)

    def evaluate(self, L: np.ndarray, lam: float, floor: float, dtype: type) -> Point:
        """Sweep the data once at L."""
        lam = lam * self.unit
        r, q = L.shape
        squaring_is_safe = lam * self.scales[0] ** 2 < _EIGH_RANGE * floor
        stiffness, Q = _principal_axes(np.sqrt(lam) * self.scales[:, None] * L, squaring_is_safe)
        axes = Q.T if self.reduced else Q.T @ self.space.basis.T / self.unit
        if self.coverage:
            axes = block_diag(axes, 1.0)
        stiffness = np.maximum(stiffness, 0)
        sums = self.sweep(Eigenbasis(axes.astype(dtype, order="C"), stiffness.astype(dtype), floor))

        SQ = ((lam * self.scales)[:, None] * Q).astype(dtype, copy=False)
        G = SQ @ sums.gram[:r, :r].astype(dtype, copy=False) @ SQ.T
        curvature = sums.curvature[np.minimum(np.arange(r), q)] / max(sums.weight, 1e-300)
        size = float(np.vdot(L, L))
        return Point(
            L=L,
            floor=floor,
            value=(size + lam * (sums.alignment + sums.slack)) / 2,
            G=G,
            GL=G @ L,
            curvature_root=SQ * np.sqrt(curvature / lam).astype(dtype),
            penalty=lam * sums.error,
            alignment=lam * sums.alignment,
            bias=lam * sums.bias / (size + lam * sums.error),
            # Rounded coordinates are divided by t, and G may be a difference of larger terms.
            rounding=max(curvature[-1], (np.vecdot(SQ.T, SQ.T) * np.diag(sums.gram)[:r]).max()),
        )


def _principal_axes(F: np.ndarray, squaring_is_safe: bool) -> tuple[np.ndarray, np.ndarray]:
    """The q squared singular values of the r x q matrix F, and r axes that begin with theirs."""
    r, q = F.shape
    if squaring_is_safe and q > _NEARLY_SQUARE * r:
        squares, Q = eigh_descending(F @ F.T)
        return squares[:q], Q
    Q, R = np.linalg.qr(F, mode="complete")
    if squaring_is_safe:
        squares, turn = np.linalg.eigh(R[:q] @ R[:q].T)
    else:
        turn, sigma, _ = np.linalg.svd(R[:q])
        squares = sigma**2
    Q[:, :q] = Q[:, :q] @ turn
    return squares, Q
