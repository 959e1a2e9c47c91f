"""Rows that are the same sample, whether to the bit or only up to rounding."""

from functools import lru_cache

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse
from dasksub.linalg.dense import column_ranges, tiles
from dasksub.linalg.products import product

# Rows are copies if they differ by under this share of the distance between typical rows.
_TOLERANCE = 1e-4
# Rows are compared along this many random directions, and with so many that sort beside them.
_DIRECTIONS, _BESIDE = 4, 3


def first_copies(rows: Matrix) -> np.ndarray:
    """For each row, the index of the first one that is a copy of it, which may be its own."""
    if not rows.shape[0]:
        return np.zeros(0, np.intp)
    # Each feature has an equal say, whatever its units.
    low, high = column_ranges(rows)
    ranges = high.astype(float) - low
    directions = _directions(rows.shape[1]) / np.where(ranges > 1e-300, ranges, 1)[:, None]
    places = np.empty((rows.shape[0], _DIRECTIONS))
    for span, tile in tiles(rows, np.float64, sparse=True):
        places[span] = product(tile if is_sparse(tile) else tile - rows[0], directions)
    places -= places[0] * is_sparse(rows)
    order = np.argsort(places[:, 0], kind="stable")
    places = places[order]
    spread = np.median(np.abs(places - places[len(places) // 2]))
    # Even equal rows may be rounded differently in a matrix product.
    slack = _TOLERANCE * spread + 1e-13 * np.abs(places).max(axis=1)
    leader = np.arange(rows.shape[0])
    for step in range(1, min(_BESIDE + 1, rows.shape[0])):
        same = np.abs(places[step:] - places[:-step]).max(axis=1) <= slack[step:]
        leader[step:][same] = np.flatnonzero(same)
    while ((above := leader[leader]) != leader).any():
        leader = above
    first = np.full(rows.shape[0], rows.shape[0])
    np.minimum.at(first, leader, order)
    copies = np.empty(rows.shape[0], np.intp)
    copies[order] = first[leader]
    return copies


def distinct_rows(rows: Matrix) -> np.ndarray:
    """Indices of the rows that are no copy of an earlier one."""
    return np.flatnonzero(first_copies(rows) == np.arange(rows.shape[0]))


@lru_cache(8)
def _directions(width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((width, _DIRECTIONS))
