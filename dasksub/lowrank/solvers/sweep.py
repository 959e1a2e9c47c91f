"""The column-parallel l2,1 step: the workers' share of the LRR solver.

For a fixed factor, a sample with coordinates p in the eigenbasis of C = B L Lᵀ Bᵀ needs the one
t >= floor at which y = p / (c + t) has unit length (t = floor if it is already shorter). Its
error is t y. Lengths here are in units of the mean sample, and y in units of lam, so that nothing
overflows in float32 whatever the scale of the data.
"""

from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix
from dasksub.engine.compiler import compiled
from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import TILE_ROWS, tiles

# Reordered sums let loops vectorise; the flags that assume finite values stay off.
_loop = compiled(error_model="numpy", fastmath={"reassoc", "contract", "nsz", "arcp"})
_NEWTON_STEPS = 60


class Eigenbasis(NamedTuple):
    """What a sweep needs to know of the factor. The arrays' dtype is the working precision."""

    axes: np.ndarray  # r x d: C's eigenvectors, the q with a stiffness first, over the unit length
    stiffness: np.ndarray  # q: the eigenvalues c
    floor: float


class Sums(NamedTuple):
    """What a sweep returns; each field adds up across blocks."""

    gram: np.ndarray  # Σ y yᵀ
    curvature: np.ndarray  # Σ w / (c + t) for each c and then for c = 0, with w = Σ c y²
    weight: float  # Σ w
    alignment: float  # Σ p·y
    slack: float  # Σ (t - floor)
    error: float  # Σ |e|
    bias: float  # Σ |e| (1 - |y|): the part of the duality gap that the floor causes


@_loop
def solve_shifts(
    P: np.ndarray, rest: np.ndarray, stiffness: np.ndarray, floor: float, t: np.ndarray
) -> None:
    """Fill `t` for the columns of P. `rest` is each sample's squared length off the stiff axes."""
    m, q = len(t), len(stiffness)
    one, zero = t.dtype.type(1), t.dtype.type(0)
    # Newton converges quadratically, so the error after such a step is at rounding level.
    close = t.dtype.type(np.sqrt(np.finfo(t.dtype).eps))
    length, slope = np.empty(m, t.dtype), np.empty(m, t.dtype)
    for j in range(m):
        t[j] = max(t.dtype.type(floor), np.sqrt(rest[j]))
    # Newton on 1/|y(t)| - 1 rises monotonically from that lower bound. All samples step together,
    # which vectorises across them.
    for _ in range(_NEWTON_STEPS):
        for j in range(m):
            inverse = one / t[j]
            length[j] = rest[j] * inverse * inverse
            slope[j] = length[j] * inverse
        for i in range(q):
            c, p = stiffness[i], P[i]
            for j in range(m):
                inverse = one / (c + t[j])
                y = p[j] * inverse
                length[j] += y * y
                slope[j] += y * y * inverse
        moving = 0
        for j in range(m):
            excess = np.sqrt(length[j]) - one
            t[j] += excess * length[j] / slope[j] if excess > zero else zero
            moving += excess > close
        if moving == 0:
            break


@_loop
def _shrink(
    P: np.ndarray, stiffness: np.ndarray, floor: float, curvature: np.ndarray, totals: np.ndarray
) -> None:
    """Turn the columns p of P into y in place, and add their share to the scalar sums."""
    r, m = P.shape
    q = len(stiffness)
    one, zero = P.dtype.type(1), P.dtype.type(0)
    rest, t = np.zeros(m, P.dtype), np.empty(m, P.dtype)
    for i in range(q, r):
        p = P[i]
        for j in range(m):
            rest[j] += p[j] * p[j]
    solve_shifts(P, rest, stiffness, floor, t)

    softness = one / t
    length, weight = rest * softness * softness, np.zeros(m, P.dtype)
    for i in range(q):
        c, p = stiffness[i], P[i]
        for j in range(m):
            y = p[j] / (c + t[j])
            p[j] = y
            length[j] += y * y
            weight[j] += c * y * y
    for i in range(q, r):
        p = P[i]
        for j in range(m):
            p[j] *= softness[j]
    for i in range(q + 1):
        c, total = stiffness[i] if i < q else zero, zero
        for j in range(m):
            total += weight[j] / (c + t[j])
        curvature[i] += total
    for j in range(m):
        shift, square = np.float64(t[j]), np.float64(length[j])
        error = shift * np.sqrt(square)
        totals[0] += weight[j]
        totals[1] += weight[j] + shift * square
        totals[2] += shift - floor
        totals[3] += error
        totals[4] += error * (1 - np.sqrt(square))


def sweep(rows: Matrix, eigenbasis: Eigenbasis) -> Sums:
    """One GEMM, the scalar solves and one SYRK for each tile of the rows."""
    axes, stiffness, floor = eigenbasis
    r = len(axes)
    gram, part = np.zeros((r, r)), np.empty((r, r), axes.dtype)
    curvature, totals = np.zeros(len(stiffness) + 1), np.zeros(5)
    buffer = np.empty(r * min(TILE_ROWS, rows.shape[0]), axes.dtype)
    for _, tile in tiles(rows, axes.dtype):
        P = np.matmul(axes, tile.T, out=buffer[: r * len(tile)].reshape(r, len(tile)))
        _shrink(P, stiffness, floor, curvature, totals)
        gram += np.matmul(P, P.T, out=part)
    return Sums(gram, curvature, *totals)


def sweep_block(block: Block, eigenbasis: Eigenbasis) -> Sums:
    return sweep(block.rows, eigenbasis)


SWEEP = Reduction("sweep", sweep_block)
