"""The driver's part of SRMP clustering: draw landmarks, code them on each other, cut the graph."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from dasksub.data.source import spans
from dasksub.data.views import Views
from dasksub.engine.blas import blas_threads
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.graph.spectral.cut import Cut, rebalance, spectral_cut
from dasksub.linalg.copies import distinct_rows
from dasksub.pursuit.bank import AtomBank, Recipe, edges_of

# By default there are this many landmarks, or fewer of wide rows, but never under the least.
LANDMARKS, LANDMARK_VALUES, LEAST_LANDMARKS = 10_000, 1 << 24, 1000
# Recipes are compared on this many of them, and a later one must be clearly better.
TRIAL_LANDMARKS, QUALITY_MARGIN = 2000, 0.3
TASK_ROWS = 512


class Edges(NamedTuple):
    """Landmarks x n_nonzero: the others in each one's code, or -1, and their shares of it."""

    neighbors: np.ndarray
    weights: np.ndarray

    @property
    def graph(self) -> scipy.sparse.csr_array:
        used, n = self.weights > 0, len(self.weights)
        ends = used.nonzero()[0], self.neighbors[used]
        chosen = scipy.sparse.csr_array((self.weights[used], ends), (n, n))
        return chosen + chosen.T


class Attempt(NamedTuple):
    recipe: Recipe
    gallery: AtomBank
    edges: Edges
    cut: Cut


def landmark_count(views: Views, limit: int | None, n_clusters: int | None) -> int:
    default = min(LANDMARKS, max(LEAST_LANDMARKS, LANDMARK_VALUES // sum(views.widths)))
    return min(views.n_rows, limit or max(default, 10 * (n_clusters or 0)))


def draw_landmarks(blocks: Blocks, views: Views, size: int, seed: int) -> list[np.ndarray]:
    """The views of a uniform draw, less blank rows and repeats, which would form cliques."""
    rows = blocks.sample(size, seed)
    rows = rows[rows.any(axis=1)]
    rows = rows[distinct_rows(rows)]
    return np.split(rows, np.cumsum(views.widths)[:-1], axis=1)


def cluster_landmarks(
    engine: Engine,
    views: Sequence[np.ndarray],
    recipes: Sequence[Recipe],
    n_clusters: int | None,
    seed: int,
) -> Attempt:
    """Cut the graph of the first recipe or, if that is unclear, of the one that shows most."""

    def attempt(recipe: Recipe, count: int, k: int | None) -> Attempt:
        gallery = AtomBank.of([view[:count] for view in views], recipe)
        edges = _code_on_others(engine, gallery)
        with blas_threads(1):
            return Attempt(recipe, gallery, edges, spectral_cut(edges.graph, k, seed))

    total = len(views[0])
    trial = min(total, max(TRIAL_LANDMARKS, 10 * (n_clusters or 0))) if recipes[1:] else total
    best = first = attempt(recipes[0], trial, n_clusters)
    for recipe in recipes[1:] if first.cut.n_clusters > 1 and not first.cut.is_clean else ():
        # Qualities compare only at the same number of clusters.
        other = attempt(recipe, trial, first.cut.n_clusters)
        if other.cut.quality > best.cut.quality + QUALITY_MARGIN:
            best = other
    if trial < total:
        best = attempt(best.recipe, total, n_clusters)
    with blas_threads(1):
        cut, graph = best.cut, best.edges.graph
        if n_clusters is None and best is not first and trial == total:
            cut = spectral_cut(graph, None, seed)
        return best._replace(cut=rebalance(graph, cut, seed))


def _code_on_others(engine: Engine, gallery: AtomBank) -> Edges:
    n = len(gallery)
    if n == 1:
        return Edges(np.full((1, 1), -1, np.int32), np.zeros((1, 1), np.float32))
    runs = spans(n, max(128, min(TASK_ROWS, -(-n // 2))))
    return Edges(*map(np.concatenate, zip(*engine.each(edges_of, gallery, runs), strict=True)))
