"""Rows in memory, dense or sparse, and the few steps that NumPy and SciPy spell differently."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.errors import InputError

# Sparse rows are canonical: each row's indices ascend, and none repeats or holds a zero.
type Matrix = np.ndarray | scipy.sparse.csr_array


def is_sparse(rows: Any) -> bool:
    return isinstance(rows, scipy.sparse.sparray | scipy.sparse.spmatrix)


def as_dense(rows: Any) -> np.ndarray:
    return rows.toarray() if is_sparse(rows) else rows


def stacked(parts: Sequence[Any]) -> Any:
    """The parts' rows, one after another. They are sparse if any part is."""
    if any(map(is_sparse, parts)):
        return scipy.sparse.vstack([scipy.sparse.csr_array(part) for part in parts], "csr")
    return np.concatenate(parts)


def side_by_side(views: Sequence[Any]) -> Any:
    """Views of the same rows as one. It is sparse if any view is."""
    if len(views) == 1:
        return views[0]
    if any(map(is_sparse, views)):
        return scipy.sparse.hstack([scipy.sparse.csr_array(view) for view in views], "csr")
    return np.hstack(views)


def has_values(rows: Any) -> np.ndarray:
    """Whether each row is other than all zero."""
    return np.diff(rows.indptr) > 0 if is_sparse(rows) else rows.any(axis=1)


def with_values(rows: Any, values: np.ndarray) -> Any:
    """Sparse rows with other values in the same places, which they share."""
    return scipy.sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def with_zero_columns(views: Sequence[Any], columns: np.ndarray) -> list[Any]:
    """The views with those columns as zero, numbered as if the views lay side by side."""
    found = []
    for view in views:
        if len(own := columns[(columns >= 0) & (columns < view.shape[1])]):
            view = view.copy()
            if is_sparse(view):
                view.data[np.isin(view.indices, own)] = 0
                view.eliminate_zeros()
            else:
                view[:, own] = 0
        found.append(view)
        columns = columns - view.shape[1]
    return found


def read_only(rows: Any) -> Any:
    """The same memory, through an array that cannot change it."""
    if is_sparse(rows):
        parts = (read_only(part) for part in (rows.data, rows.indices, rows.indptr))
        return scipy.sparse.csr_array(tuple(parts), rows.shape)
    rows = rows.view()
    rows.flags.writeable = False
    return rows


def sparse_dtype(dtype: np.dtype) -> np.dtype:
    """The nearest that SciPy and compiled loops can both hold."""
    dtype = dtype.newbyteorder("=")
    return np.dtype(f"f{min(max(dtype.itemsize, 4), 8)}") if dtype.kind == "f" else dtype


def canonical(matrix: Any, name: str = "the data") -> Any:
    """Any matrix as sparse rows. It is not changed, and is copied only if need be."""
    if getattr(matrix, "format", None) == "csc":
        return canonical(matrix.T, name).T.tocsr()
    if getattr(matrix, "format", None) != "csr":
        matrix = scipy.sparse.csr_array(matrix)
    require_pointers(matrix.indptr, matrix.shape[0], len(matrix.indices), name)
    return sparse_rows(matrix.data, matrix.indices, matrix.indptr, matrix.shape[1], name)


def require_pointers(pointers: np.ndarray, n_rows: int, n_entries: int, name: str) -> None:
    if len(pointers) != n_rows + 1:
        problem = f"it has {len(pointers)} values, but {n_rows} rows need {n_rows + 1}"
    elif pointers[0]:
        problem = f"it starts at {pointers[0]}, not at 0"
    elif (falls := pointers[1:] < pointers[:-1]).any():
        row = int(falls.argmax())
        problem = f"row {row} starts at entry {pointers[row]} and ends at {pointers[row + 1]}"
    elif pointers[-1] != n_entries:
        problem = f"it ends at {pointers[-1]}, but there are {n_entries} entries"
    else:
        return
    raise InputError(f"{name} has a broken indptr: {problem}")


def sparse_rows(
    values: np.ndarray,
    indices: np.ndarray,
    pointers: np.ndarray,
    width: int,
    name: str,
    first_row: int = 0,
) -> Any:
    """Canonical rows from CSR's arrays, whose pointers are sound. Repeated entries are added."""
    if len(values) != len(indices):
        raise InputError(f"{name} has {len(values)} values, but {len(indices)} indices")
    # Compiled loops, SciPy's too, would read and write wherever an index points.
    if len(indices) and (indices.min() < 0 or indices.max() >= width):
        at = int(((indices < 0) | (indices >= width)).argmax())
        row = first_row + int(np.searchsorted(pointers, at, "right")) - 1
        raise InputError(
            f"{name} has the index {indices[at]} in row {row}, out of range for its {width} columns"
        )
    kind = np.int32 if max(width, len(indices), len(pointers)) < 2**31 else np.int64
    parts = (values, sparse_dtype(values.dtype)), (indices, kind), (pointers, kind)
    rows = scipy.sparse.csr_array(
        tuple(np.ascontiguousarray(*part) for part in parts), (len(pointers) - 1, width)
    )
    if not (rows.has_canonical_format and rows.data.all()):
        rows = rows.copy()
        rows.sum_duplicates()
        rows.eliminate_zeros()
    return rows
