"""Spectral clustering: from an affinity graph to labels, and how far to trust them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import entr

from dasksub.graph.spectral.count import (
    PAPER_THRESHOLD,
    count_by_gap,
    count_by_threshold,
    is_decisive,
)
from dasksub.graph.spectral.kmeans import (
    best_of_restarts,
    cluster_sums,
    lloyd,
    pivoted_start,
    ward_merge,
)
from dasksub.graph.spectral.spectrum import Affinity, Laplacian, Spectrum
from dasksub.linalg.dense import unit_rows

# A clean cut has its rows within about 8 degrees of their centres and cuts few edges, while one
# more split would cost several times as much, and more than a thin spot in a chain does.
CLEAN_SCATTER, CLEAN_CONDUCTANCE, CLEAN_GAP, CLEAN_NEXT_SPLIT = 0.01, 0.03, 2.0, 0.01
MANY_CLUSTERS = 10
# `Cut.quality` weighs three logarithms. Under the floors, differences no longer mean anything.
EVENNESS_WEIGHT, BOTTLENECK_WEIGHT = 5.0, 0.5
SCATTER_FLOOR, CONDUCTANCE_FLOOR = 1e-3, 1e-3
# The wide embedding has this many vectors per cluster, the later ones damped as in a diffusion.
WIDE_VECTORS, WIDE_DAMPING = 3, 0.3
# Its cut must be this much more even, and its conductance may grow by that gain times this price.
MIN_EVENNESS_GAIN, EVENNESS_PRICE = 0.05, 2.0


@dataclass(frozen=True)
class Cut:
    """A partition of a graph's nodes, with clusters numbered in order of first appearance."""

    labels: np.ndarray
    eigenvalues: np.ndarray  # the Laplacian's lowest
    embedding: np.ndarray  # nodes x clusters, the points that k-means grouped
    conductance: float  # the mean share of a cluster's edge weight that leaves it

    @property
    def n_clusters(self) -> int:
        return self.embedding.shape[1]

    @cached_property
    def scatter(self) -> float:
        """The mean of 1 - cos between a row of the embedding and the centre of its cluster."""
        sums = cluster_sums(unit_rows(self.embedding), self.labels)
        return 1 - float(np.linalg.norm(sums, axis=1).sum()) / len(self.labels)

    @property
    def evenness(self) -> float:
        """The entropy of the clusters' sizes, less its largest possible value."""
        shares = np.bincount(self.labels) / len(self.labels)
        return float(entr(shares).sum() - np.log(len(shares)))

    @property
    def next_split(self) -> float:
        """The first eigenvalue that the cut did not use: the cost of one more cluster."""
        return float(self.eigenvalues[: self.n_clusters + 1][-1])

    @property
    def is_decisive(self) -> bool:
        """Whether the gap after these clusters is too wide to be an accident of the sample."""
        return is_decisive(self.eigenvalues, self.n_clusters)

    @property
    def is_clean(self) -> bool:
        """Whether the graph shows these clusters so plainly that no other need be tried."""
        last_split = self.eigenvalues[self.n_clusters - 1]
        return bool(self.next_split > CLEAN_GAP * last_split) and self._is_tight

    @property
    def is_nearly_clean(self) -> bool:
        """Clean but for the gap, which among many clusters one more or fewer is enough to blur."""
        return self.is_clean or (self.n_clusters >= MANY_CLUSTERS and self._is_tight)

    @property
    def _is_tight(self) -> bool:
        return bool(
            self.n_clusters > 1
            and self.conductance < CLEAN_CONDUCTANCE
            and self.next_split > CLEAN_NEXT_SPLIT
            and self.scatter < CLEAN_SCATTER
        )

    @property
    def quality(self) -> float:
        """A score for choosing between cuts of different graphs on the same samples.

        It rewards a tight embedding, clusters that are not slivers, and boundaries that are
        cheap compared with the next split.
        """
        return float(
            -np.log(self.scatter + SCATTER_FLOOR)
            + EVENNESS_WEIGHT * self.evenness
            + BOTTLENECK_WEIGHT
            * np.log((self.next_split + CONDUCTANCE_FLOOR) / (self.conductance + CONDUCTANCE_FLOOR))
        )


