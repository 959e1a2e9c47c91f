"""What a pass learns of each cluster from all its rows: its size, its sum and a draw of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, side_by_side, stacked
from dasksub.engine.kernels import Block, Results, add
from dasksub.engine.sampling import uniform_at
from dasksub.graph.spectral.kmeans import cluster_sums
from dasksub.linalg.dense import tiles

EXEMPLARS = 5
# Exemplars are chosen among this many rows of each cluster, or fewer if all would pass the bytes.
_NOMINEES, _NOMINEE_BYTES = 64, 2 << 20


class Census(NamedTuple):
    """Several views lie side by side."""

    n_rows: int  # with those of no cluster
    sizes: np.ndarray
    sums: np.ndarray
    quota: int  # of nominees for each cluster
    numbers: np.ndarray  # the nominees' row numbers, clusters and rows
    labels: np.ndarray
    rows: Matrix

    def exemplars(self, scores: np.ndarray) -> np.ndarray:
        """Clusters x EXEMPLARS: the numbers of the nominees that score best, and then -1."""
        order = np.lexsort((-scores.round(6), self.labels))
        labels, found = self.labels[order], np.full((len(self.sizes), EXEMPLARS), -1)
        places = np.arange(len(labels)) - np.searchsorted(labels, labels)
        best = places < EXEMPLARS
        found[labels[best], places[best]] = self.numbers[order[best]]
        return found


def census_of(n_clusters: int, block: Block, results: Results) -> Census:
    labels, width = results["label"], sum(view.shape[1] for view in block.arrays)
    slots = np.where(labels < 0, n_clusters, labels).astype(np.intp)
    sums = [np.zeros((n_clusters + 1, view.shape[1])) for view in block.arrays]
    for view, total in zip(block.arrays, sums, strict=True):
        for span, tile in tiles(view, np.float64, sparse=True):
            if is_sparse(tile):  # a product of two sparse matrices takes several times as long
                places = np.repeat(slots[span] * tile.shape[1], np.diff(tile.indptr)) + tile.indices
                np.add.at(total.ravel(), places, tile.data)
            else:
                found = cluster_sums(tile, slots[span])
                total[: len(found)] += found
    quota = int(np.clip(_NOMINEE_BYTES // (4 * width * n_clusters), 2 * EXEMPLARS, _NOMINEES))
    labelled, numbers = np.flatnonzero(labels >= 0), block.numbers
    drawn = labelled[_nominees(numbers[labelled], labels[labelled], quota)]
    rows = side_by_side([view[drawn] for view in block.arrays])
    sizes = np.bincount(labels[labelled], minlength=n_clusters)
    totals = block.n_rows, sizes, np.hstack(sums)[:-1]
    return Census(*totals, quota, numbers[drawn], labels[drawn], rows)


def merge_censuses(parts: Sequence[Census]) -> Census:
    counts, sizes, sums, quotas, *draws = zip(*parts, strict=True)
    numbers, labels, rows = map(stacked, draws)
    drawn = _nominees(numbers, labels, quotas[0])
    totals = add(counts), add(sizes), add(sums)
    return Census(*totals, quotas[0], numbers[drawn], labels[drawn], rows[drawn])


def _nominees(numbers: np.ndarray, labels: np.ndarray, quota: int) -> np.ndarray:
    """The places of each cluster's first rows, in an order that depends only on their numbers."""
    order = np.argsort(labels + uniform_at(numbers, 0), kind="stable")
    places = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[places < quota]
