"""Extends a clustering of landmarks to any sample, by coding it on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dasksub.base.scorer import Scorer
from dasksub.data.matrices import Matrix, has_values
from dasksub.engine.kernels import Block, Results
from dasksub.linalg.dense import joint_tiles, row_squares
from dasksub.pursuit.bank import SAME_SAMPLE, AtomBank
from dasksub.pursuit.incomplete import with_gaps

# A landmark that its cluster does not explain at all still belongs to it.
_LEAST_SCORE = 1e-3


@dataclass(frozen=True)
class ClusterScorer(Scorer):
    """A cluster's score is the share of a query's weighted squares that its atoms explain.

    A landmark gets the label that the cut gave it, and a blank sample none.
    """

    gallery: AtomBank
    owners: np.ndarray  # the cluster of each atom
    count: int
    own_scores: np.ndarray | None = None  # each landmark's; 1 in format 1

    @property
    def n_classes(self) -> int:
        return self.count

    @property
    def task_bytes(self) -> int:
        return self.gallery.task_bytes

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def operations(self) -> int:
        coder = self.gallery.coder
        return 2 * coder.n_entries * (1 if self.gallery.n_neighbors else coder.settings.n_nonzero)

    def scores(self, *views: np.ndarray) -> np.ndarray:
        runs = joint_tiles(views, self.gallery.run_rows, sparse=self.gallery.is_sparse)
        return np.concatenate([self._scores(run) for _, run in runs])

    def _scores(self, views: Sequence[np.ndarray]) -> np.ndarray:
        gallery, points = self.gallery, self.gallery.prepare(views)
        nearest = gallery.nearest(points)
        gaps = points - gallery.coder.atoms[nearest[:, 0]]
        new = row_squares(gaps) > SAME_SAMPLE**2
        scores = np.zeros((points.shape[0], self.count))
        own = 1 if self.own_scores is None else self.own_scores[nearest[:, 0]]
        scores[np.arange(points.shape[0]), self.owners[nearest[:, 0]]] = own
        if new.any():
            offered = nearest[new] if gallery.n_neighbors else None
            scores[new] = self._explained(with_gaps(points, gallery.gaps_of(views))[new], offered)
        if self.own_scores is not None:  # a sample between clusters has neighbours in both
            alike = self.owners[nearest] == scores.argmax(axis=1)[:, None]
            scores *= (1 + alike.sum(axis=1, keepdims=True)) / (1 + nearest.shape[1])
        scores[~has_values(points)] = np.nan
        return scores

    def _explained(self, points: Matrix, candidates: np.ndarray | None) -> np.ndarray:
        coder, views = self.gallery.coder, self.gallery.split(points)
        if candidates is None:
            coder = coder.prepared_for(points.shape[0])
        return 1 - coder.class_errors(views, self.owners, self.count, candidates=candidates)


def landmark_scores(gallery: AtomBank, labels: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """The share of each landmark that its cluster explains, among the others in its code."""
    scores, coded = np.full(len(labels), _LEAST_SCORE), np.flatnonzero(codes[:, 0] >= 0)
    if not len(coded):
        return scores
    views, offered = gallery.as_signals(coded), codes[coded].astype(np.int64)
    offered = np.where(offered < 0, offered[:, :1], offered)
    errors = gallery.coder.class_errors(views, labels, labels.max() + 1, candidates=offered)
    scores[coded] = np.maximum(1 - errors[np.arange(len(coded)), labels[coded]], _LEAST_SCORE)
    return scores


def cluster_block(block: Block, scorer: ClusterScorer) -> Results:
    labels = np.empty(block.n_rows, np.int32)
    for span, views in joint_tiles(block.arrays, scorer.gallery.run_rows, sparse=True):
        scores = scorer.scores(*views)
        labels[span] = np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))
    return {"label": labels}