def spectral_cut(affinity: Affinity, n_clusters: int | None, seed: int) -> Cut:
    """Cut a graph by k-means on the unit-length rows of its first eigenvectors.

    Parameters
    ----------
    affinity : dense or sparse array of shape (n, n)
        Symmetric and non-negative. It need not be connected.
    n_clusters : int or None
        None estimates it from the widest gap in the spectrum. At most n are made.
    seed : int
        Starts the eigensolver, and matters only where the graph leaves the answer open.

    Examples
    --------
    >>> two_pairs = np.kron(np.ones((2, 2)), np.eye(2))
    >>> spectral_cut(two_pairs, None, seed=0).labels
    array([0, 1, 0, 1], dtype=int32)
    """
    if n_clusters is None:
        n_clusters, spectrum = count_by_gap(affinity, seed)
    else:
        spectrum = Laplacian(affinity, seed).lowest(n_clusters + 1)
    vectors = spectrum.vectors[:, :n_clusters]
    points = unit_rows(vectors)
    return _cut(affinity, spectrum, points, lloyd(points, pivoted_start(vectors)))


def normalized_cut(
    affinity: Affinity, n_clusters: int | None, seed: int, threshold: float | None = None
) -> Cut:
    """As `spectral_cut`, with the LRR paper's embedding (D^-1/2 V), restarts and estimate of k.

    That estimate counts the eigenvalues under `threshold`, the paper's τ.
    """
    if n_clusters is None:
        n_clusters, spectrum = count_by_threshold(affinity, threshold or PAPER_THRESHOLD, seed)
    else:
        spectrum = Laplacian(affinity, seed).lowest(n_clusters + 1)
    vectors = spectrum.vectors[:, :n_clusters]
    points = vectors / np.sqrt(spectrum.degrees)[:, None]
    return _cut(affinity, spectrum, points, best_of_restarts(points, pivoted_start(vectors), seed))


def rebalance(affinity: Affinity, cut: Cut, seed: int) -> Cut:
    """Repair the usual failure of an unclear cut, if this one shows it.

    A long cluster takes up several of the first k eigenvectors, so it is halved while two others
    stay joined. With more eigenvectors all three come apart, and merging the pieces rejoins the
    halves. The result is kept if it is clearly more even at little more conductance.
    """
    k = cut.n_clusters
    if cut.is_clean or cut.evenness > -MIN_EVENNESS_GAIN or WIDE_VECTORS * k > len(cut.labels):
        return cut
    spectrum = Laplacian(affinity, seed).lowest(WIDE_VECTORS * k)
    values, vectors = spectrum.eigenvalues, spectrum.vectors
    if values[k] == 0:
        return cut
    points = unit_rows(vectors * np.exp(-WIDE_DAMPING * values / values[k]))
    pieces = lloyd(unit_rows(vectors), pivoted_start(vectors))
    wide = _cut(affinity, spectrum, cut.embedding, lloyd(points, ward_merge(points, pieces, k)))
    gain = wide.evenness - cut.evenness
    better = gain > MIN_EVENNESS_GAIN and wide.conductance < cut.conductance * np.exp(
        EVENNESS_PRICE * gain
    )
    return wide if better else cut


def _cut(affinity: Affinity, spectrum: Spectrum, embedding: np.ndarray, labels: np.ndarray) -> Cut:
    first_seen = np.unique(labels, return_index=True)[1]
    labels = first_seen.argsort().argsort().astype(np.int32)[labels]
    between = cluster_sums(cluster_sums(affinity, labels).T, labels)
    leaving = between.sum(axis=1) - between.diagonal()
    conductance = np.mean(leaving / np.bincount(labels, spectrum.degrees))
    return Cut(labels, spectrum.eigenvalues, embedding, float(conductance))
