"""Rows without their features' units and offsets, and of a bounded width."""

import numpy as np

from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import tiles

# Wider rows are folded to this many columns, which keeps their subspaces and their distances.
MAX_WIDTH = 512
# No square of a scaled value may overflow in float32.
MAX_VALUE = 1e12
_ROWS = 1000
# Spikes in one row of a hundred are part of a feature, and count for this many scales. They widen
# the scale only so far, or gross outliers would leave nothing of the other rows.
_SPIKE, _MAX_WIDENING = 8.0, 30.0


def feature_scaling(rows: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's centre, and its weight: a random sign over its scale.

    The scale is a large deviation among those that are not zero. A standard deviation would make
    an outlier of every row with a rare word or pixel. A constant feature borrows a typical scale.
    """
    columns = np.array(rows[:_ROWS].T, np.float64, order="C")
    width, n = columns.shape
    columns.sort()
    centre = columns[:, n // 2].copy()
    columns -= centre[:, None]
    np.abs(columns, out=columns).sort()
    counts = np.count_nonzero(columns, axis=1)
    large, larger = (columns[np.arange(width), n - 1 - counts // part] for part in (10, 100))
    scales = np.clip(larger / _SPIKE, large, _MAX_WIDENING * large)
    if (rare := counts < 10).any():
        scales[rare] = np.maximum(rows.max(axis=0) - centre, centre - rows.min(axis=0))[rare]
    varies = scales > 1e-300
    scales[~varies] = np.median(scales[varies]) if varies.any() else np.inf
    return centre, rng.choice([-1.0, 1.0], width) / scales


def scaled(rows: np.ndarray, centre: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The rows as float32 points. Feature j is added to column j modulo `MAX_WIDTH`."""
    points = np.empty((len(rows), min(len(centre), MAX_WIDTH)), np.float32)
    for span, tile in tiles(rows, float_type(rows)):
        scale_into(tile, centre, weights, points[span])
    return points


def float_type(rows: np.ndarray) -> np.dtype:
    """The shorter of float32 and float64 that holds the rows."""
    return np.dtype(np.float32 if np.can_cast(rows.dtype, np.float32) else np.float64)


@compiled(allocates=False, fastmath={"nnan", "nsz"})
def scale_into(rows: np.ndarray, centre: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    width = out.shape[1]
    for i in range(len(rows)):
        point = out[i]
        point[:] = 0
        for start in range(0, rows.shape[1], width):
            values, zeros, factors = rows[i, start:], centre[start:], weights[start:]
            for j in range(min(width, len(values))):
                value = (values[j] - zeros[j]) * factors[j]
                point[j] += np.float32(min(max(value, -MAX_VALUE), MAX_VALUE))
