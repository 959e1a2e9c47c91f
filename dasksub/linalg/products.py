"""Products of rows, dense or sparse, with dense matrices. Sparse ones cost by the entry."""

from typing import Any

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, read_only
from dasksub.engine.compiler import compiled

_loop = compiled(allocates=False, fastmath={"reassoc", "contract"})


def product(rows: Matrix, matrix: np.ndarray) -> np.ndarray:
    """`rows @ matrix`. For sparse rows it is fastest with a matrix in C order."""
    if not is_sparse(rows) or matrix.ndim == 1:
        return rows @ matrix
    return _through(_gather, rows, matrix, *rows.shape)


def transposed_product(rows: Matrix, matrix: np.ndarray) -> np.ndarray:
    """`rows.T @ matrix`."""
    if not is_sparse(rows) or matrix.ndim == 1:
        return rows.T @ matrix
    return _through(_scatter, rows, matrix, *rows.shape[::-1])


def _through(loop: Any, rows: Any, matrix: np.ndarray, height: int, inner: int) -> np.ndarray:
    if len(matrix) != inner:
        raise ValueError(f"cannot multiply {inner} columns by {len(matrix)} rows")
    dtype = np.result_type(rows.dtype, matrix.dtype, np.float32)
    out = np.zeros((height, matrix.shape[1]), dtype)
    values, matrix = np.asarray(rows.data, dtype), np.ascontiguousarray(matrix, dtype)
    # Numba would compile again for each mix of arrays that can be written and that cannot.
    loop(*map(read_only, (values, rows.indices, rows.indptr, matrix)), out)
    return out


@_loop
def _gather(
    values: np.ndarray, indices: np.ndarray, starts: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(out)):
        total, at, stop = out[i], starts[i], starts[i + 1]
        # Four entries at a time are fetched from memory together.
        while at + 4 <= stop:
            a, b = matrix[indices[at]], matrix[indices[at + 1]]
            c, d = matrix[indices[at + 2]], matrix[indices[at + 3]]
            u, v, w, x = values[at], values[at + 1], values[at + 2], values[at + 3]
            for j in range(len(total)):
                total[j] += u * a[j] + v * b[j] + w * c[j] + x * d[j]
            at += 4
        for last in range(at, stop):
            a, u = matrix[indices[last]], values[last]
            for j in range(len(total)):
                total[j] += u * a[j]


@_loop
def _scatter(
    values: np.ndarray, indices: np.ndarray, starts: np.ndarray, matrix: np.ndarray, out: np.ndarray
) -> None:
    for i in range(len(matrix)):
        row = matrix[i]
        for at in range(starts[i], starts[i + 1]):
            total, value = out[indices[at]], values[at]
            for j in range(len(row)):
                total[j] += value * row[j]
