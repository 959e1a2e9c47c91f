"""The ways of comparing rows, and the search for the one in which they cluster best."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dasksub.graph.neighbors.nearest import Metric
from dasksub.graph.spectral.affinity import neighbor_graph, power_graph
from dasksub.graph.spectral.cut import Cut, normalized_cut, rebalance, spectral_cut
from dasksub.graph.spectral.spectrum import Affinity, Laplacian
from dasksub.linalg.dense import row_norms
from dasksub.lowrank.solvers.factor import Factor

AffinityPower = float | Literal["auto"]

# The power that the LRR paper's authors use, and the most rows for which n² weights are cheap.
DENSE_POWER = 4.0
MAX_DENSE_ROWS = 2000
# Distances along more principal axes than this add mostly noise.
PRINCIPAL_AXES = 64
# Rows that the solution fits worst (shadows, near-outliers) can form a false cluster of their own.
CORE_SHARE = 0.8
# What a candidate must gain in quality to be preferred. Dropping hard rows always gains a little,
# plain angles must win by more than chance, and distances give tighter cuts even when they are no
# better.
CORE_HANDICAP, ANGLE_HANDICAP, DISTANCE_HANDICAP = 1.5, 0.2, 0.7
# Cuts into fewer clusters are tighter by nature. This evens that out when their number is open.
COUNT_WEIGHT = 0.7
# A dense graph is informative only where the subspaces are nearly orthogonal in the embedding.
MAX_DENSE_CONDUCTANCE = 0.15
# A graph in more pieces than there are clusters says nothing on which pieces belong together.
BREADTHS, IN_PIECES = (1, 2, 4), 1e-4
# Stands in for an unknown number of clusters, of which the graph needs only the logarithm.
TYPICAL_CLUSTERS = 10
# Rows hold clusters if their graph splits this much more easily than that of a Gaussian cloud.
STRUCTURE_RATIO, SPLITS_COMPARED = 2.0, 3
# A cloud along a curve splits this easily at chance gaps, so nothing can be told from it.
CHANCE_GAPS = 0.003


@dataclass(frozen=True)
class Candidate:
    """A linear map of the rows, and the graph to build on the points that it gives."""

    name: str
    projection: np.ndarray  # d x q
    metric: Metric = "abs_cosine"
    power: float | None = None  # of a dense graph; None links only nearest neighbours
    as_published: bool = False
    eigenvalue_threshold: float | None = None  # for the paper's count of the clusters
    core_of: Factor | None = None  # if given, only the rows that it fits best take part
    handicap: float = 0.0

    @property
    def description(self) -> str:
        graph = "nearest neighbours" if self.power is None else f"|cos|^{self.power:g}"
        return f"{graph} {self.name}"

    def suits(self, n_rows: int, n_clusters: int | None) -> bool:
        if self.core_of is not None:
            # The rows left out may be a whole cluster, which only a given count would reveal.
            return n_clusters is not None and CORE_SHARE * n_rows > n_clusters
        return self.power is None or n_rows <= MAX_DENSE_ROWS

    def members(self, rows: np.ndarray) -> np.ndarray:
        if self.core_of is None:
            return np.arange(len(rows))
        misfit = self.core_of.error_norms(rows) / row_norms(rows)
        return np.flatnonzero(misfit <= np.quantile(misfit, CORE_SHARE))

    def graph(self, points: np.ndarray, n_clusters: int | None, breadth: float = 1.0) -> Affinity:
        if self.power is None:
            size = len(points) / (n_clusters or TYPICAL_CLUSTERS)
            return neighbor_graph(points, self.metric, size, breadth)
        affinity = power_graph(points, self.power)
        if not self.as_published:
            # A row that resembles only itself would otherwise be a perfect cluster.
            np.fill_diagonal(affinity, 0)
        return affinity

    def cut(self, graph: Affinity, n_clusters: int | None, seed: int) -> Cut:
        if self.as_published:
            return normalized_cut(graph, n_clusters, seed, self.eigenvalue_threshold)
        return spectral_cut(graph, n_clusters, seed)


@dataclass(frozen=True)
class Clustering:
    """Rows as one candidate sees them, and the cut of their graph."""

    candidate: Candidate
    members: np.ndarray  # indices of the rows that took part
    centre: np.ndarray  # q, taken off the projected rows
    points: np.ndarray  # members x q
    graph: Affinity
    cut: Cut

    @classmethod
    def of(
        cls, rows: np.ndarray, candidate: Candidate, n_clusters: int | None, seed: int
    ) -> "Clustering":
        members = candidate.members(rows)
        points = (rows @ candidate.projection)[members]
        centre = points.mean(axis=0) * (candidate.metric == "euclidean")
        points = (points - centre).astype(np.float32)
        for breadth in BREADTHS:
            graph = candidate.graph(points, n_clusters, breadth)
            cut = candidate.cut(graph, n_clusters, seed)
            if candidate.power is not None or cut.next_split > IN_PIECES:
                break
        return cls(candidate, members, centre, points, graph, cut)

    @property
    def merit(self) -> float:
        """The cut's quality less the handicap. One cluster, trivially tight, comes last."""
        blurred = self.candidate.power is not None and self.cut.conductance > MAX_DENSE_CONDUCTANCE
        if self.cut.n_clusters == 1 or (blurred and not self.candidate.as_published):
            return -np.inf
        return (
            self.cut.quality + COUNT_WEIGHT * np.log(self.cut.n_clusters) - self.candidate.handicap
        )

    def rebalanced(self, seed: int) -> "Clustering":
        if self.candidate.power is not None:
            return self
        return replace(self, cut=rebalance(self.graph, self.cut, seed))

    def has_structure(self, seed: int) -> bool:
        """Whether the points split more easily than one Gaussian cloud of the same shape."""
        n, q = self.points.shape
        spread = np.linalg.svd(self.points, compute_uv=False)
        cloud = np.random.default_rng(seed).standard_normal((n, min(n, q)), np.float32) * spread
        null = Laplacian(self.candidate.graph(cloud, None), seed).lowest(SPLITS_COMPARED + 1)
        splits = min(SPLITS_COMPARED + 1, self.cut.n_clusters)
        observed = self.cut.eigenvalues[:splits].sum()
        return bool(STRUCTURE_RATIO * observed + CHANCE_GAPS < null.eigenvalues[:splits].sum())


