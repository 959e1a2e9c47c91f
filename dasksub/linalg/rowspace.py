"""The skinny SVD of a matrix of rows, from sums over its blocks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dasksub.linalg.dense import eigh_descending, tiles

# A float64 Gram matrix gives six digits of a singular value at this share of the largest.
_RESOLVED = 1e-5
# Directions under this share are measured again, as a matrix of their own, when any is unresolved.
_TAIL = 1e-3
# Two rounds resolve everything above this share.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class RowSpace:
    """X = V diag(scales) basisᵀ at X's numerical rank r. V is as long as the data and not kept."""

    basis: np.ndarray  # d x r, orthonormal columns
    scales: np.ndarray  # r, descending

    @property
    def rank(self) -> int:
        return len(self.scales)


def gram(rows: np.ndarray, directions: np.ndarray | None = None) -> np.ndarray:
    """XᵀX in float64, for X the rows or their coordinates along `directions`."""
    width = rows.shape[1] if directions is None else directions.shape[1]
    total = np.zeros((width, width))
    for _, tile in tiles(rows, np.float64, max(1024, width)):
        part = tile if directions is None else tile @ directions
        total += part.T @ part
    return total


def tall_row_space(
    total: np.ndarray, dtype: DTypeLike, gram_along: Callable[[np.ndarray], np.ndarray]
) -> RowSpace:
    """The row space from the Gram matrix `total` of data stored as `dtype`.

    `gram_along(directions)` costs a pass over the data, and is called only when the spectrum
    reaches below what a Gram matrix resolves.
    """
    used = np.flatnonzero(np.diag(total) > 0)
    squares, vectors = eigh_descending(total[np.ix_(used, used)])
    basis = np.zeros((len(total), len(used)))
    basis[used] = vectors
    scales = np.sqrt(np.maximum(squares, 0))
    if not len(used):
        return RowSpace(basis, scales)
    noise = _noise_level(scales, dtype)
    blur = np.sqrt(np.finfo(float).eps) * scales[0]
    if np.any((scales < _RESOLVED * scales[0]) & (scales + 3 * blur > noise)):
        tail = scales < _TAIL * scales[0]
        squares, vectors = eigh_descending(gram_along(basis[:, tail]))
        basis[:, tail] = basis[:, tail] @ vectors
        scales[tail] = np.sqrt(np.maximum(squares, 0))
    return _above(noise, basis, scales)


def wide_row_space(rows: np.ndarray) -> RowSpace:
    """The row space of rows held in memory, at a cost linear in their width."""
    X = np.asarray(rows, np.float64)
    squares, vectors = eigh_descending(X @ X.T)
    # The basis is recovered by dividing by the scales, which needs them all well resolved.
    if squares[-1] > (10 * _RESOLVED) ** 2 * squares[0]:
        scales = np.sqrt(squares)
        return RowSpace(X.T @ (vectors / scales), scales)
    basis, scales, _ = np.linalg.svd(X.T, full_matrices=False)
    return _above(_noise_level(scales, rows.dtype), basis, scales)


def row_space(rows: np.ndarray) -> RowSpace:
    """The row space of rows held in memory."""
    if len(rows) < rows.shape[1]:
        return wide_row_space(rows)
    return tall_row_space(gram(rows), rows.dtype, lambda directions: gram(rows, directions))


def _noise_level(scales: np.ndarray, dtype: DTypeLike) -> float:
    """The singular value that storing the data as `dtype` could have produced from nothing."""
    single = np.dtype(dtype).kind == "f" and np.dtype(dtype).itemsize < 8
    rounding = np.finfo(np.float32).eps * np.linalg.norm(scales) if single else 0.0
    return float(max(rounding, _NEGLIGIBLE * scales[0]))


def _above(noise: float, basis: np.ndarray, scales: np.ndarray) -> RowSpace:
    keep = np.argsort(-scales, kind="stable")[: np.count_nonzero(scales > noise)]
    return RowSpace(np.ascontiguousarray(basis[:, keep]), scales[keep])
