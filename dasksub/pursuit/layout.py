"""Several views of some rows, side by side in one matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from dasksub.data.matrices import is_sparse, side_by_side
from dasksub.linalg.dense import tiles
from dasksub.linalg.held import directions_and_lengths
from dasksub.pursuit.loops import LANES


def view_bounds(widths: Sequence[int]) -> np.ndarray:
    return np.cumsum([0, *(math.ceil(width / LANES) * LANES for width in widths)])


def view_columns(widths: Sequence[int]) -> list[slice]:
    """Where each view lies in a row that holds them all."""
    starts = view_bounds(widths).tolist()
    return [slice(start, start + width) for start, width in zip(starts, widths, strict=False)]


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """An array that starts on a cache line, so that no vector load straddles two."""
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + len(buffer) - 64].view(dtype).reshape(shape)


def join_sparse(views: Sequence[Any], dtype: DTypeLike) -> Any:
    padded = []
    for view in views:
        rows = scipy.sparse.csr_array(view if is_sparse(view) else view.astype(dtype))
        shape = view.shape[0], view_bounds([view.shape[1]])[-1]
        parts = rows.data.astype(dtype), rows.indices, rows.indptr
        padded.append(scipy.sparse.csr_array(parts, shape))
    return side_by_side(padded)


def join_unit_views(views: Sequence[Any], dtype: DTypeLike) -> tuple[Any, np.ndarray]:
    """With each row of each at length one, and the lengths that they had. Sparse if any view is."""
    if any(map(is_sparse, views)):
        units, each = zip(*map(directions_and_lengths, views), strict=True)
        return join_sparse(units, dtype), np.column_stack(each)
    widths = [view.shape[1] for view in views]
    joined = aligned_zeros((len(views[0]), view_bounds(widths)[-1]), dtype)
    lengths = np.empty((len(joined), len(views)))
    step = max(1, (1 << 17) // max(widths))
    for at, (view, columns) in enumerate(zip(views, view_columns(widths), strict=True)):
        for span, tile in tiles(view, size=step):
            joined[span, columns], lengths[span, at] = directions_and_lengths(tile)
    return joined, lengths
