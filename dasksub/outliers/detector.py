"""The stored model that gives each row an outlier score."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dasksub.data.matrices import Matrix
from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import tiles
from dasksub.outliers.cells import distances_into
from dasksub.outliers.scaling import float_type, scale_into

THRESHOLD = 1.0
_TILE_ROWS = 480


@dataclass(frozen=True)
class Detector:
    """A score is the greater of a row's residual and its distance, each over its limit.

    A row beyond a limit takes its score within a group instead, if that is less.
    """

    centre: np.ndarray
    weights: np.ndarray
    mean: np.ndarray
    axes: np.ndarray
    unexplained: np.ndarray
    cell_centres: np.ndarray
    cell_energies: np.ndarray
    cell_shares: np.ndarray
    residual_limit: float
    distance_limit: float
    group_centres: np.ndarray
    group_dimensions: np.ndarray
    group_axes: np.ndarray
    group_extents: np.ndarray
    group_thicknesses: np.ndarray
    group_least_scores: np.ndarray

    def scores(self, rows: Matrix) -> np.ndarray:
        """Each row's score, which has no units. Outliers score above `THRESHOLD`."""
        scores = np.empty(rows.shape[0])
        for span, points, residuals, distances in self.measures(rows):
            scores[span] = np.maximum(
                residuals / self.residual_limit, distances / self.distance_limit
            )
            if len(self.group_centres):
                _lower_within_groups(
                    points,
                    self.group_centres,
                    self.group_dimensions,
                    self.group_axes,
                    self.group_extents,
                    self.group_thicknesses,
                    self.group_least_scores,
                    scores[span],
                )
        return scores

    def measures(self, rows: Matrix) -> Iterator[tuple[slice, np.ndarray, np.ndarray, np.ndarray]]:
        """For each tile, its centred points, their residuals and their distances."""
        # Products are always of a whole tile, since BLAS rounds those of a few rows differently.
        points = np.zeros((_TILE_ROWS, len(self.mean)), np.float32)
        coordinates = np.empty_like(points)
        leading = coordinates[:, : self.cell_centres.shape[1]]
        for span, tile in tiles(rows, float_type(rows), _TILE_ROWS, sparse=True):
            count = tile.shape[0]
            residuals, distances = np.empty((2, count))
            scale_into(tile, self.centre, self.weights, points)
            points[:count] -= self.mean
            np.matmul(points, self.axes, out=coordinates)
            _residuals_into(coordinates, self.unexplained, residuals)
            products = leading @ self.cell_centres.T
            distances_into(coordinates, products, self.cell_energies, self.cell_shares, distances)
            yield span, points[:count], residuals, distances


@compiled(allocates=False, fastmath={"reassoc", "contract"})
def _residuals_into(coordinates: np.ndarray, unexplained: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        total = np.float32(0)
        for j in range(len(unexplained)):
            part = coordinates[i, j] * unexplained[j]
            total += part * part
        out[i] = np.sqrt(total)


@compiled(fastmath={"reassoc", "contract"})
def _lower_within_groups(
    points: np.ndarray,
    centres: np.ndarray,
    dimensions: np.ndarray,
    axes: np.ndarray,
    extents: np.ndarray,
    thicknesses: np.ndarray,
    least_scores: np.ndarray,
    scores: np.ndarray,
) -> None:
    offset = np.empty(points.shape[1], np.float32)
    for i in np.flatnonzero(scores > THRESHOLD):
        first = 0
        for group in range(len(centres)):
            energy, along, radius = np.float32(0), np.float64(0), np.float64(0)
            for j in range(len(offset)):
                offset[j] = points[i, j] - centres[group, j]
                energy += offset[j] * offset[j]
            for axis in range(first, first + dimensions[group]):
                coordinate = np.float32(0)
                for j in range(len(offset)):
                    coordinate += offset[j] * axes[axis, j]
                along += coordinate**2
                radius += (coordinate / extents[axis]) ** 2
            first += dimensions[group]
            own = np.sqrt(max(radius, (energy - along) / thicknesses[group] ** 2))
            scores[i] = min(scores[i], max(own, least_scores[group]))
