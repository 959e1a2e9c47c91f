"""A graph on the landmarks, and the several ways to cut it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

import numpy as np

from dasksub.clusters.geometries import Geometry
from dasksub.graph.communities import Pieces, eigenvalues_of
from dasksub.graph.merging import after_merges, merge_order
from dasksub.graph.spectral.affinity import decay_for, power_graph, rank_graph, ranked_neighbors
from dasksub.graph.spectral.cut import Cut, normalized_cut
from dasksub.graph.spectral.kmeans import cluster_sums, lloyd, nearest_centres, renumbered
from dasksub.graph.spectral.spectrum import Affinity, Laplacian, Spectrum

# Stands in for an unknown number of clusters, of which a graph needs only the logarithm.
TYPICAL_CLUSTERS = 10
# In so few dimensions clusters are shapes rather than subspaces, and often share a line.
FEW_DIMENSIONS = 3
# A cut is judged on each landmark's nearest few, which are at most half of a mean cluster.
_FEWEST_JUDGES, _MOST_JUDGES = 3, 8
# Eigenvectors of more values than this in all cost more than the other cuts together.
_MOST_SPECTRAL_VALUES = 400_000
# k-means starts from this many centres for each cluster, and a few more, and merges them.
_START_CENTRES, _SPARE_CENTRES, _START_STEPS = 4, 20, 3


@dataclass(frozen=True)
class Graph:
    """Subclasses say what links the landmarks."""

    # What another graph's cut must gain in score to be preferred to one of this graph's.
    head_start: ClassVar[float] = 0.0

    name: str
    description: str
    affinity: Affinity
    neighbors: np.ndarray  # landmarks x few: those on which cuts are judged
    shares: np.ndarray  # the same: their weights, which add up to one for each landmark
    seed: int
    _spectra: list[Spectrum] = field(default_factory=list, kw_only=True)

    def __len__(self) -> int:
        return len(self.neighbors)

    @property
    def cuts(self) -> dict[str, Callable[[int], np.ndarray]]:
        """By name, functions from a number of clusters to labels."""
        return {"spectral": self._spectral, "communities": self._communities}

    @property
    def may_fall_apart(self) -> bool:
        """Whether one subspace, sampled in patches, is likely to be several components."""
        return True

    def cheap_cuts(self, n_clusters: int) -> Iterator[tuple[str, np.ndarray]]:
        costly = len(self) * n_clusters > _MOST_SPECTRAL_VALUES and len(self.cuts) > 1
        for name, cut in self.cuts.items():
            if name != "spectral" or not costly:
                yield name, cut(n_clusters)

    @property
    def by_neighbors(self) -> PointGraph:
        """This graph, or one of the same landmarks that has points."""
        raise NotImplementedError

    def among(self, members: np.ndarray, n_clusters: int) -> Graph:
        """The graph that only those landmarks would have had."""
        raise NotImplementedError

    def kept(self, labels: np.ndarray) -> np.ndarray:
        """For each landmark, the share of its neighbours that are in its cluster."""
        return np.vecdot(labels[self.neighbors] == labels[:, None], self.shares)

    def spectrum(self, count: int) -> Spectrum:
        """At least that many of the lowest eigenpairs, if the graph has them."""
        if not self._spectra or len(self._spectra[0].eigenvalues) < min(count, len(self)):
            self._spectra[:] = [self._laplacian.lowest(count)]
        return self._spectra[0]

    def spectra(self, n_clusters: int) -> Iterator[np.ndarray]:
        """The lowest eigenvalues, after a rough idea of them if they are costly."""
        if len(self) * n_clusters > _MOST_SPECTRAL_VALUES:
            yield eigenvalues_of(self.pieces(n_clusters).links)
        yield self.spectrum(n_clusters + 1).eigenvalues

    def pieces(self, n_clusters: int) -> Pieces:
        if n_clusters not in self._pieces:
            self._pieces[n_clusters] = Pieces.of(self.affinity, n_clusters)
        return self._pieces[n_clusters]

    @cached_property
    def _laplacian(self) -> Laplacian:
        return Laplacian(self.affinity, self.seed)

    @cached_property
    def _pieces(self) -> dict[int, Pieces]:
        return {}

    def _spectral(self, n_clusters: int) -> np.ndarray:
        return Cut.of(self.spectrum(n_clusters + 1), n_clusters).labels

    def _communities(self, n_clusters: int) -> np.ndarray:
        return self.pieces(n_clusters).cut(n_clusters)


@dataclass(frozen=True)
class PointGraph(Graph):
    """Links each point to its nearest others."""

    geometry: Geometry
    points: np.ndarray

    @classmethod
    def of(
        cls, geometry: Geometry, points: np.ndarray, n_clusters: int | None, seed: int
    ) -> PointGraph:
        size = len(points) / (n_clusters or TYPICAL_CLUSTERS)
        decay = decay_for(size)
        nearest = ranked_neighbors(points, geometry.metric, decay)
        judges = nearest[:, : int(np.clip(size / 2, _FEWEST_JUDGES, _MOST_JUDGES))]
        shares = np.full(judges.shape, 1 / max(judges.shape[1], 1), np.float32)
        links = rank_graph(nearest, decay), judges, shares
        return cls(geometry.name, geometry.description, *links, seed, geometry, points)

    @property
    def cuts(self) -> dict[str, Callable[[int], np.ndarray]]:
        if self.geometry.metric == "abs_cosine":  # lines have no mean
            return super().cuts
        return super().cuts | {"k-means": self._k_means}

    @property
    def may_fall_apart(self) -> bool:
        return self.name != "lrr" and self.points.shape[1] > FEW_DIMENSIONS

    @property
    def by_neighbors(self) -> PointGraph:
        return self

    def among(self, members: np.ndarray, n_clusters: int) -> PointGraph:
        return PointGraph.of(self.geometry, self.points[members], n_clusters, self.seed)

    def _k_means(self, n_clusters: int) -> np.ndarray:
        points = self.points
        centres = points[: _START_CENTRES * n_clusters + _SPARE_CENTRES]
        for _ in range(_START_STEPS):
            labels = renumbered(nearest_centres(points, centres))
            centres = cluster_sums(points, labels) / np.bincount(labels)[:, None].astype(np.float32)
        sums = cluster_sums(points, labels).astype(float)
        merges = merge_order(sums @ sums.T, np.bincount(labels), by_spread=True)
        return renumbered(lloyd(points, after_merges(merges, n_clusters)[labels]))


@dataclass(frozen=True)
class DenseGraph(PointGraph):
    """The LRR paper's. It holds together a subspace that is sampled in patches."""

    power: float
    as_published: bool

    @classmethod
    def beside(cls, near: PointGraph, power: float, as_published: bool) -> DenseGraph:
        affinity = power_graph(near.points, power)
        if not as_published:  # a row that resembles only itself would be a perfect cluster
            np.fill_diagonal(affinity, 0)
        names = "dense", f"|cos|^{power:g} in {near.description}"
        links = affinity, near.neighbors, near.shares
        return cls(*names, *links, near.seed, near.geometry, near.points, power, as_published)

    @property
    def cuts(self) -> dict[str, Callable[[int], np.ndarray]]:
        return (
            {"normalised": self._normalized} if self.as_published else {"spectral": self._spectral}
        )

    def among(self, members: np.ndarray, n_clusters: int) -> DenseGraph:
        return DenseGraph.beside(super().among(members, n_clusters), self.power, self.as_published)

    def _normalized(self, n_clusters: int) -> np.ndarray:
        return normalized_cut(self.spectrum(n_clusters + 1), n_clusters, self.seed).labels
