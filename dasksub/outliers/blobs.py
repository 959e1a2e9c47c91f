"""Small blobs among the suspects that have the size and shape of the data's ordinary clusters."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import chdtri

from dasksub.linalg.dense import eigh_descending, row_norms
from dasksub.outliers.groups import CLUMP_SCORE, MAX_SUSPECTS, MIN_ROWS, Group
from dasksub.outliers.limits import NEGLIGIBLE

# In wider rows a blob is a flat of few dimensions with much room around it, and is found as one.
_MAX_WIDTH = 40
# In every direction, a blob's spread is within this factor of an ordinary cluster's.
_LIKENESS = 3.0
# Scattered rows fall into wide clumps by chance, so a blob has this many rows for each such spread.
_ROWS_PER_SPREAD = 6
# A blob is fitted to the rows in a window that leaves out this share of a Gaussian's rows, and
# shelters those in one that leaves out this share.
_OUTSIDE_WINDOW, _OUTSIDE_REACH = 0.015, 1e-6
# The ring out to this many times a window's radius holds at most this many rows for each within.
_RING, _MAX_RING_SHARE = 1.5, 0.5
# A cluster whose rows typically score less is an ordinary one, and the suspects are its outliers.
_MIN_SCORE = 0.65
# A blob is sought among the rows above each score in turn, since a large cluster that is near
# would swallow it among all rows.
_POOLS = (-1.0, 0.8, 1.0)
# The larger, the narrower the window on differences, and the nearer the clusters it tells apart.
_SHARPNESS = 8.0
_PAIRED_ROWS, _ROUNDS, _PATIENCE = 300, 15, 20


def find_blobs(points: np.ndarray, scores: np.ndarray, n_uniform: int) -> list[Group]:
    """Blobs that explain some of the suspects: the centred points that score above 1.

    The first `n_uniform` points are a fair sample, and show what an ordinary cluster is like.
    """
    suspects = np.flatnonzero(scores > 1)[:MAX_SUSPECTS]
    ordinary = points[:n_uniform][scores[:n_uniform] <= 1][:_PAIRED_ROWS].astype(np.float64)
    if points.shape[1] > _MAX_WIDTH or len(suspects) == 0 or len(ordinary) < 2 * MIN_ROWS:
        return []
    usual = _within_clusters(ordinary)
    white = _whitened(points, usual)
    seeds = suspects[np.argsort(_reach_of_neighbours(white[suspects]) / scores[suspects])]
    blobs: list[Group] = []
    free, failures = np.ones(len(points), bool), 0
    while len(seeds) and failures < _PATIENCE:
        for least in _POOLS:
            pool = np.flatnonzero(free & (scores > least))
            members = pool[_grown(white[pool], scores[pool], white[seeds[0]])]
            if (
                seeds[0] in members
                and _is_blob(white, members, scores, free)
                and _is_like(points[members], usual)
            ):
                blobs.append(_blob_of(points[members], usual))
                free[members] = False
                seeds = seeds[free[seeds] & (blobs[-1].scores(points[seeds]) > 1)]
                break
        else:
            failures += 1
            seeds = seeds[row_norms(white[seeds] - white[seeds[0]]) > 1]
    return blobs


def _within_clusters(points: np.ndarray) -> np.ndarray:
    """The covariance within a typical cluster, from the differences between rows.

    Those within clusters make a peak at zero. A Gaussian window starts from the nearest
    neighbours' differences, and widens until it fits that peak.
    """
    width = points.shape[1]
    floor = (NEGLIGIBLE**2 * points.var(axis=0).mean() / 10 or 1.0) * np.eye(width)
    sharpness = _SHARPNESS / width
    squares = cdist(points, points, "sqeuclidean")
    weights = 1.0 * (squares <= np.partition(squares, 3)[:, 3:4])
    weights += weights.T
    for _ in range(_ROUNDS):
        np.fill_diagonal(weights, 0)
        scatter = points.T @ (weights.sum(axis=1)[:, None] * points - weights @ points)
        covariance = (1 + sharpness) * scatter / weights.sum() + floor
        white = _whitened(points, covariance)
        weights = np.exp(-sharpness / 4 * cdist(white, white, "sqeuclidean"))
    return covariance


def _whitened(points: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    variances, axes = eigh_descending(covariance)
    return points @ (axes / np.sqrt(variances))


def _reach_of_neighbours(points: np.ndarray) -> np.ndarray:
    """How far each point must look to see enough others for a blob."""
    k = min(MIN_ROWS, len(points)) - 1
    parts = np.array_split(points, len(points) // 200 + 1)
    return np.concatenate([np.partition(cdist(part, points), k)[:, k] for part in parts])


def _window(members: np.ndarray) -> tuple[np.ndarray, float, float]:
    """The centre of whitened rows, their spread, and the radius of their window."""
    n, width = members.shape
    centre = members.mean(axis=0)
    spread = np.median(row_norms(members - centre)) / np.sqrt(chdtri(width, 0.5)) * (1 + 1 / n)
    return centre, spread, spread * np.sqrt(chdtri(width, _OUTSIDE_WINDOW))


def _grown(white: np.ndarray, scores: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """Move and widen a window from the seed's neighbours, until it settles or is no blob's."""
    members = np.sort(np.argsort(row_norms(white - seed))[:MIN_ROWS])
    for _ in range(_ROUNDS):
        centre, spread, radius = _window(white[members])
        before, members = members, np.flatnonzero(row_norms(white - centre) <= radius)
        is_lost = spread > _LIKENESS or np.median(scores[members]) < _MIN_SCORE
        if is_lost or np.array_equal(before, members):
            break
    return members


def _is_blob(white: np.ndarray, members: np.ndarray, scores: np.ndarray, free: np.ndarray) -> bool:
    """Whether the suspects thin out around the members, and are more than a cluster's rim."""
    if len(members) < MIN_ROWS:
        return False
    centre, spread, radius = _window(white[members])
    distances = row_norms(white - centre)
    core = distances <= np.median(distances[members])
    ring = free & (scores > 1) & (distances > radius) & (distances <= _RING * radius)
    return bool(
        spread <= min(_LIKENESS, len(members) / _ROWS_PER_SPREAD)
        and np.count_nonzero(ring) <= _MAX_RING_SHARE * len(members)
        and np.median(scores[core]) >= _MIN_SCORE
    )


