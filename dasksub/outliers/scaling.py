"""Rows without their features' units and offsets, and of a bounded width."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, read_only
from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import column_ranges, tiles

# Wider rows are folded to this many columns, which keeps their subspaces and their distances.
MAX_WIDTH = 512
# No square of a scaled value may overflow in float32.
MAX_VALUE = 1e12
_ROWS = 1000
# Spikes in one row of a hundred are part of a feature, and count for this many scales. They widen
# the scale only so far, or gross outliers would leave nothing of the other rows.
_SPIKE, _MAX_WIDENING = 8.0, 30.0


def feature_scaling(rows: Matrix, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's centre, and its weight: a random sign over its scale.

    The scale is a large deviation among those that are not zero. A standard deviation would make
    an outlier of every row with a rare word or pixel. A constant feature borrows a typical scale.
    """
    width = rows.shape[1]
    centre, scales, counts = np.zeros((3, width))
    for features, columns in _columns(rows[:_ROWS]):
        centre[features], scales[features], counts[features] = _spreads(columns)
    if (rare := counts < 10).any():
        low, high = column_ranges(rows)
        scales[rare] = np.maximum(high - centre, centre - low)[rare]
    varies = scales > 1e-300
    scales[~varies] = np.median(scales[varies]) if varies.any() else np.inf
    return centre, rng.choice([-1.0, 1.0], width) / scales


def _columns(rows: Any) -> Iterator[tuple[Any, np.ndarray]]:
    """Some features, and a copy of their values as rows. Those left out are all zero."""
    if not is_sparse(rows):
        yield slice(None), np.array(rows.T, np.float64, order="C")
        return
    used = np.unique(rows.indices)
    for span, tile in tiles(rows.T.tocsr()[used], np.float64):
        yield used[span], tile


def _spreads(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each one's median, its scale, and how many of its values are not the median."""
    width, n = columns.shape
    columns.sort()
    centre = columns[:, n // 2].copy()
    columns -= centre[:, None]
    np.abs(columns, out=columns).sort()
    counts = np.count_nonzero(columns, axis=1)
    large, larger = (columns[np.arange(width), n - 1 - counts // part] for part in (10, 100))
    return centre, np.clip(larger / _SPIKE, large, _MAX_WIDENING * large), counts


def scaled(rows: Matrix, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows as float32 points. Feature j is added to column j modulo `MAX_WIDTH`."""
    points = np.empty((rows.shape[0], min(len(centre), MAX_WIDTH)), np.float32)
    for span, tile in tiles(rows, float_type(rows), sparse=True):
        scale_into(tile, centre, weights, points[span])
    return points


def float_type(rows: Matrix) -> np.dtype:
    """The shorter of float32 and float64 that holds the rows."""
    return np.dtype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)


def scale_into(rows: Any, centre: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    if is_sparse(rows):
        parts = map(read_only, (rows.data, rows.indices, rows.indptr, centre, weights))
        _scale_entries(*parts, out)
    else:
        _scale_values(rows, centre, weights, out)


@compiled(fastmath={"nnan", "nsz"})
def _scale_entries(
    values: np.ndarray,
    indices: np.ndarray,
    starts: np.ndarray,
    centre: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each point is that of a row of zeros, moved by the row's entries."""
    width = np.uint32(out.shape[1])
    origin, point = np.zeros(width), np.empty(width)
    zeros = np.minimum(np.maximum(-centre * weights, -MAX_VALUE), MAX_VALUE)
    for j in range(len(zeros)):
        origin[np.uint32(j) % width] += zeros[j]
    for i in range(len(starts) - 1):
        for j in range(len(point)):
            point[j] = origin[j]
        for at in range(starts[i], starts[i + 1]):
            feature = np.uint32(indices[at])
            value = min(
                max((values[at] - centre[feature]) * weights[feature], -MAX_VALUE), MAX_VALUE
            )
            point[feature % width] += value - zeros[feature]
        for j in range(len(point)):
            out[i, j] = point[j]


@compiled(allocates=False, fastmath={"nnan", "nsz"})
def _scale_values(
    rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    width = out.shape[1]
    for i in range(len(rows)):
        point = out[i]
        point[:] = 0
        for start in range(0, rows.shape[1], width):
            values, zeros, factors = rows[i, start:], centre[start:], weights[start:]
            for j in range(min(width, len(values))):
                value = (values[j] - zeros[j]) * factors[j]
                point[j] += np.float32(min(max(value, -MAX_VALUE), MAX_VALUE))
