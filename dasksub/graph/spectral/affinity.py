"""Graphs whose weights say how likely two samples are to share a cluster."""

import numpy as np
import scipy.sparse

from dasksub.graph.neighbors.nearest import Metric, nearest_neighbors
from dasksub.graph.spectral.spectrum import DIRECT_NODES, Affinity
from dasksub.linalg.dense import unit_rows

# A neighbour's weight falls by a factor e every so many ranks. Connecting a cluster takes a number
# of neighbours that grows as the logarithm of its size, and any more only add wrong edges.
DECAY_PER_LOG_SIZE = 0.5
MIN_DECAY, MAX_DECAY = 2.0, 4.0
DECAYS_KEPT = 4
# An edge that only one of its ends chose often leads to a hub or comes from a stray sample.
ONE_SIDED_WEIGHT = 0.15
# Twice the neighbours lie twice as far along a curve, and 1.4 times as far on a surface. Angles
# under the second number are float32's rounding.
THIN_GROWTH, UNRESOLVED_ANGLE = 1.7, 2e-3
# Such points are moved along new axes, by this many times the angle to their last neighbour.
BLUR_AXES, BLUR_PER_DISTANCE, BLUR_RANGE = 4, 4.0, (0.02, 0.3)


def neighbor_graph(
    points: np.ndarray, metric: Metric, cluster_size: float, breadth: float = 1.0
) -> Affinity:
    """Link each point to its nearest others, for clusters of about `cluster_size` points.

    `breadth` multiplies the number of neighbours.
    """
    decay = breadth * decay_for(cluster_size)
    return rank_graph(ranked_neighbors(points, metric, decay), decay)


def decay_for(cluster_size: float) -> float:
    return float(np.clip(DECAY_PER_LOG_SIZE * np.log(cluster_size), MIN_DECAY, MAX_DECAY))


def ranked_neighbors(points: np.ndarray, metric: Metric, decay: float) -> np.ndarray:
    """Each point's nearest others, as far as their weights matter."""
    count = min(round(DECAYS_KEPT * decay), len(points) - 1)
    found = nearest_neighbors(points, points, count, metric, query_start=0)
    if metric == "abs_cosine" and (blur := _blur_needed(found.distances)):
        points = _blurred(points, blur)
        found = nearest_neighbors(points, points, count, metric, query_start=0)
    return found.indices


def rank_graph(indices: np.ndarray, decay: float) -> Affinity:
    """Weights depend on ranks alone, so dense and sparse clusters are held together equally well.

    A very small graph is dense, which is quicker.
    """
    n, count = indices.shape
    weights = np.exp(-np.arange(count, dtype=np.float32) / decay)
    if n <= DIRECT_NODES:
        dense = np.zeros((n, n), np.float32)
        dense[np.arange(n)[:, None], indices] = weights
        return _mutual(dense, dense.T)
    chosen = scipy.sparse.csr_array(
        (np.tile(weights, n), indices.flatten(), np.arange(n + 1) * count), shape=(n, n)
    )
    chosen.sort_indices()
    return _mutual(chosen, chosen.T.tocsr())


def _blur_needed(distances: np.ndarray) -> float:
    """The angle to blur by if the points lie along lines or circles, as in a plane, and else 0.

    There a point has only two sides to link to, so chance gaps break a cluster into pieces.
    """
    if distances.shape[1] < 4:
        return 0.0
    last = distances.shape[1] - 1
    middle, far = np.sqrt(2 * np.median(distances[:, [last // 2, last]], axis=0))
    if far > UNRESOLVED_ANGLE and far < THIN_GROWTH * middle:
        return 0.0
    return float(np.clip(BLUR_PER_DISTANCE * far, *BLUR_RANGE))


def _blurred(points: np.ndarray, angle: float) -> np.ndarray:
    noise = np.random.default_rng(0).standard_normal((len(points), BLUR_AXES), np.float32)
    return np.hstack([unit_rows(points), np.float32(angle) * unit_rows(noise)])


def _mutual(chosen: Affinity, chosen_by: Affinity) -> Affinity:
    return (chosen * chosen_by) ** 0.5 + ONE_SIDED_WEIGHT * (chosen + chosen_by)


def power_graph(points: np.ndarray, power: float) -> np.ndarray:
    """The LRR paper's dense affinity: |cos| of the angle between two points, to a power."""
    directions = unit_rows(points)
    affinity = directions @ directions.T
    np.abs(affinity, out=affinity)
    # Weights that would underflow are raised to a harmless level; subnormals slow BLAS down.
    np.maximum(affinity, np.finfo(affinity.dtype).tiny ** (0.5 / power), out=affinity)
    return np.power(affinity, power, out=affinity)
