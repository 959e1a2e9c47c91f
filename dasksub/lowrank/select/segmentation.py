"""From a solved factor to clusters, by cutting a graph of landmarks."""

import numpy as np

from dasksub.linalg.copies import distinct_rows
from dasksub.lowrank.select.candidates import (
    MAX_DENSE_ROWS,
    AffinityPower,
    Clustering,
    best_clustering,
    lrr_candidates,
    principal_candidates,
    second_opinion,
)
from dasksub.lowrank.select.labeller import Labeller
from dasksub.lowrank.solvers.factor import Factor

# Landmarks for a first try, and for a second that can also count a hundred clusters.
FIRST_LANDMARKS, MORE_LANDMARKS = MAX_DENSE_ROWS, 6000


def segment(
    rows: np.ndarray,
    factor: Factor,
    n_clusters: int | None,
    affinity_power: AffinityPower,
    seed: int,
    eigenvalue_threshold: float | None = None,
) -> Labeller:
    """Cluster as few of the rows as give a clean cut, and return what labels all others.

    Parameters
    ----------
    rows : array of shape (m, d)
        Candidate landmarks: neither zero nor outliers, with every prefix a fair draw.
    factor : Factor
    n_clusters : int or None
        None estimates it. There are never more clusters than different rows.
    affinity_power : float or "auto"
        A number means the paper's dense graph and cut. "auto" takes the best of several graphs.
    seed : int
    eigenvalue_threshold : float, optional
        The paper's τ, for estimating `n_clusters` with a numeric `affinity_power`.
    """
    rows = rows[distinct_rows(rows)]  # copies would be each other's only neighbours
    if not len(rows) or not factor.L.size or n_clusters == 1:
        clustering = None
    elif affinity_power == "auto":
        clustering = _search(rows, factor, n_clusters, seed)
    else:
        [candidate] = lrr_candidates(factor, affinity_power, eigenvalue_threshold)
        clustering = Clustering.of(rows[:MAX_DENSE_ROWS], candidate, n_clusters, seed)
    if clustering is None or clustering.cut.n_clusters == 1:
        return Labeller.single(rows.shape[1])
    return Labeller.of(clustering)


def _search(
    rows: np.ndarray, factor: Factor, n_clusters: int | None, seed: int
) -> Clustering | None:
    """The best clustering of a long enough prefix, or None if the rows show no clusters."""
    candidates = lrr_candidates(factor, "auto") + principal_candidates(factor)
    for limit in (FIRST_LANDMARKS, MORE_LANDMARKS, len(rows)):
        landmarks = rows[:limit]
        best = best_clustering(landmarks, candidates, n_clusters, seed)
        if best.cut.is_clean:
            return second_opinion(landmarks, best, factor, n_clusters, seed)
        exhausted = limit >= len(rows)
        if best.cut.is_decisive or (exhausted and n_clusters is None and best.cut.is_nearly_clean):
            return best
        if n_clusters is None and (exhausted or limit == MORE_LANDMARKS):
            if not best.has_structure(seed):
                return None
            n_clusters = best.cut.n_clusters
            if exhausted:  # a known count fits the graph to the clusters' size, and opens the core
                best = best_clustering(landmarks, candidates, n_clusters, seed)
        if exhausted:
            break
    return best.rebalanced(seed)