def lrr_candidates(
    factor: Factor, affinity_power: AffinityPower, eigenvalue_threshold: float | None = None
) -> list[Candidate]:
    """The paper's embedding, in which independent subspaces are orthogonal.

    Nearest neighbours also separate dependent subspaces and curved clusters. The dense graph
    holds together a subspace that is sampled in patches or is too thin for neighbours to span.
    """
    candidate = Candidate("in the LRR embedding", factor.projection)
    if affinity_power == "auto":
        core = Candidate(
            f"{candidate.name}'s core", candidate.projection, core_of=factor, handicap=CORE_HANDICAP
        )
        return [candidate, core, replace(candidate, power=DENSE_POWER)]
    return [
        replace(
            candidate,
            power=affinity_power,
            as_published=True,
            eigenvalue_threshold=eigenvalue_threshold,
        )
    ]


def principal_candidates(factor: Factor) -> list[Candidate]:
    """The data's own geometry, for clusters that the embedding's whitening blurs."""
    axes = factor.space.basis[:, :PRINCIPAL_AXES] / factor.unit
    return [
        Candidate("by angle on the principal axes", axes, handicap=ANGLE_HANDICAP),
        Candidate(
            "by distance on the principal axes", axes, "euclidean", handicap=DISTANCE_HANDICAP
        ),
    ]


def best_clustering(
    rows: np.ndarray, candidates: Iterable[Candidate], n_clusters: int | None, seed: int
) -> Clustering:
    """The first clean clustering among the candidates or, failing that, the one of highest merit.

    Where the number of clusters is open, a nearly clean cut ends the search too. And since a clean
    cut into few clusters does not rule out finer ones, it must beat those that came before it.
    """
    tried = []
    for candidate in candidates:
        if candidate.suits(len(rows), n_clusters):
            tried.append(last := Clustering.of(rows, candidate, n_clusters, seed))
            if last.cut.is_clean and n_clusters is not None:
                return last
            if last.cut.is_nearly_clean and n_clusters is None:
                break
    finer = [other for other in tried if other.cut.n_clusters > last.cut.n_clusters]
    return max([last, *finer] if last.cut.is_clean else tried, key=lambda one: one.merit)


def second_opinion(
    rows: np.ndarray, first: Clustering, factor: Factor, n_clusters: int | None, seed: int
) -> Clustering:
    """The clustering by plain angles if it is clean and shows more than `first`, else `first`.

    A lam large enough to keep a small cluster may also fit the noise. The embedding then weighs
    noise as much as the large clusters' own directions, and can blur or join those.
    """
    fits_noise = factor.L.shape[1] == factor.space.rank
    if first.cut.is_clean and n_clusters is not None and not fits_noise:
        return first
    plain = Clustering.of(rows, principal_candidates(factor)[0], n_clusters, seed)
    shows_more = not first.cut.is_clean or plain.cut.n_clusters > first.cut.n_clusters
    sharper = plain.cut.n_clusters == first.cut.n_clusters and plain.merit > first.merit
    return plain if plain.cut.is_clean and (shows_more or (fits_noise and sharper)) else first
