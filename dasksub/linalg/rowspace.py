"""The skinny SVD of a matrix of rows, from sums over its blocks."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from dasksub.data.matrices import Matrix, as_dense, is_sparse
from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import (
    SPARSE_TILE_ROWS,
    eigh_descending,
    row_squares,
    tiles,
    working_dtype,
)
from dasksub.linalg.products import product, transposed_product

# A float64 Gram matrix gives six digits of a singular value at this share of the largest.
_RESOLVED = 1e-5
# Directions under this share are measured again, as a matrix of their own, when any is unresolved.
_TAIL = 1e-3
# Two rounds resolve everything above this share.
_NEGLIGIBLE = 1e-10
# By the bytes of a float: a difference of squares under this share of them is mostly rounding.
_CANCELLED = {4: 1e-3, 8: 1e-8}
# Iterating on more axes than are wanted makes the wanted ones converge sooner.
SPARE_AXES = 16


@dataclass(frozen=True)
class RowSpace:
    """X = V diag(scales) basisᵀ at X's numerical rank r. V is as long as the data and not kept."""

    basis: np.ndarray  # d x r, orthonormal columns
    scales: np.ndarray  # r, descending

    @property
    def rank(self) -> int:
        return len(self.scales)


def gram(rows: Matrix, directions: np.ndarray | None = None) -> np.ndarray:
    """XᵀX in float64, for X the rows or their coordinates along `directions`."""
    width = rows.shape[1] if directions is None else directions.shape[1]
    total = np.zeros((width, width))
    size = max(SPARSE_TILE_ROWS if is_sparse(rows) else 1024, width)
    dtype = np.float64 if directions is None else _precision(rows)
    for _, tile in tiles(rows, dtype, size, sparse=directions is not None):
        part = tile if directions is None else _along(tile, directions)
        total += part.T @ part
    return total


def reduce_rows(rows: Matrix, basis: np.ndarray, unit: float, with_rest: bool) -> np.ndarray:
    """The rows' coordinates in an orthonormal basis and, if asked, then the length outside it."""
    d, r = basis.shape
    reduced = np.zeros((rows.shape[0], r + with_rest))
    for span, tile in tiles(rows, _precision(rows), sparse=True):
        inside = reduced[span, :r] = _along(tile, basis)
        if with_rest and r < d:
            squares = row_squares(tile)
            rest = squares - np.vecdot(inside, inside)
            cancelled = np.flatnonzero(rest < _CANCELLED[tile.dtype.itemsize] * squares)
            for some, values in tiles(tile[cancelled]):
                rest[cancelled[some]] = row_squares(values - inside[cancelled[some]] @ basis.T)
            reduced[span, r] = np.sqrt(rest)
    reduced /= unit
    return reduced


def _precision(rows: Matrix) -> type:
    """A sparse product is as slow as its bytes are many, so float32 rows are not made longer."""
    return np.float32 if is_sparse(rows) and rows.dtype == np.float32 else np.float64


def _along(tile: Matrix, directions: np.ndarray) -> np.ndarray:
    return product(tile, directions.astype(tile.dtype, copy=False)).astype(float, copy=False)


def power_step(rows: Matrix, directions: np.ndarray) -> np.ndarray:
    """XᵀX times the directions, in their precision, without forming XᵀX."""
    total = np.zeros_like(directions)
    for _, tile in tiles(rows, directions.dtype, sparse=True):
        total += transposed_product(tile, product(tile, directions))
    return total


def gram_block(block: Block, directions: np.ndarray | None) -> np.ndarray:
    return gram(block.rows, directions)


def power_block(block: Block, directions: np.ndarray) -> np.ndarray:
    return power_step(block.rows, directions)


def coordinates_block(block: Block, state: tuple[np.ndarray, float, bool]) -> np.ndarray:
    return reduce_rows(block.rows, *state)


GRAM, POWER_STEP = Reduction("gram", gram_block), Reduction("power", power_block)


def leading_row_space(
    rank: int,
    sample: Matrix,
    unit: float,
    seed: int,
    power_along: Callable[[np.ndarray], np.ndarray],
    gram_along: Callable[[np.ndarray], np.ndarray],
) -> RowSpace:
    """The row space of the data projected onto about its `rank` leading axes, in three passes.

    It is randomised subspace iteration. A sample of the rows, of typical length `unit`, takes the
    first step for free; the two callables are `power_step` and `gram` over all the rows.
    """
    d = sample.shape[1]
    dtype = working_dtype(sample.dtype, unit)
    directions = np.random.default_rng(seed).standard_normal((d, min(d, rank + SPARE_AXES)))
    for step in partial(power_step, sample), power_along, power_along:
        directions = np.linalg.qr(step((directions / unit).astype(dtype)).astype(float)).Q
    inner = tall_row_space(
        gram_along(directions), sample.dtype, lambda tail: gram_along(directions @ tail)
    )
    return RowSpace(directions @ inner.basis[:, :rank], inner.scales[:rank])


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


def wide_row_space(rows: Matrix) -> RowSpace:
    """The row space of rows held in memory, at a cost linear in their width."""
    X = rows.astype(np.float64, copy=False)
    squares, vectors = eigh_descending(as_dense(X @ X.T))
    # The basis is recovered by dividing by the scales, which needs them all well resolved.
    if squares[-1] > (10 * _RESOLVED) ** 2 * squares[0]:
        scales = np.sqrt(squares)
        return RowSpace(transposed_product(X, vectors / scales), scales)
    # The basis is as large as these dense rows.
    basis, scales, _ = np.linalg.svd(as_dense(X).T, full_matrices=False)
    return _above(_noise_level(scales, rows.dtype), basis, scales)


def row_space(rows: Matrix) -> RowSpace:
    """The row space of rows held in memory."""
    if rows.shape[0] < rows.shape[1]:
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
