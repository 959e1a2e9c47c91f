"""Rows that a model holds, dense or sparse: their form, their lengths and their products."""

from typing import Any

import numpy as np

from dasksub.data.matrices import (
    Matrix,
    as_dense,
    has_values,
    is_sparse,
    read_only,
    stacked,
    with_values,
)
from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import row_squares
from dasksub.linalg.growth import appended
from dasksub.linalg.products import product


def compact(rows: Matrix) -> Matrix:
    """Sparse rows that are over half full take no more room as dense ones, and are faster."""
    is_full = 2 * getattr(rows, "nnz", 0) > rows.shape[0] * rows.shape[1]
    return as_dense(rows) if is_full else rows


def extended(rows: Any, more: Any) -> Matrix:
    """Both, in the form that suits them together. Dense rows cost only the new ones."""
    if is_sparse(rows) or is_sparse(more):
        return compact(stacked([rows, more]))
    return appended(rows, more)


def bytes_of(value: Any) -> int:
    if is_sparse(value):
        return int(value.data.nbytes + value.indices.nbytes + value.indptr.nbytes)
    return int(getattr(value, "nbytes", 0))


def by_row(operation: np.ufunc, rows: Any, factors: np.ndarray) -> Any:
    """Each row multiplied or divided by its factor, in place."""
    if is_sparse(rows):
        operation(rows.data, np.repeat(factors, np.diff(rows.indptr)), out=rows.data)
        return rows
    return operation(rows, factors[:, None], out=rows)


def scale_features(rows: Any, scales: np.ndarray | None) -> Any:
    """Float rows with each feature multiplied by its scale, in place."""
    if scales is not None:
        values, own = (rows.data, scales[rows.indices]) if is_sparse(rows) else (rows, scales)
        values *= own
    return rows


def directions_and_lengths(rows: Any) -> tuple[Any, np.ndarray]:
    """Float64 rows of length one or zero, even if their squares would overflow or vanish."""
    if is_sparse(rows):
        rows, filled = with_values(rows, rows.data.astype(np.float64)), has_values(rows)
        peaks = np.zeros(len(filled))
        peaks[filled] = np.maximum.reduceat(np.abs(rows.data), rows.indptr[:-1][filled])
    else:
        peaks = np.abs(rows := rows.astype(np.float64)).max(axis=1)
    lengths = np.sqrt(row_squares(by_row(np.divide, rows, np.where(peaks > 0, peaks, 1))))
    return by_row(np.divide, rows, np.maximum(lengths, 1)), peaks * lengths


def squared_distances(rows: Any, point: np.ndarray) -> np.ndarray:
    if not is_sparse(rows):
        return np.square(rows - point).sum(axis=1)
    return np.maximum(row_squares(rows) - 2 * (rows @ point) + point @ point, 0)


def median_row(rows: Any) -> np.ndarray:
    if not is_sparse(rows):
        return np.median(rows, axis=0)
    median = np.zeros(rows.shape[1])
    full = np.flatnonzero(2 * np.bincount(rows.indices) >= rows.shape[0])
    median[full] = np.median(rows[:, full].toarray(), axis=0)
    return median


def dense_product(left: Any, right: Any) -> np.ndarray:
    """`left @ right`, of which either may be sparse. A sparse `right` is fastest as CSR."""
    left = left.tocsr() if is_sparse(left) else left
    if not is_sparse(right):
        return product(left, right)
    if not is_sparse(left):
        return np.ascontiguousarray(product(right.T.tocsr(), left.T).T)
    if left.shape[1] != right.shape[0]:
        raise ValueError(f"cannot multiply {left.shape[1]} columns by {right.shape[0]} rows")
    dtype = np.result_type(left.dtype, right.dtype, np.float32)
    out = np.zeros((left.shape[0], right.shape[1]), dtype)
    _add_products(*arrays_of(left, dtype), *arrays_of(right.tocsr(), dtype), out)
    return out


def arrays_of(rows: Any, dtype: Any) -> tuple[np.ndarray, ...]:
    """The values, indices and starts of sparse rows, as one compiled signature takes them."""
    return tuple(map(read_only, (np.asarray(rows.data, dtype), rows.indices, rows.indptr)))


@compiled(allocates=False)
def _add_products(
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    other_values: np.ndarray,
    other_indices: np.ndarray,
    other_starts: np.ndarray,
    out: np.ndarray,
) -> None:
    for i in range(len(out)):
        total = out[i]
        for at in range(starts[i], starts[i + 1]):
            value, first, stop = (
                values[at],
                other_starts[indices[at]],
                other_starts[indices[at] + 1],
            )
            others, columns = other_values[first:stop], other_indices[first:stop]
            for j in range(len(others)):
                total[np.uintp(columns[j])] += value * others[j]
