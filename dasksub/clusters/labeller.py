"""Extends a clustering of landmarks to any row."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dasksub.clusters.geometries import Footing, embed
from dasksub.clusters.graphs import DenseGraph
from dasksub.clusters.origin import are_subspaces
from dasksub.clusters.table import Candidate
from dasksub.data.matrices import Matrix
from dasksub.graph.neighbors.nearest import Metric, nearest_neighbors
from dasksub.linalg.dense import unit_rows
from dasksub.linalg.products import product

VOTERS = 5
# A cluster's subspace has the directions with at least this much of the mean energy. A share of
# the total would take in noise, and subspaces that fill the space tell nothing apart.
SUBSPACE_ENERGY = 0.7
# Subspaces replace the vote if they give this share of the landmarks the same label.
MIN_AGREEMENT = 0.998
# A decisive cut errs only on stray rows, where subspaces, if it has them, are the better judge.
MIN_AGREEMENT_WHEN_DECISIVE = 0.98
# A row's confidence is halved where it is further from its voters than this share of the landmarks.
_WITHIN_REACH, _REACH_ROWS = 0.95, 1000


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
    footing: Footing | None = None
    # With a vote: the share of each landmark's surroundings in its cluster, and a squared distance
    # to the last voter that few exceed. Without them, scores are the votes alone.
    support: np.ndarray | None = None
    reach: float = np.inf

    @classmethod
    def of(cls, cut: Candidate, rows: Matrix) -> Labeller:
        """From a cut of a graph of points, and the rows that those stand for."""
        graph, count = cut.graph.by_neighbors, cut.n_clusters
        geometry, points = graph.geometry, graph.geometry.points(rows)
        by_vote = cls(
            count,
            cut.description,
            geometry.projection,
            geometry.centre,
            points,
            cut.labels,
            geometry.metric,
            graph.spectrum(count + 1).eigenvalues,
            geometry.footing,
        )
        if geometry.metric == "abs_cosine":
            bases, owners = _fit_subspaces(points, cut.labels)
            agreement = np.mean(_energies(points, bases, owners).argmax(axis=1) == cut.labels)
            trusted = cut.decisive and (not cut.is_flawless or are_subspaces(rows, cut.labels))
            enough = MIN_AGREEMENT_WHEN_DECISIVE if trusted else MIN_AGREEMENT
            # The paper's pipeline ends with the cut, so its labels must stand as they are.
            if agreement >= (1 if isinstance(graph, DenseGraph) and graph.as_published else enough):
                return replace(by_vote, **_subspaces(geometry.projection @ bases, owners))
        kept = graph.kept(cut.labels)
        around = np.vecdot(kept[graph.neighbors], graph.shares)
        reach = np.quantile(by_vote._voters(points[:_REACH_ROWS])[1][:, -1], _WITHIN_REACH)
        return replace(by_vote, support=(1 + 4 * (kept + around)) / 9, reach=float(reach) or np.inf)

    @classmethod
    def single(cls, n_features: int) -> Labeller:
        """Puts every row in one cluster."""
        nothing = _subspaces(np.zeros((n_features, 1)), np.zeros(1, np.int32))
        return cls(1, "one cluster", metric="abs_cosine", eigenvalues=np.zeros(0), **nothing)

    def scores(self, rows: Matrix) -> np.ndarray:
        """Each cluster's share of a row's energy or, times the voters' confidence, of its votes."""
        if not len(self.landmarks):
            return _shares(_energies(rows, self.projection, self.owners))
        voters, squares = self._voters(embed(rows, self.footing, self.projection, self.centre))
        # Weights are inverse squared distances, so a landmark outvotes all others on its own label.
        votes, everyone = np.zeros((rows.shape[0], self.n_clusters)), np.arange(rows.shape[0])
        for choices, square in zip(self.owners[voters].T, squares.T, strict=True):
            votes[everyone, choices] += 1 / (square + np.finfo(float).eps)
        if self.support is None:
            return _shares(votes)
        agree = self.owners[voters] == votes.argmax(axis=1)[:, None]
        closeness = 1 / (1 + np.minimum(squares[:, -1] / self.reach, 1e6) ** 2)
        return _shares(votes) * ((agree * self.support[voters]).mean(axis=1) * closeness)[:, None]

    def assign(self, rows: Matrix) -> np.ndarray:
        """The cluster of each row, as int32."""
        return self.scores(rows).argmax(axis=1).astype(np.int32)

    def _voters(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest landmarks, and their squared distances."""
        count = min(VOTERS, len(self.landmarks))
        found = nearest_neighbors(points, self.landmarks, count, self.metric)
        squares = found.distances.astype(float) ** (2 if self.metric == "euclidean" else 1)
        return found.indices, squares


def _shares(amounts: np.ndarray) -> np.ndarray:
    totals = amounts.sum(axis=1, keepdims=True)
    return amounts / np.where(totals > 0, totals, 1)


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


def _energies(rows: Matrix, bases: np.ndarray, owners: np.ndarray) -> np.ndarray:
    dtype = np.result_type(rows.dtype, np.float32)
    along = product(rows, bases.astype(dtype, copy=False))
    along *= along
    membership = (owners[:, None] == np.arange(owners[-1] + 1)).astype(dtype)
    return along @ membership
