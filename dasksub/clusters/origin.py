"""Whether clusters run through the origin, as subspaces do, or lie to one side, as blobs do."""

import numpy as np

from dasksub.data.matrices import Matrix, as_dense
from dasksub.graph.spectral.kmeans import cluster_sums
from dasksub.linalg.dense import row_norms, unit_rows
from dasksub.linalg.products import product

# Along any of its directions, a subspace has at least this share of its points within half their
# root mean square of zero. A Gaussian has 0.38, a circle 0.23, and a blob none.
_NEAR_ZERO = 0.1
# Small clusters may fail that by chance, so this share of the points is enough.
_MOST = 0.9
# The mean directions of a line's halves are opposite to within this cosine, and at least this long.
_OPPOSITE, _THIN = -0.98, 0.7
_TINY = np.finfo(float).tiny


def are_subspaces(rows: Matrix, labels: np.ndarray) -> bool:
    return bool(_reach_zero(rows, labels)[labels].mean() >= _MOST)


def halves_a_line(points: np.ndarray, labels: np.ndarray) -> bool:
    """Whether two clusters are the two sides of one line through the origin."""
    means = cluster_sums(unit_rows(points), labels) / np.bincount(labels)[:, None]
    rays = unit_rows(means[_reach_zero(points, labels) & (np.vecdot(means, means) > _THIN**2)])
    return bool((rays @ rays.T < _OPPOSITE).any())


def _reach_zero(rows: Matrix, labels: np.ndarray) -> np.ndarray:
    """For each cluster, as seen along its longest row."""
    sizes = np.bincount(labels)
    longest = np.lexsort((lengths := row_norms(rows), labels))[sizes.cumsum() - 1]
    along = product(rows, as_dense(rows[longest]).T / (lengths[longest] + _TINY))
    squares = along[np.arange(len(labels)), labels] ** 2
    near = 4 * squares < (np.bincount(labels, squares) / sizes)[labels]
    return np.bincount(labels, near) >= _NEAR_ZERO * sizes
