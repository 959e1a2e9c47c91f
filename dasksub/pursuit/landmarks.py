"""The driver's part of SRMP clustering: draw landmarks, code them on each other, cut a graph."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from dasksub.clusters.geometries import Axes, Footing, geometries_of
from dasksub.clusters.graphs import Graph, PointGraph
from dasksub.clusters.table import Table, fill_table, final_cut
from dasksub.data.matrices import Matrix, has_values, side_by_side
from dasksub.data.source import spans
from dasksub.data.views import Views
from dasksub.engine.blas import blas_threads
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.runners import local_threads
from dasksub.linalg.copies import distinct_rows
from dasksub.linalg.held import compact
from dasksub.outliers.second_look import screen_blocks, with_rescued
from dasksub.pursuit.bank import AtomBank, Recipe, edges_of
from dasksub.pursuit.codes import CodeGraph, Edges, join_block

# By default there are this many landmarks, or fewer of wide rows, but never under the least.
LANDMARKS, LANDMARK_VALUES, LEAST_LANDMARKS = 10_000, 1 << 24, 1000
# Recipes are compared on this many of them.
TRIAL_LANDMARKS = 2000
TASK_ROWS = 512

# The edges of a gallery's atoms, coded on each other.
Coded = Callable[[AtomBank], Edges]


class Attempt(NamedTuple):
    recipe: Recipe
    gallery: AtomBank
    graph: CodeGraph
    table: Table


def landmark_count(views: Views, limit: int | None, n_clusters: int | None) -> int:
    default = min(LANDMARKS, max(LEAST_LANDMARKS, LANDMARK_VALUES // sum(views.widths)))
    return min(views.n_rows, limit or max(default, 10 * (n_clusters or 0)))


def draw_landmarks(blocks: Blocks, views: Views, size: int, seed: int) -> list[Matrix]:
    """The views of a uniform draw and of rare clusters, less blank rows and repeats."""
    rows, n_samples = blocks.counted_sample(size, seed)
    rows = rows[has_values(rows)]
    if size < n_samples and rows.shape[0]:
        joined = blocks.derive(join_block, None) if views.sources[1:] else blocks
        with blas_threads(1):
            rescued = screen_blocks(joined, rows, n_samples, seed).rescued[: size // 10]
        rows = with_rescued(rows[: size - rescued.shape[0]], rescued, seed)
    rows, ends = rows[distinct_rows(rows)], np.cumsum([0, *views.widths])
    return [compact(rows[:, start:stop]) for start, stop in pairwise(ends)]


def cluster_landmarks(
    views: Sequence[Matrix],
    recipes: Sequence[Recipe],
    code: Coded,
    n_clusters: int | None,
    codes_only: bool,
    seed: int,
) -> Attempt:
    """The table of cuts, and the recipe whose codes keep best to its winner.

    Unless `codes_only`, graphs of nearest neighbours compete with those of the codes.
    """
    trial = max(TRIAL_LANDMARKS, 10 * (n_clusters or 0))
    if recipes[1:] and views[0].shape[0] > trial:
        some = [view[:trial] for view in views]
        recipes = [cluster_landmarks(some, recipes, code, n_clusters, codes_only, seed).recipe]

    @cache
    def plain() -> tuple[Matrix, Axes]:
        rows = _joined(views)
        return rows, Axes(rows, Footing.plain(rows))

    @cache
    def by_neighbors() -> PointGraph:
        *_, fullest = plain()[1].closed_forms(n_clusters)
        return PointGraph.of(*fullest, n_clusters, seed)

    coded = []
    for recipe in recipes:
        gallery = AtomBank.of(views, recipe)
        graph = CodeGraph.of(code(gallery), recipe, by_neighbors, seed)
        coded.append((recipe, gallery, graph))
        with blas_threads(1):
            if len(graph) == 1 or n_clusters == 1:
                return Attempt(*coded[-1], Table.of_whole(graph))
            if cut := final_cut(graph, n_clusters):
                return Attempt(*coded[-1], Table.of_one(cut))
    with blas_threads(1):
        makers: list[Callable[[], Graph]] = [partial(_itself, each[2]) for each in coded]
        placed = () if codes_only else geometries_of(*plain(), n_clusters)
        makers += [partial(PointGraph.of, *each, n_clusters, seed) for each in placed]
        table = fill_table(makers, plain()[1].half_white, n_clusters, local_threads())
    return Attempt(*max(coded, key=lambda each: each[2].kept(table.best.labels).mean()), table)


def code_on_others(engine: Engine, gallery: AtomBank) -> Edges:
    n = len(gallery)
    if n == 1:
        return Edges(np.full((1, 1), -1, np.int32), np.zeros((1, 1), np.float32))
    runs = spans(n, max(128, min(TASK_ROWS, -(-n // 2))))
    return Edges(*map(np.concatenate, zip(*engine.each(edges_of, gallery, runs), strict=True)))


def _joined(views: Sequence[Matrix]) -> Matrix:
    """One view as it is. Of several, each has an equal say, whatever its features' units."""
    if len(views) == 1:
        return views[0]
    footings = [Footing.even(view) for view in views]
    return side_by_side(
        [
            (Footing.plain(view) if footing.root else footing).apply(view)
            for view, footing in zip(views, footings, strict=True)
        ]
    )


def _itself(graph: Graph) -> Graph:
    return graph
