"""Places in the plane that keep each sample beside its nearest others: t-SNE, with exact forces."""

import numpy as np
import scipy.sparse

from dasksub.engine.compiler import compiled

_NEIGHBORS = 15
# A strong pull first gathers each group, and a weak one then lets it spread.
_PULLS = np.concatenate([np.full(150, 12.0), np.geomspace(12, 1, 100), np.full(150, 1.0)])
_MOMENTUM, _LONGEST_STEP = 0.8, 3.0
# Without it, the strong pull would shrink a graph that has no groups to one point for good.
_JITTER = 0.01


def lay_out(squares: np.ndarray) -> np.ndarray:
    """n x 2 places from n x n squared distances, the same each time. It overwrites the diagonal."""
    n, random = len(squares), np.random.default_rng(0)
    places = _JITTER * random.standard_normal((2, n), np.float32)
    if n < 3:
        return places.T
    links, step = _links(squares), np.zeros_like(places)
    for pull in _PULLS:
        force = _attraction(places, links.row, links.col, links.data)
        force += n * _repulsion(places[0], places[1]) / pull
        step = np.clip(_MOMENTUM * step + force, -_LONGEST_STEP, _LONGEST_STEP)
        places += step + _JITTER * random.standard_normal((2, n), np.float32)
    return places.T


def _links(squares: np.ndarray) -> scipy.sparse.coo_array:
    """Weights that fall with a neighbour's rank, so no scale matters. Each row sums to about 1."""
    n, count = len(squares), min(_NEIGHBORS, max(1, len(squares) // 6))
    np.fill_diagonal(squares, np.inf)
    nearest = np.argpartition(squares, count - 1)[:, :count]
    nearest = np.take_along_axis(nearest, np.take_along_axis(squares, nearest, 1).argsort(), 1)
    weights = np.exp(-3 * np.arange(count, dtype=np.float32) / count)
    ends = np.repeat(np.arange(n), count), nearest.ravel()
    links = scipy.sparse.csr_array((np.tile(weights / weights.sum(), n), ends), (n, n))
    return ((links + links.T) / 2).tocoo()


@compiled()
def _attraction(
    places: np.ndarray, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The pull of its links on each point."""
    pull = np.zeros_like(places)
    for link in range(len(weights)):
        i, j = starts[link], ends[link]
        dx, dy = places[0, j] - places[0, i], places[1, j] - places[1, i]
        strength = weights[link] / (1 + dx * dx + dy * dy)
        pull[0, i] += strength * dx
        pull[1, i] += strength * dy
    return pull


@compiled(fastmath=True, error_model="numpy")
def _repulsion(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The push of all the other points on each."""
    push, total, one = np.empty((2, len(x)), np.float32), 0.0, np.float32(1)
    for i in range(len(x)):
        near = across = up = np.float32(0)
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            closeness = one / (one + dx * dx + dy * dy)
            near += closeness
            across += closeness * closeness * dx
            up += closeness * closeness * dy
        push[0, i], push[1, i] = across, up
        total += float(near) - 1
    return push / np.float32(max(total, 1e-6))
