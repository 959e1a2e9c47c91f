"""The cuts of LRR's graphs over a range of lam, from which the search for flats starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dasksub.graph.spectral.affinity import power_graph
from dasksub.linalg.dense import row_norms
from dasksub.lowrank.flats.mixture import STRAY
from dasksub.lowrank.select.candidates import DENSE_POWER, AffinityPower, Clustering, lrr_candidates
from dasksub.lowrank.select.lam import MAX_RANK_PER_ROW, STRENGTHS, TOLERANCE
from dasksub.lowrank.select.outliers import outlier_threshold, share_directions
from dasksub.lowrank.solvers.factor import Factor
from dasksub.lowrank.solvers.sample import Sample

DENSE_ROWS = 1000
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
        cuts = dict(_cuts(rows, outliers, factor, n_clusters, affinity_power, seed))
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


def _cuts(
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
    for candidate in lrr_candidates(factor, affinity_power):
        if candidate.core_of is not None:  # flats have their own way with rows that fit badly
            continue
        kept = inliers if candidate.power is None else inliers[: max(DENSE_ROWS, n_clusters or 0)]
        labels = np.full(len(rows), STRAY)
        if n_clusters == 1 or len(kept) == 1:
            labels[kept] = 0
        else:
            candidate = replace(candidate, projection=_embedding_map(factor))
            labels[kept] = Clustering.of(rows[kept], candidate, n_clusters, seed).cut.labels
        yield candidate.description, labels
