"""The ways of comparing rows, and the search for the one in which they cluster best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dasksub.graph.affinity import neighbor_graph, power_graph
from dasksub.graph.neighbors import Metric
from dasksub.graph.spectral import Cut, normalized_cut, rebalance, spectral_cut
from dasksub.graph.spectrum import Affinity, laplacian_spectrum
from dasksub.lowrank.factor import Factor

AffinityPower = float | Literal["auto"]

# The power that the LRR paper's authors use, and the most rows for which n² weights are cheap.
DENSE_POWER = 4.0
MAX_DENSE_ROWS = 2000
# Distances along more principal axes than this add mostly noise.
PRINCIPAL_AXES = 64
# Stands in for an unknown number of clusters, of which the graph needs only the logarithm.
TYPICAL_CLUSTERS = 10
# Rows hold clusters if their graph splits this much more easily than that of a Gaussian cloud.
STRUCTURE_RATIO, SPLITS_COMPARED = 2.0, 3


@dataclass(frozen=True)
class View:
    """A linear map of the rows, and the graph to build on the points that it gives."""

    name: str
    projection: np.ndarray  # d x q
    metric: Metric = "abs_cosine"
    power: float | None = None  # of a dense graph; None links only nearest neighbours
    as_published: bool = False

    @property
    def description(self) -> str:
        graph = "nearest neighbours" if self.power is None else f"|cos|^{self.power:g}"
        return f"{graph} {self.name}"

    def graph(self, points: np.ndarray, n_clusters: int | None) -> Affinity:
        if self.power is None:
            size = len(points) / (n_clusters or TYPICAL_CLUSTERS)
            return neighbor_graph(points, self.metric, size)
        affinity = power_graph(points, self.power)
        if not self.as_published:
            # A row that resembles only itself would otherwise be a perfect cluster.
            np.fill_diagonal(affinity, 0)
        return affinity


@dataclass(frozen=True)
class Clustering:
    """Rows as one view sees them, and the cut of their graph."""

    view: View
    centre: np.ndarray  # q, taken off the projected rows
    points: np.ndarray  # rows x q
    graph: Affinity
    cut: Cut

    @classmethod
    def of(cls, rows: np.ndarray, view: View, n_clusters: int | None, seed: int) -> "Clustering":
        points = rows @ view.projection
        centre = points.mean(axis=0) * (view.metric == "euclidean")
        points = (points - centre).astype(np.float32)
        graph = view.graph(points, n_clusters)
        cut = (normalized_cut if view.as_published else spectral_cut)(graph, n_clusters, seed)
        return cls(view, centre, points, graph, cut)

    def rebalanced(self, seed: int) -> "Clustering":
        if self.view.power is not None:
            return self
        return replace(self, cut=rebalance(self.graph, self.cut, seed))

    def has_structure(self, seed: int) -> bool:
        """Whether the points split more easily than one Gaussian cloud of the same shape."""
        n, q = self.points.shape
        spread = np.linalg.svd(self.points, compute_uv=False)
        cloud = np.random.default_rng(seed).standard_normal((n, min(n, q)), np.float32) * spread
        null = laplacian_spectrum(self.view.graph(cloud, None), SPLITS_COMPARED + 1, seed)
        splits = min(SPLITS_COMPARED + 1, self.cut.n_clusters)
        observed = self.cut.eigenvalues[:splits].sum()
        return bool(STRUCTURE_RATIO * observed < null.eigenvalues[:splits].sum())


def lrr_views(factor: Factor, affinity_power: AffinityPower) -> list[View]:
    """The paper's embedding, in which independent subspaces are orthogonal.

    Nearest neighbours also separate dependent subspaces and curved clusters. The dense graph
    holds together a subspace that is sampled in patches or is too thin for neighbours to span.
    """
    view = View("in the LRR embedding", factor.projection)
    if affinity_power == "auto":
        return [view, replace(view, power=DENSE_POWER)]
    return [replace(view, power=affinity_power, as_published=True)]


def principal_views(factor: Factor) -> list[View]:
    """The data's own geometry, for clusters that the embedding's whitening blurs."""
    axes = factor.space.basis[:, :PRINCIPAL_AXES] / factor.unit
    return [
        View("by angle on the principal axes", axes),
        View("by distance on the principal axes", axes, "euclidean"),
    ]


def best_clustering(
    rows: np.ndarray, views: Iterable[View], n_clusters: int | None, seed: int
) -> Clustering:
    """The first clean clustering among the views or, failing that, the one of highest quality."""
    tried = []
    for view in views:
        if view.power is None or len(rows) <= MAX_DENSE_ROWS:
            tried.append(Clustering.of(rows, view, n_clusters, seed))
            if tried[-1].cut.is_clean:
                return tried[-1]
    return max(tried, key=lambda clustering: merit(clustering.cut))


def merit(cut: Cut) -> float:
    """A cut's quality, except that finding no clusters, which is trivially tight, comes last."""
    return cut.quality if cut.n_clusters > 1 else -np.inf


def distinct_rows(rows: np.ndarray, limit: int) -> np.ndarray:
    """Indices of the first `limit` different rows. Copies would be each other's only neighbours."""
    first: dict[int, int] = {}
    for index, row in enumerate(rows):
        first.setdefault(hash(row.tobytes()), index)
        if len(first) == limit:
            break
    return np.fromiter(first.values(), np.intp)
