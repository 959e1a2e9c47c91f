"""Small dense helpers shared by the methods."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

# Enough rows to keep GEMM at full rate, and few enough to stay in cache. Not a power of two:
# a transposed tile would map all its features to the same cache sets.
TILE_ROWS = 1040


def tiles(
    rows: np.ndarray, dtype: DTypeLike | None = None, size: int = TILE_ROWS
) -> Iterator[tuple[slice, np.ndarray]]:
    """The one way to walk rows: each run of them, and its values, valid until the next.

    With a `dtype` the values are of that type and contiguous, and else as they are.
    """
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


def even_step(n_rows: int, most: int) -> int:
    """The size of the fewest tiles of at most so many rows, with no short one at the end."""
    return -(-n_rows // -(-n_rows // most))


def joint_tiles(views: Sequence[np.ndarray], size: int) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """`tiles` of several arrays that have the same rows."""
    for each in zip(*(tiles(view, size=size) for view in views), strict=True):
        yield each[0][0], [tile for _, tile in each]


def working_dtype(stored: DTypeLike, length: float) -> type:
    """The cheapest precision that keeps what rows of this dtype and typical length can say."""
    return np.float32 if np.dtype(stored).itemsize <= 4 and 1e-15 < length < 1e15 else np.float64


def row_norms(rows: np.ndarray) -> np.ndarray:
    """Each row's length, in float64 and without a copy of the rows."""
    return np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64, casting="same_kind"))


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, leaving zero rows as they are."""
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return rows / np.where(lengths > 0, lengths, 1)[:, None]


def eigh_descending(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues of a symmetric matrix, largest first, and its eigenvectors as columns."""
    values, vectors = np.linalg.eigh(matrix)
    return values[::-1].copy(), vectors[:, ::-1].copy()


def largest_eigenvalue(matrix: np.ndarray) -> float:
    """The top of a symmetric matrix's spectrum, without the cost of eigenvectors."""
    return float(scipy.linalg.eigvalsh(matrix, driver="evd", check_finite=False)[-1])
