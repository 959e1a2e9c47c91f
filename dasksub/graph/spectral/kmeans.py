"""k-means for spectral embeddings, from a deterministic start that seldom needs a second."""

import numpy as np
import scipy.linalg
import scipy.sparse

MAX_LLOYD_STEPS = 50
RESTARTS = 8
# A dense product of this size is done before SciPy has made a sparse matrix.
SMALL_PRODUCT = 1 << 19


def pivoted_start(vectors: np.ndarray) -> np.ndarray:
    """One cluster per column of the orthonormal `vectors`, however small the cluster is.

    Rows of different clusters are nearly orthogonal, so a pivoted QR picks one row of each.
    This is the method of Damle, Minden and Ying.
    """
    k = vectors.shape[1]
    pivots = scipy.linalg.qr(vectors.T, mode="r", pivoting=True, check_finite=False)[1][:k]
    left, _, right = np.linalg.svd(vectors[pivots])
    labels = (vectors @ (left @ right).T).argmax(axis=1)
    labels[pivots] = np.arange(k)
    return labels


def lloyd(points: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Improve `labels` until they settle, stopping short of a step that would empty a cluster."""
    for _ in range(MAX_LLOYD_STEPS):
        sizes = np.bincount(labels)
        centres = cluster_sums(points, labels) / sizes[:, None]
        moved = nearest_centres(points, centres)
        if np.array_equal(moved, labels) or not np.bincount(moved, minlength=len(sizes)).all():
            break
        labels = moved
    return labels


def best_of_restarts(points: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """The k-means partition of least cost, from `labels` and from several k-means++ starts."""
    from sklearn.cluster import kmeans_plusplus  # workers import this file, and never need it

    k, rng, starts = labels.max() + 1, np.random.RandomState(seed), [labels]
    for _ in range(RESTARTS):
        start = nearest_centres(points, kmeans_plusplus(points, k, random_state=rng)[0])
        if np.bincount(start, minlength=k).all():
            starts.append(start)

    def explained(found: np.ndarray) -> float:
        sums = cluster_sums(points, found)
        return float(np.vecdot(sums, sums) @ (1 / np.bincount(found)))

    return max((lloyd(points, start) for start in starts), key=explained)


def nearest_centres(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - np.vecdot(centres, centres) / 2).argmax(axis=1)


def renumbered(labels: np.ndarray) -> np.ndarray:
    """The same clusters, numbered from 0 in order of first appearance."""
    first = np.full(labels.max() + 1, len(labels))
    first[labels[::-1]] = np.arange(len(labels) - 1, -1, -1)
    return first.argsort().argsort().astype(np.int32)[labels]


def cluster_sums(values: np.ndarray | scipy.sparse.sparray, labels: np.ndarray) -> np.ndarray:
    """Add up the rows of `values` cluster by cluster."""
    n = len(labels)
    if isinstance(values, np.ndarray) and n * (labels.max() + 1) * values.shape[1] < SMALL_PRODUCT:
        return (np.arange(labels.max() + 1)[:, None] == labels).astype(values.dtype) @ values
    members = scipy.sparse.csc_array((np.ones(n, values.dtype), labels, np.arange(n + 1)))
    sums = members @ values
    return sums if isinstance(sums, np.ndarray) else sums.toarray()
