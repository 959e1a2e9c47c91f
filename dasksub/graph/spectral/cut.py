"""Spectral clustering: from an affinity graph to labels."""

from dataclasses import dataclass

import numpy as np

from dasksub.graph.spectral.count import count_by_gap
from dasksub.graph.spectral.kmeans import best_of_restarts, lloyd, pivoted_start, renumbered
from dasksub.graph.spectral.spectrum import Affinity, Laplacian, Spectrum
from dasksub.linalg.dense import unit_rows


@dataclass(frozen=True)
class Cut:
    """A partition of a graph's nodes, with clusters numbered in order of first appearance."""

    labels: np.ndarray
    eigenvalues: np.ndarray  # the Laplacian's lowest

    @classmethod
    def of(cls, spectrum: Spectrum, n_clusters: int) -> Cut:
        vectors = spectrum.vectors[:, :n_clusters]
        labels = lloyd(unit_rows(vectors), pivoted_start(vectors))
        return cls(renumbered(labels), spectrum.eigenvalues)

    @property
    def n_clusters(self) -> int:
        return int(self.labels.max()) + 1

    @property
    def next_split(self) -> float:
        """The first eigenvalue that the cut did not use: the cost of one more cluster."""
        return float(self.eigenvalues[: self.n_clusters + 1][-1])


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
    return Cut.of(spectrum, n_clusters)


def normalized_cut(spectrum: Spectrum, n_clusters: int, seed: int) -> Cut:
    """The LRR paper's cut: k-means with restarts, on the rows of D^-1/2 V."""
    vectors = spectrum.vectors[:, :n_clusters]
    points = vectors / np.sqrt(spectrum.degrees)[:, None]
    labels = best_of_restarts(points, pivoted_start(vectors), seed)
    return Cut(renumbered(labels), spectrum.eigenvalues)
