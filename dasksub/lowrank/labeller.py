"""Extends a clustering of landmarks to any row."""

from dataclasses import dataclass

import numpy as np

from dasksub.graph.neighbors import Metric, nearest_neighbors, unit_rows
from dasksub.lowrank.views import Clustering

VOTERS = 5
# A cluster's subspace has the directions with at least this much of the mean energy. A share of
# the total would take in noise, and subspaces that fill the space tell nothing apart.
SUBSPACE_ENERGY = 0.7
# Subspaces replace the vote if they give this share of the landmarks the same label.
MIN_AGREEMENT = 0.998
# A clean cut errs only on stray rows, where the subspaces are the better judge.
MIN_AGREEMENT_WHEN_CLEAN = 0.98


@dataclass(frozen=True)
class Labeller:
    """Gives a row the cluster of its nearest subspace or, without those, its nearest landmarks.

    With subspaces, `landmarks` is empty and `owners` gives the cluster of each column of
    `projection`. With a vote, it gives the cluster of each landmark.
    """

    n_clusters: int
    affinity: str  # a description of the graph that was cut
    projection: np.ndarray  # d x q
    centre: np.ndarray  # q
    landmarks: np.ndarray  # m x q
    owners: np.ndarray
    metric: Metric

    @classmethod
    def of(cls, clustering: Clustering) -> "Labeller":
        view, cut = clustering.view, clustering.cut
        k, description = cut.n_clusters, f"{view.description}, {len(cut.labels):,} landmarks"
        if view.metric == "abs_cosine":
            bases, owners = _fit_subspaces(clustering.points, cut.labels)
            agreement = np.mean(_nearest_subspace(clustering.points, bases, owners) == cut.labels)
            if agreement >= (MIN_AGREEMENT_WHEN_CLEAN if cut.is_clean else MIN_AGREEMENT):
                return cls._by_subspaces(k, description, view.projection @ bases, owners)
        return cls(
            k,
            description,
            view.projection,
            clustering.centre,
            clustering.points,
            cut.labels,
            view.metric,
        )

    @classmethod
    def single(cls, n_features: int) -> "Labeller":
        """Puts every row in one cluster."""
        return cls._by_subspaces(1, "one cluster", np.zeros((n_features, 1)), np.zeros(1, np.int32))

    @classmethod
    def _by_subspaces(
        cls, n_clusters: int, affinity: str, bases: np.ndarray, owners: np.ndarray
    ) -> "Labeller":
        q = len(owners)
        return cls(n_clusters, affinity, bases, np.zeros(q), np.zeros((0, q)), owners, "abs_cosine")

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The cluster of each row, as int32."""
        if not len(self.landmarks):
            return _nearest_subspace(rows, self.projection, self.owners)
        points = (rows @ self.projection - self.centre).astype(self.landmarks.dtype)
        voters = nearest_neighbors(
            points, self.landmarks, min(VOTERS, len(self.landmarks)), self.metric
        )
        # Weights are inverse squared distances, so a landmark outvotes all others on its own label.
        squares = voters.distances.astype(float) ** (2 if self.metric == "euclidean" else 1)
        weights = 1 / (squares + np.finfo(float).eps)
        choices = self.owners[voters.indices]
        support = np.einsum("ijk,ik->ij", choices[:, :, None] == choices[:, None, :], weights)
        return choices[np.arange(len(rows)), support.argmax(axis=1)].astype(np.int32)


def _fit_subspaces(points: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cluster's principal directions, side by side, and the cluster of each direction."""
    directions = unit_rows(points)
    bases = [_principal_directions(directions[labels == c]) for c in range(labels.max() + 1)]
    widths = [basis.shape[1] for basis in bases]
    return np.hstack(bases), np.repeat(np.arange(len(bases), dtype=np.int32), widths)


def _principal_directions(members: np.ndarray) -> np.ndarray:
    wide = len(members) < members.shape[1]
    energies, vectors = np.linalg.eigh(members @ members.T if wide else members.T @ members)
    vectors = vectors[:, energies >= SUBSPACE_ENERGY * energies.mean()]
    return unit_rows(vectors.T @ members).T if wide else vectors


def _nearest_subspace(rows: np.ndarray, bases: np.ndarray, owners: np.ndarray) -> np.ndarray:
    dtype = np.result_type(rows, np.float32)
    along = rows @ bases.astype(dtype, copy=False)
    along *= along
    membership = (owners[:, None] == np.arange(owners[-1] + 1)).astype(dtype)
    return (along @ membership).argmax(axis=1).astype(np.int32)
