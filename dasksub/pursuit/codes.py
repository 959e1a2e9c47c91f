"""The graph that links each landmark to the others in its code."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from dasksub.clusters.graphs import Graph, PointGraph
from dasksub.data.matrices import Matrix, side_by_side
from dasksub.engine.kernels import Block
from dasksub.gaps.imputer import Imputer
from dasksub.pursuit.bank import Recipe


class Edges(NamedTuple):
    """Landmarks x n_nonzero: the others in each one's code, or -1, and their shares of it."""

    neighbors: np.ndarray
    weights: np.ndarray

    @property
    def affinity(self) -> scipy.sparse.csr_array:
        used, n = self.weights > 0, len(self.weights)
        ends = used.nonzero()[0], self.neighbors[used]
        chosen = scipy.sparse.csr_array((self.weights[used], ends), (n, n))
        return chosen + chosen.T


@dataclass(frozen=True)
class CodeGraph(Graph):
    # These codes also label all other samples, and withstand gross errors.
    head_start: ClassVar[float] = 0.02

    nearest: Callable[[], PointGraph]

    @classmethod
    def of(
        cls, edges: Edges, recipe: Recipe, nearest: Callable[[], PointGraph], seed: int
    ) -> CodeGraph:
        others = f"the {recipe.n_neighbors} nearest" if recipe.n_neighbors else "all others"
        return cls("srmp", f"codes on {others}", edges.affinity, *edges, seed, nearest)

    @property
    def by_neighbors(self) -> PointGraph:
        return self.nearest()

    def among(self, members: np.ndarray, n_clusters: int) -> CodeGraph:
        """Their links to each other stand in for codes that would cost as much as the fit."""
        places = np.full(len(self) + 1, -1)
        places[members] = np.arange(len(members))
        neighbors = places[self.neighbors[members]]
        edges = Edges(neighbors, self.shares[members] * (neighbors >= 0))
        return replace(
            self, affinity=edges.affinity, neighbors=neighbors, shares=edges.weights, _spectra=[]
        )


def join_block(block: Block, filler: Imputer | None) -> Matrix:
    rows = side_by_side(block.arrays)
    return filler.fill(rows) if filler else rows
