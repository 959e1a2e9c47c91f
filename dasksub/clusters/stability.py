"""How well each cluster comes back when the landmarks are drawn again."""

from collections.abc import Callable

import numpy as np

from dasksub.clusters.table import Table
from dasksub.engine.pool import map_ahead

_DRAWS, _DRAWN_SHARE = 3, 0.7


def stability_of(table: Table, seed: int, n_threads: int) -> np.ndarray:
    """The leading candidates take a draw each, since another draw might have chosen any of them."""
    count = table.best.n_clusters
    rivals = [each for each in table.candidates[:_DRAWS] if each.n_clusters == count]

    def cut_again(turn: int, members: np.ndarray) -> np.ndarray:
        rival = rivals[turn % len(rivals)]
        return rival.graph.among(members, count).cuts[rival.cut](count)

    draws = 1 if table.best.decisive else len(rivals)
    return overlaps(table.best.labels, cut_again, seed, draws, n_threads)


def overlaps(
    labels: np.ndarray,
    cut_again: Callable[[int, np.ndarray], np.ndarray],
    seed: int,
    draws: int = _DRAWS,
    n_threads: int = 1,
) -> np.ndarray:
    """Each cluster's mean Jaccard index with its best match among a draw's clusters.

    `cut_again(turn, members)` labels the landmarks that were drawn.
    """
    count = labels.max() + 1
    if count == 1:
        return np.ones(1)

    def overlap(turn: int) -> np.ndarray:
        drawn = np.random.default_rng([seed, turn]).random(len(labels)) < _DRAWN_SHARE
        drawn[np.unique(labels, return_index=True)[1]] = True  # so that no cluster is absent
        again = cut_again(turn, np.flatnonzero(drawn))
        shared = np.zeros((count, again.max() + 1))
        np.add.at(shared, (labels[drawn], again), 1)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        return (shared / either).max(axis=1)

    return np.mean(list(map_ahead(overlap, range(draws), n_threads)), axis=0)
