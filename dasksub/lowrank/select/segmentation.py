"""From LRR's embedding of the landmarks to their clusters, and what labels all other rows."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksub.clusters.count import is_one_cloud
from dasksub.clusters.geometries import (
    DENSE_POWER,
    MAX_DENSE_ROWS,
    Axes,
    Footing,
    Geometry,
    geometries_of,
)
from dasksub.clusters.graphs import DenseGraph, Graph, PointGraph
from dasksub.clusters.labeller import Labeller
from dasksub.clusters.origin import are_subspaces
from dasksub.clusters.stability import stability_of
from dasksub.clusters.table import Candidate, Table, Tried, fill_table, final_cut
from dasksub.data.matrices import Matrix
from dasksub.errors import InputError
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.graph.spectral.affinity import power_graph
from dasksub.graph.spectral.count import count_by_gap, count_by_threshold
from dasksub.linalg.copies import distinct_rows
from dasksub.lowrank.flats.densities import Flats
from dasksub.lowrank.select.rule import OutlierRule
from dasksub.lowrank.settings import Settings
from dasksub.outliers.detector import THRESHOLD

# A first try takes this many landmarks, and looks again at so many of the rest for each of them.
FIRST_LANDMARKS, _SUSPECTS = 2000, 0.25
# A row is doubtful at this many times the median score, and so many of its nearest then decide.
_DOUBT, _COMPANY = 1.1, 16
# Up to this rank, and share of the features, the rows are taken to fit the paper's model.
_LOW_RANK, _LOW_RANK_SHARE = 12, 0.25


class Segmentation(NamedTuple):
    labeller: Labeller | Flats
    stability: np.ndarray
    tried: tuple[Tried, ...]


def segment(
    rows: Matrix, projection: np.ndarray, settings: Settings, seed: int, n_threads: int = 1
) -> Segmentation:
    """Cluster as few of the rows as give a decisive cut, or else all of them.

    Parameters
    ----------
    rows : array of shape (m, d)
        The landmarks: neither zero nor outliers, with every prefix a fair draw. There are never
        more clusters than different rows.
    projection : array of shape (d, q)
        The map to LRR's embedding.
    """
    rows = rows[distinct_rows(rows)]  # copies would be each other's only neighbours
    if rows.shape[0] < 2 or not projection.size or settings.n_clusters == 1:
        return Segmentation(Labeller.single(rows.shape[1]), np.ones(1), ())
    count = settings.n_clusters and min(settings.n_clusters, rows.shape[0])
    if settings.affinity_power != "auto" or settings.affinity == "dense":
        rows = rows[: max(MAX_DENSE_ROWS, count or 0)]
    geometry = Geometry.of_embedding(projection)
    points = geometry.points(rows)
    may_settle = settings.affinity in ("auto", "lrr")
    many = rows.shape[0] > (1 + _SUSPECTS) * FIRST_LANDMARKS and 10 * (count or 0) < FIRST_LANDMARKS
    table = None
    if may_settle and many and settings.affinity_power == "auto":
        first = _first_landmarks(points)
        if cut := _subspace_cut(
            rows[first], PointGraph.of(geometry, points[first], count, seed), count
        ):
            rows, table = rows[first], Table.of_one(cut)
    if table is None:
        graph = PointGraph.of(geometry, points, count, seed)
        table = _table_of(rows, graph, count, may_settle, settings, n_threads)
    one = table.best.n_clusters == 1
    labeller = Labeller.single(rows.shape[1]) if one else Labeller.of(table.best, rows)
    return Segmentation(labeller, stability_of(table, seed, n_threads), table.tried)


def _table_of(
    rows: Matrix,
    graph: PointGraph,
    count: int | None,
    may_settle: bool,
    settings: Settings,
    n_threads: int,
) -> Table:
    if settings.affinity_power != "auto":
        return _as_published(graph, count, settings)
    cut = _subspace_cut(rows, graph, count) if may_settle else None
    if cut and cut.is_flawless:
        return Table.of_one(cut)
    plain = Axes(rows, Footing.plain(rows))
    makers: Iterable[Callable[[], Graph]] = _graph_makers(rows, graph, plain, count, settings)
    if settings.affinity != "auto" and not (makers := list(makers)):
        raise InputError(f"the rows span too few dimensions for affinity={settings.affinity!r}")
    suggested = None if count else _count_at_low_rank(graph, rows.shape[1])
    return fill_table(makers, plain.half_white, count, n_threads, suggested)


def _subspace_cut(rows: Matrix, graph: PointGraph, count: int | None) -> Candidate | None:
    """Blobs may share a line through the origin, which only another graph would show."""
    cut = final_cut(graph, count)
    if not cut or not are_subspaces(rows, cut.labels):
        return None
    largest = np.flatnonzero(cut.labels == np.bincount(cut.labels).argmax())
    return cut if count or is_one_cloud(graph, largest) else None


def inliers_of(rows: Matrix, rule: OutlierRule) -> np.ndarray:
    """Which rows are neither outliers nor, among the next worst, mostly beside outliers.

    Where outliers are many, the few that pass for ordinary would be a cluster of their own.
    """
    scores = rule.scores(rows)
    # A small `contamination` does not make landmarks of what the detector would flag.
    kept = scores <= min(rule.threshold, THRESHOLD if rule.detector else np.inf)
    n_outliers = np.count_nonzero(~kept)
    doubtful = np.argsort(-scores, kind="stable")[n_outliers : 2 * n_outliers]
    doubtful = doubtful[scores[doubtful] > _DOUBT * np.median(scores)]
    if len(doubtful) and rows.shape[0] > _COMPANY and rule.coder.projection.size:
        points = Geometry.of_embedding(rule.coder.projection).points(rows)
        company = nearest_neighbors(points[doubtful], points, _COMPANY + 1, "abs_cosine").indices
        while (strays := kept[doubtful] & (kept[company[:, 1:]].mean(axis=1) <= 0.5)).any():
            kept[doubtful[strays]] = False
    return kept


def _first_landmarks(points: np.ndarray) -> np.ndarray:
    """The first points, and those far from them but near each other, as a rare cluster's are."""
    first, rest = points[:FIRST_LANDMARKS], points[FIRST_LANDMARKS:]
    distances = nearest_neighbors(rest, first, 3, "abs_cosine").distances[:, -1]
    suspects = np.argsort(-distances, kind="stable")[: int(_SUSPECTS * len(first))]
    among = nearest_neighbors(rest[suspects], rest[suspects], 3, "abs_cosine", query_start=0)
    overlooked = np.sort(suspects[among.distances[:, -1] < distances[suspects] / 4])
    return np.concatenate([np.arange(FIRST_LANDMARKS), FIRST_LANDMARKS + overlooked])