def _is_like(members: np.ndarray, usual: np.ndarray) -> bool:
    """Whether they spread as usual in each feature and direction, allowing for their number."""
    n, width = members.shape
    centred = members - members.mean(axis=0, dtype=np.float64)
    spreads = np.linalg.svd(_whitened(centred, usual), compute_uv=False) / np.sqrt(n - 1)
    chance = np.sqrt(width / (n - 1)) + 1 / np.sqrt(n)
    ratios = centred.std(axis=0) / np.sqrt(usual.diagonal())
    return bool(
        spreads[0] <= _LIKENESS * (1 + chance)
        and spreads[-1] >= (1 - chance) / _LIKENESS
        and ratios.min() >= 1 / (2 * _LIKENESS)
    )


def _blob_of(members: np.ndarray, usual: np.ndarray) -> Group:
    """A group with as many dimensions as the rows. Few rows borrow the usual shape."""
    n, width = members.shape
    centre = members.mean(axis=0, dtype=np.float64)
    centred, borrowed = members - centre, 4 * width
    spread = max(1.0, _window(_whitened(centred, usual))[1])
    covariance = (centred.T @ centred + borrowed * spread**2 * usual) / (n - 1 + borrowed)
    variances, axes = eigh_descending(covariance)
    extents = np.sqrt(variances * chdtri(width, _OUTSIDE_REACH) * (1 + 4 / n))
    least_score = CLUMP_SCORE * float(np.sqrt(centre @ centre / np.mean(row_norms(members) ** 2)))
    return Group(centre.astype("f4"), axes.T.astype("f4"), extents, extents[0], least_score)
