"""The two measures by which cuts of the same landmarks are compared."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import spotrf

from dasksub.clusters.graphs import Graph

# No single graph is believed: one of few dimensions keeps the neighbours of almost any cut.
_GRAPHS_HEARD = 2
# About the origin, opposite clusters would cost what their union does. About their means, the
# halves of a subspace would cost less than it.
_CENTRING = 0.75
# One over the squared error to which directions are coded, and the rows that suffice for that.
_PRECISION, _CODED_ROWS, _CODED_PER_CLUSTER = 600, 3000, 30


def cohesion(labels: np.ndarray, graphs: Sequence[Graph]) -> float:
    """The share of neighbours that stay together, beyond chance, in the graphs that agree most."""
    chance = float(np.square(np.bincount(labels) / len(labels)).sum())
    kept = np.sort([graph.kept(labels).mean() for graph in graphs])[-_GRAPHS_HEARD:].mean()
    return float(kept - chance) / (1 - chance) if chance < 1 else 0.0


class Coding:
    """How much shorter the rows' description is when each cluster has a covariance of its own.

    One giant cluster saves nothing, whatever it keeps together.
    """

    def __init__(self, directions: np.ndarray, n_clusters: int) -> None:
        self._rows = directions[: max(_CODED_ROWS, _CODED_PER_CLUSTER * n_clusters)]
        self._whole = _rate(self._rows, np.array([len(self._rows)]))

    def saving(self, labels: np.ndarray) -> float:
        """In nats for each row, less half of what clusters of those sizes save by chance.

        Taking off none of that favours even sizes, and taking off all favours splinters.
        """
        labels = labels[: len(self._rows)]
        sizes = np.bincount(labels)
        by_chance = self._whole - _rate(self._rows, sizes)  # the rows are in random order
        saved = self._whole - _rate(self._rows[labels.argsort(kind="stable")], sizes)
        return saved - by_chance / 2


def _rate(rows: np.ndarray, sizes: np.ndarray) -> float:
    """The mean log-determinant of the covariances of runs of these sizes, to the precision."""
    total = 0.0
    for members in np.split(rows, np.cumsum(sizes[sizes > 0])[:-1]):
        members, (n, width) = members - _CENTRING * members.mean(axis=0), members.shape
        gram = members.T @ members if n > width else members @ members.T
        gram *= _PRECISION / n
        gram.flat[:: len(gram) + 1] += 1
        total += 2 * n * float(np.log(spotrf(gram.T, clean=0, overwrite_a=1)[0].diagonal()).sum())
    return total / len(rows)
