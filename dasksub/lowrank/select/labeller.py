"""Extends a clustering of landmarks to any row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dasksub.graph.neighbors.nearest import Metric, nearest_neighbors
from dasksub.linalg.dense import unit_rows
from dasksub.lowrank.select.candidates import Clustering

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
    eigenvalues: np.ndarray  # the lowest of that graph's Laplacian

    @classmethod
    def of(cls, clustering: Clustering) -> "Labeller":
        candidate, cut, points = clustering.candidate, clustering.cut, clustering.points
        by_vote = cls(
            cut.n_clusters,
            f"{candidate.description}, {len(cut.labels):,} landmarks",
            candidate.projection,
            clustering.centre,
            points,
            cut.labels,
            candidate.metric,
            cut.eigenvalues,
        )
        if candidate.metric != "abs_cosine":
            return by_vote
        bases, owners = _fit_subspaces(points, cut.labels)
        agreement = np.mean(_energies(points, bases, owners).argmax(axis=1) == cut.labels)
        enough = MIN_AGREEMENT_WHEN_CLEAN if cut.is_clean else MIN_AGREEMENT
        # The paper's pipeline ends with the cut, so its labels must stand as they are.
        if agreement < (1 if candidate.as_published else enough):
            return by_vote
        return replace(by_vote, **_subspaces(candidate.projection @ bases, owners))

    @classmethod
    def single(cls, n_features: int) -> "Labeller":
        """Puts every row in one cluster."""
        nothing = _subspaces(np.zeros((n_features, 1)), np.zeros(1, np.int32))
        return cls(1, "one cluster", metric="abs_cosine", eigenvalues=np.zeros(0), **nothing)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Each cluster's share of a row's energy, or of its votes."""
        if not len(self.landmarks):
            support = _energies(rows, self.projection, self.owners)
        else:
            support = self._votes(rows)
        totals = support.sum(axis=1, keepdims=True)
        return support / np.where(totals > 0, totals, 1)

    def assign(self, rows: np.ndarray) -> np.ndarray:
        """The cluster of each row, as int32."""
        return self.scores(rows).argmax(axis=1).astype(np.int32)

    def _votes(self, rows: np.ndarray) -> np.ndarray:
        points = (rows @ self.projection - self.centre).astype(self.landmarks.dtype)
        voters = nearest_neighbors(
            points, self.landmarks, min(VOTERS, len(self.landmarks)), self.metric
        )
        # Weights are inverse squared distances, so a landmark outvotes all others on its own label.
        squares = voters.distances.astype(float) ** (2 if self.metric == "euclidean" else 1)
        votes = np.zeros((len(rows), self.n_clusters))
        for choices, square in zip(self.owners[voters.indices].T, squares.T, strict=True):
            votes[np.arange(len(rows)), choices] += 1 / (square + np.finfo(float).eps)
        return votes


def _subspaces(bases: np.ndarray, owners: np.ndarray) -> dict[str, Any]:
    """The fields of a labeller that needs no landmarks."""
    q = len(owners)
    return {
        "projection": bases,
        "centre": np.zeros(q),
        "landmarks": np.zeros((0, q)),
        "owners": owners,
    }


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


def _energies(rows: np.ndarray, bases: np.ndarray, owners: np.ndarray) -> np.ndarray:
    dtype = np.result_type(rows, np.float32)
    along = rows @ bases.astype(dtype, copy=False)
    along *= along
    membership = (owners[:, None] == np.arange(owners[-1] + 1)).astype(dtype)
    return along @ membership
