"""Tiles, lengths and small dense helpers shared by the methods."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import DTypeLike

from dasksub.data.matrices import Matrix, has_values, is_sparse, with_values

# Enough rows to keep GEMM at full rate, and few enough to stay in cache. Not a power of two:
# a transposed tile would map all its features to the same cache sets.
TILE_ROWS = 1040
# A dense tile of sparse rows has at most this many values.
TILE_VALUES = 1 << 21
# A product with sparse rows goes through all of the other matrix, so their runs are longer.
SPARSE_TILE_ROWS = 8 * TILE_ROWS


def tiles(
    rows: Any, dtype: DTypeLike | None = None, size: int | None = None, *, sparse: bool = False
) -> Iterator[tuple[slice, Any]]:
    """The one way to walk rows: each run of them, and its values, valid until the next.

    With a `dtype` the values are of that type and contiguous, and else as they are. Sparse rows
    are made dense, in shorter runs if they are wide, unless the caller takes them `sparse`.
    """
    size = size or (SPARSE_TILE_ROWS if sparse and is_sparse(rows) else TILE_ROWS)
    if is_sparse(rows):
        yield from _sparse_tiles(rows, dtype, size if sparse else _dense_rows([rows], size), sparse)
        return
    ready = dtype is None or (rows.dtype == dtype and rows.flags.c_contiguous)
    buffer = np.empty((0 if ready else min(size, len(rows)), rows.shape[1]), dtype)
    for start in range(0, len(rows), size):
        span = slice(start, min(start + size, len(rows)))
        if ready:
            yield span, rows[span]
        else:
            tile = buffer[: span.stop - start]
            tile[...] = rows[span]
            yield span, tile


def _sparse_tiles(
    rows: Any, dtype: DTypeLike | None, size: int, sparse: bool
) -> Iterator[tuple[slice, Any]]:
    for start in range(0, rows.shape[0], size):
        span = slice(start, min(start + size, rows.shape[0]))
        starts = rows.indptr[start : span.stop + 1]
        own = slice(starts[0], starts[-1])
        parts = np.asarray(rows.data[own], dtype), rows.indices[own], starts - starts[0]
        tile = scipy.sparse.csr_array(parts, (span.stop - start, rows.shape[1]))
        yield span, tile if sparse else tile.toarray()


def _dense_rows(views: Sequence[Matrix], most: int) -> int:
    width = sum(view.shape[1] for view in views if is_sparse(view))
    return min(most, max(1, TILE_VALUES // width)) if width else most


def even_step(n_rows: int, most: int) -> int:
    """The size of the fewest tiles of at most so many rows, with no short one at the end."""
    return -(-n_rows // -(-n_rows // most))


def joint_tiles(
    views: Sequence[Matrix], size: int, *, sparse: bool = False
) -> Iterator[tuple[slice, list[Any]]]:
    """`tiles` of several arrays that have the same rows."""
    size = size if sparse else _dense_rows(views, size)
    for each in zip(*(tiles(view, size=size, sparse=sparse) for view in views), strict=True):
        yield each[0][0], [tile for _, tile in each]


def working_dtype(stored: DTypeLike, length: float) -> type:
    """The cheapest precision that keeps what rows of this dtype and typical length can say."""
    return np.float32 if np.dtype(stored).itemsize <= 4 and 1e-15 < length < 1e15 else np.float64


def row_squares(rows: Any) -> np.ndarray:
    """Each row's squared length: for dense floats in their own precision, and else in float64."""
    if not is_sparse(rows):
        return np.vecdot(rows, rows)
    squares = np.zeros(rows.shape[0])
    for span, tile in tiles(rows, np.float64, TILE_ROWS, sparse=True):
        filled = has_values(tile)
        squares[span][filled] = np.add.reduceat(np.square(tile.data), tile.indptr[:-1][filled])
    return squares


def row_norms(rows: Matrix) -> np.ndarray:
    """Each row's length, in float64 and without a copy of the rows."""
    if is_sparse(rows):
        return np.sqrt(row_squares(rows))
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64, casting="same_kind"))


def column_ranges(rows: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's least value and its greatest."""
    if not is_sparse(rows):
        return rows.min(axis=0), rows.max(axis=0)
    low = np.zeros(rows.shape[1], rows.dtype)
    # Only a feature that no row lacks may do without zero, and then the first row has it.
    full = np.flatnonzero(np.bincount(rows.indices) == rows.shape[0])
    low[full] = rows[:1, full].toarray()[0]
    high = low.copy()
    np.minimum.at(low, rows.indices, rows.data)
    np.maximum.at(high, rows.indices, rows.data)
    return low, high


def unit_rows(rows: Any) -> Any:
    """Scale each row to length 1, leaving zero rows as they are."""
    if is_sparse(rows):
        lengths = row_norms(rows).astype(np.result_type(rows.dtype, np.float32))
        each = np.repeat(np.where(lengths > 0, lengths, 1), np.diff(rows.indptr))
        return with_values(rows, rows.data / each)
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def eigh_descending(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of a symmetric matrix, largest first, and its eigenvectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1].copy(), vectors[:, ::-1].copy()


def largest_eigenvalue(matrix: np.ndarray) -> float:
    """The top of a symmetric matrix's spectrum, without the cost of eigenvectors."""
    return float(scipy.linalg.eigvalsh(matrix, driver="evd", check_finite=False)[-1])
