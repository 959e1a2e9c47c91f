"""Neighbour lists, and the symmetric graphs that are made of them or given by the user."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.errors import InputError
from dasksub.graph.neighbors.nearest import MISSING, Neighbors


@dataclass(frozen=True)
class NeighborGraph(Neighbors):
    """Each sample's nearest others: `indices` and Euclidean `distances`, nearest first.

    `search` is "exact" or "approximate". `recall` is the share of true neighbours that were found,
    measured on samples that played no part in tuning the search.
    """

    search: str
    recall: float

    @property
    def kernel_width(self) -> float:
        """Half the mean squared distance to a neighbour, less duplicates and far outliers."""
        squares = self.distances[(self.distances > 0) & (self.indices != MISSING)] ** 2
        if not len(squares):
            return 1.0
        return float(np.minimum(squares, 10 * np.median(squares)).mean() / 2)

    def heat_kernel(self, width: float | None = None) -> scipy.sparse.csr_array:
        """exp(-distance² / width) between two samples if either is a neighbour of the other."""
        found, n = self.indices != MISSING, len(self.indices)
        weights = np.exp(-(self.distances[found] ** 2) / (width or self.kernel_width))
        ends = np.concatenate([[0], found.sum(axis=1).cumsum()])
        chosen = scipy.sparse.csr_array((weights, self.indices[found], ends), shape=(n, n))
        return chosen.maximum(chosen.T)


def given_graph(graph: Any, n_samples: int) -> scipy.sparse.csr_array:
    """A user's weights, checked. Where the two directions of an edge differ, the greater holds."""
    try:
        weights = scipy.sparse.csr_array(graph)
    except TypeError, ValueError:
        raise InputError(
            f"graph must be a sparse or dense matrix of weights, not a {type(graph).__name__}"
        ) from None
    if weights.shape != (n_samples, n_samples):
        raise InputError(f"the graph has shape {weights.shape}, but there are {n_samples} samples")
    if weights.dtype.kind == "c" or not np.isfinite(weights.data).all() or weights.min() < 0:
        raise InputError("the graph's weights must be real, finite and not negative")
    weights = weights.astype(np.float64)
    return weights.maximum(weights.T)
