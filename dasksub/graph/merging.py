"""Agglomeration of groups, from a matrix that adds up when two of them join."""

import numpy as np

from dasksub.engine.compiler import compiled
from dasksub.graph.spectral.kmeans import renumbered


def merge_order(sums: np.ndarray, sizes: np.ndarray, by_spread: bool) -> np.ndarray:
    """The pairs (kept, absorbed) that join p groups into one, best first.

    `sums` is p x p. The best pair has the highest mean link if it holds the links between groups.
    With `by_spread` it holds the products of their points' sums, and the best pair is Ward's.
    """
    merges = np.zeros((len(sizes) - 1, 2), np.int64)
    _merge(np.array(sums, float, order="C"), np.array(sizes, float), by_spread, merges)
    return merges


def after_merges(merges: np.ndarray, n_clusters: int) -> np.ndarray:
    """The cluster of each group, once only `n_clusters` are left."""
    owners = np.arange(len(merges) + 1)
    for kept, absorbed in merges[: max(len(owners) - n_clusters, 0)][::-1].tolist():
        owners[absorbed] = owners[kept]
    return renumbered(owners)


@compiled(error_model="numpy")
def _merge(sums: np.ndarray, sizes: np.ndarray, by_spread: bool, merges: np.ndarray) -> None:
    """Under both rules a merger is no better a partner than its parts, so most partners stand."""
    p = len(sizes)
    partners, gains = np.full(p, -1), np.zeros(p)
    for step in range(p - 1):
        kept = -1
        for i in range(p):
            if sizes[i] == 0:
                continue
            if partners[i] < 0:
                gains[i] = -np.inf
                for j in range(p):
                    if j == i or sizes[j] == 0:
                        continue
                    if by_spread:
                        gain = (sums[i, i] + sums[j, j] + 2 * sums[i, j]) / (sizes[i] + sizes[j])
                        gain -= sums[i, i] / sizes[i] + sums[j, j] / sizes[j]
                    else:
                        gain = sums[i, j] / (sizes[i] * sizes[j])
                    if gain > gains[i]:
                        partners[i], gains[i] = j, gain
            if kept < 0 or gains[i] > gains[kept]:
                kept = i
        absorbed = partners[kept]
        merges[step, 0], merges[step, 1] = kept, absorbed
        sizes[kept] += sizes[absorbed]
        sizes[absorbed] = 0
        for j in range(p):
            sums[kept, j] += sums[absorbed, j]
        for j in range(p):
            sums[j, kept] += sums[j, absorbed]
            if partners[j] == kept or partners[j] == absorbed:
                partners[j] = -1
