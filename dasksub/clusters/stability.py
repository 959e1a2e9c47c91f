"""How well each cluster comes back when the landmarks are drawn again."""

import numpy as np

from dasksub.clusters.table import Candidate, Table
from dasksub.engine.pool import map_ahead

_DRAWS, _DRAWN_SHARE = 3, 0.7


def stability_of(table: Table, seed: int, n_threads: int) -> np.ndarray:
    """Each cluster's mean Jaccard index with its best match, among other draws' clusters.

    The leading candidates take a draw each, since another draw might have chosen any of them.
    """
    labels, count = table.best.labels, table.best.n_clusters
    if count == 1:
        return np.ones(1)
    rivals = [each for each in table.candidates[:_DRAWS] if each.n_clusters == count]
    size = max(round(_DRAWN_SHARE * len(labels)), count)

    def redraw(turn: int) -> np.ndarray:
        rival: Candidate = rivals[turn % len(rivals)]
        members = np.sort(np.random.default_rng([seed, turn]).permutation(len(labels))[:size])
        again = rival.graph.among(members, count).cuts[rival.cut](count)
        shared = np.bincount(labels[members] * count + again, minlength=count**2).reshape(count, -1)
        either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
        return (shared / np.maximum(either, 1)).max(axis=1)

    # A decisive cut has no rival, and its draws hardly differ.
    turns = range(1 if table.best.decisive else _DRAWS)
    return np.mean(list(map_ahead(redraw, turns, n_threads)), axis=0)
