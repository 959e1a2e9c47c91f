"""The cuts of LRR's graphs over a range of lam, from which the search for flats starts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dasksub.clusters.geometries import DENSE_POWER
from dasksub.clusters.graphs import TYPICAL_CLUSTERS
from dasksub.graph.spectral.affinity import neighbor_graph, power_graph
from dasksub.graph.spectral.count import count_by_threshold
from dasksub.graph.spectral.cut import normalized_cut, spectral_cut
from dasksub.graph.spectral.spectrum import Laplacian
from dasksub.linalg.dense import row_norms
from dasksub.lowrank.flats.mixture import STRAY
from dasksub.lowrank.select.lam import STRENGTHS
from dasksub.lowrank.select.outliers import outlier_threshold, share_directions
from dasksub.lowrank.solvers.factor import Factor
from dasksub.lowrank.solvers.sample import Sample

AffinityPower = float | Literal["auto"]

DENSE_ROWS = 1000
TOLERANCE = 3e-2
# Past this rank per row, rows mostly represent themselves and Z is close to the identity.
MAX_RANK_PER_ROW = 0.7
# A graph in more pieces than there are clusters says nothing on which pieces belong together.
BREADTHS, IN_PIECES = (1, 2, 4), 1e-4
# Lam rises until Z has this many times the rank that the flats account for.
SPARE_RANK = 1.5
SHATTERED = 2.5


@dataclass(frozen=True)
class Rung:
    """The solution at one lam, and what it makes of the rows."""

    factor: Factor
    outliers: np.ndarray
    cuts: dict[str, np.ndarray]  # labels, STRAY where left out, by the graph's description

    @property
    def rank(self) -> int:
        return self.factor.firm_rank

    def embed(self, rows: np.ndarray) -> np.ndarray:
        return (rows @ _embedding_map(self.factor)).astype(np.float32)


def cut_ladder(
    sample: Sample,
    rows: np.ndarray,
    n_clusters: int | None,
    freedom: int,
    lam: float | None,
    affinity_power: AffinityPower,
    seed: int,
) -> list[Rung]:
    """Cut `rows` at a given lam, or at each whose rank suits subspaces of dimension `freedom`."""
    rungs: list[Rung] = []
    for factor in _solutions(sample, lam, freedom):
        errors = factor.error_norms(rows)
        outliers = errors > outlier_threshold(errors, row_norms(rows))
        cuts = dict(cuts_of(rows, outliers, factor, n_clusters, affinity_power, seed))
        rungs.append(Rung(factor, outliers, cuts))
        enough = SPARE_RANK * freedom * (n_clusters or 1 + max(usual_count(rungs[-2:]), 2))
        if rungs[-1].rank >= enough and not share_directions(rows[outliers], factor):
            break
        if [rung.rank for rung in rungs[-2:] if not rung.outliers.any()] == 2 * [sample.space.rank]:
            break
    return rungs


def usual_count(rungs: list[Rung]) -> int:
    """The median over lam of the fewest clusters that any graph shows."""
    return 1 + int(np.median([min(cut.max() for cut in rung.cuts.values()) for rung in rungs]))


def different_cuts(rungs: list[Rung]) -> list[np.ndarray]:
    """Each cut once, but for those that shatter the rows into far more pieces than most do."""
    cuts = [cut for rung in rungs for cut in rung.cuts.values()]
    most = SHATTERED * np.median([cut.max() + 1 for cut in cuts])
    return list({cut.tobytes(): cut for cut in cuts if cut.max() < most}.values())


def mean_graph(rungs: list[Rung], rows: np.ndarray) -> np.ndarray:
    """The dense affinity among the first rows, averaged over lam."""
    rows = rows[:DENSE_ROWS]
    total = np.zeros((len(rows), len(rows)), np.float32)
    for rung in rungs:
        graph = power_graph(rung.embed(rows), DENSE_POWER)
        np.fill_diagonal(graph, 0)
        total += graph / (graph.sum() or 1)
    return total


def _solutions(sample: Sample, lam: float | None, freedom: int) -> Iterator[Factor]:
    """Loose solutions for rising lam, from the first whose rank could hold a flat."""
    lams = STRENGTHS / sample.ordinary_norm if lam is None else np.array([lam])
    ranks = np.array([sample.expected_rank(value) for value in lams])
    first = np.argmax(ranks >= min(freedom, ranks.max()))
    factor = None
    for value, rank in zip(lams[first:], ranks[first:], strict=True):
        if factor is not None and rank > MAX_RANK_PER_ROW * len(sample.rows):
            return
        factor = sample.solve(float(value), TOLERANCE).factor
        yield factor


def _embedding_map(factor: Factor) -> np.ndarray:
    """The embedding or, if lam is so small that Z is zero, the first principal axis."""
    return factor.projection if factor.projection.size else factor.space.basis[:, :1] / factor.unit


def cuts_of(
    rows: np.ndarray,
    outliers: np.ndarray,
    factor: Factor,
    n_clusters: int | None,
    affinity_power: AffinityPower,
    seed: int,
) -> Iterator[tuple[str, np.ndarray]]:
    inliers = np.flatnonzero(~outliers)
    if len(inliers) < (n_clusters or 1):
        inliers = np.arange(len(rows))
    points = (rows[inliers] @ _embedding_map(factor)).astype(np.float32)
    for power in (None, DENSE_POWER) if affinity_power == "auto" else (affinity_power,):
        kept = inliers if power is None else inliers[: max(DENSE_ROWS, n_clusters or 0)]
        labels = np.full(len(rows), STRAY)
        if n_clusters == 1 or len(kept) == 1:
            labels[kept] = 0
        elif power is None:
            labels[kept] = _cut_by_neighbors(points, n_clusters, seed)
        else:
            graph = power_graph(points[: len(kept)], power)
            labels[kept] = _dense_cut(graph, n_clusters, seed, affinity_power != "auto")
        graph_name = "nearest neighbours" if power is None else f"|cos|^{power:g}"
        yield f"{graph_name} in the LRR embedding", labels


def _cut_by_neighbors(points: np.ndarray, n_clusters: int | None, seed: int) -> np.ndarray:
    size = len(points) / (n_clusters or TYPICAL_CLUSTERS)
    for breadth in BREADTHS:
        cut = spectral_cut(neighbor_graph(points, "abs_cosine", size, breadth), n_clusters, seed)
        if cut.next_split > IN_PIECES:
            break
    return cut.labels


def _dense_cut(graph: np.ndarray, count: int | None, seed: int, as_published: bool) -> np.ndarray:
    if not as_published:
        np.fill_diagonal(graph, 0)
        return spectral_cut(graph, count, seed).labels
    count = count or count_by_threshold(graph, None, seed)[0]
    return normalized_cut(Laplacian(graph, seed).lowest(count + 1), count, seed).labels
