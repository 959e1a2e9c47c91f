"""The approximate search's cells: each row lies in one, and visits the nearest few."""

import math
from typing import NamedTuple

import numpy as np

from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.graph.neighbors.screen import Screen
from dasksub.graph.spectral.kmeans import cluster_sums
from dasksub.linalg.dense import tiles

# Cells are drawn along this many principal axes.
CELL_AXES = 96
# Beyond this the search would be too slow to be worth calling approximate.
MOST_VISITS = 256
TRAINING_ROWS_PER_CELL = 24
_ROWS_PER_CELL = 400
_LLOYD_STEPS = 6


def count_cells(n_rows: int) -> int:
    return max(1, min(n_rows // _ROWS_PER_CELL, 4 * math.isqrt(n_rows)))


class Cells(NamedTuple):
    screen: Screen
    centres: np.ndarray
    n_visits: int

    def visited_by(self, rows: np.ndarray) -> np.ndarray:
        """The cells that each row visits, with its own first."""
        found = nearest_neighbors(
            self.screen.places(rows), self.centres, self.n_visits, "euclidean"
        )
        return found.indices.clip(0).astype(np.min_scalar_type(max(256, len(self.centres))))


def cell_centres(places: np.ndarray, n_cells: int) -> np.ndarray:
    """A few steps of k-means on places that are in random order. Cells that empty are dropped."""
    centres = places[:n_cells]
    for _ in range(_LLOYD_STEPS):
        labels = _cell_of(places, centres)
        sizes = np.bincount(labels)
        centres = (cluster_sums(places, labels)[sizes > 0] / sizes[sizes > 0, None]).astype("f4")
    return centres


def visits_needed(centres: np.ndarray, later: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """For pairs of places, how many cells the later row visits until it reaches the earlier's."""
    homes, halves = _cell_of(earlier, centres), np.vecdot(centres, centres) / 2
    needed = np.empty(len(later), np.int64)
    for span, places in tiles(later):
        closeness = places @ centres.T - halves
        needed[span] = (closeness >= np.take_along_axis(closeness, homes[span, None], 1)).sum(1)
    return needed


def _cell_of(places: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return nearest_neighbors(places, centres, 1, "euclidean").indices.ravel().clip(0)
