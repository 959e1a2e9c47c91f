"""Products of rows, dense or sparse, with dense matrices. Sparse ones cost by the entry."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from dasksub.data.matrices import Matrix, as_dense, is_sparse, read_only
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


def without_mean(rows: Any, few: int) -> tuple[Any, np.ndarray]:
    """The rows less their mean, and that mean. Dense rows are changed in place.

    Sparse ones give an operator that only multiplies, unless they or their features are `few`.
    """
    if not is_sparse(rows) or min(rows.shape) <= few:
        rows = as_dense(rows)
        mean = rows.mean(axis=0, dtype=float)
        rows -= mean.astype(rows.dtype)
        return rows, mean
    mean = np.bincount(rows.indices, rows.data, rows.shape[1]) / rows.shape[0]
    shift = mean.astype(rows.dtype)

    def times(matrix: np.ndarray) -> np.ndarray:
        return product(rows, matrix) - shift @ matrix

    def transposed_times(matrix: np.ndarray) -> np.ndarray:
        return transposed_product(rows, matrix) - np.multiply.outer(shift, matrix.sum(axis=0))

    steps = {"matmat": times, "rmatvec": transposed_times, "rmatmat": transposed_times}
    return LinearOperator(rows.shape, times, dtype=rows.dtype, **steps), mean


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