def _count_at_low_rank(near: PointGraph, n_features: int) -> int | None:
    """The dense graph's count, if Z's rank is low. Neighbours would count patches."""
    if near.points.shape[1] > min(_LOW_RANK, _LOW_RANK_SHARE * n_features):
        return None
    dense = power_graph(near.points[:MAX_DENSE_ROWS], DENSE_POWER)
    np.fill_diagonal(dense, 0)
    count = count_by_gap(dense, near.seed)[0]
    return count if count > 1 else None


def _as_published(near: PointGraph, count: int | None, settings: Settings) -> Table:
    graph = DenseGraph.beside(near, settings.affinity_power, as_published=True)
    count = count or count_by_threshold(graph.affinity, settings.eigenvalue_threshold, near.seed)[0]
    return Table.of_one(Candidate(graph, "normalised", graph.cuts["normalised"](count)))


def _graph_makers(
    rows: Matrix, solved: PointGraph, plain: Axes, count: int | None, settings: Settings
) -> Iterator[Callable[[], Graph]]:
    def wanted(name: str) -> bool:
        return settings.affinity in ("auto", name)

    if solved.points.shape[1] > 1 and wanted("lrr"):
        yield lambda: solved
    if settings.affinity == "dense" or (
        wanted("dense") and solved.points.shape[1] > 1 and rows.shape[0] <= MAX_DENSE_ROWS
    ):
        yield partial(DenseGraph.beside, solved, DENSE_POWER, as_published=False)
    for geometry, points in geometries_of(rows, plain, count):
        # A given lam means that problem's embedding, and no other's.
        if wanted(geometry.name) and (geometry.name != "lrr" or settings.lam == "auto"):
            yield partial(PointGraph.of, geometry, points, count, solved.seed)
