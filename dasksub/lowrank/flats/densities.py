"""Fitted flats: a density for each cluster, which labels any row."""

import math
from dataclasses import dataclass

import numpy as np

from dasksub.data.matrices import Matrix
from dasksub.linalg.dense import row_norms, tiles
from dasksub.linalg.products import product

# Degrees of freedom of the Student densities. Tails this heavy let each row have its own noise.
TAIL = 4.0


@dataclass(frozen=True)
class Flats:
    """A mixture in which each cluster spreads along a flat and has a little noise across it.

    The flats live among the projected rows, where noise is the same in every direction.
    """

    n_clusters: int
    affinity: str  # a description of the graph that was cut
    by_direction: bool  # whether rows are first scaled to unit length
    projection: np.ndarray  # d x r
    centres: np.ndarray  # clusters x r
    axes: np.ndarray  # clusters x dim x r, orthonormal rows
    spreads: np.ndarray  # clusters x dim: the squared scale along each axis
    noise: np.ndarray  # clusters: the squared scale across the flat
    shares: np.ndarray  # clusters: the part of the rows that each holds

    def scores(self, rows: Matrix) -> np.ndarray:
        """The log-likelihood of each row in each cluster, up to one constant."""
        scores = np.empty((rows.shape[0], self.n_clusters))
        for span, tile in tiles(rows, np.float64, sparse=True):
            points = product(tile, self.projection)
            if self.by_direction:
                lengths = row_norms(tile)
                points /= np.where(lengths > 0, lengths, 1)[:, None]
            scores[span] = self.log_densities(*self.distances(points))
        return scores

    def assign(self, rows: Matrix) -> np.ndarray:
        """The cluster of each row, as int32."""
        return self.scores(rows).argmax(axis=1).astype(np.int32)

    def distances(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each projected row's squared distances along and across each flat, in its scales."""
        k, dim, width = self.axes.shape
        along = points @ self.axes.reshape(-1, width).T
        along -= np.vecdot(self.axes, self.centres[:, None]).ravel()
        along = np.square(along, out=along).reshape(len(points), k, dim)
        across = np.vecdot(points, points)[:, None] - 2 * (points @ self.centres.T)
        across += np.vecdot(self.centres, self.centres) - np.einsum("ikj->ik", along)
        return np.einsum("ikj,kj->ik", along, 1 / self.spreads), np.maximum(across, 0) / self.noise

    def log_densities(self, along: np.ndarray, across: np.ndarray) -> np.ndarray:
        """The scores at these `distances`."""
        _, dim, width = self.axes.shape
        volumes = np.log(self.spreads).sum(axis=1) + (width - dim) * np.log(self.noise)
        peaks = np.log(self.shares) - volumes / 2
        return peaks + log_student(along, dim) + log_student(across, width - dim)


def log_student(squares: np.ndarray, dim: int) -> np.ndarray:
    """The log-density of a standard Student vector, at points of these squared lengths."""
    power = (TAIL + dim) / 2
    peak = math.lgamma(power) - math.lgamma(TAIL / 2) - dim / 2 * math.log(TAIL * math.pi)
    return peak - power * np.log1p(squares / TAIL)
