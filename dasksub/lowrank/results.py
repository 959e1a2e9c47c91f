"""What a fitted LRR gives for each block of samples, seen or new."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dasksub.base.scorer import Ranked, Scorer
from dasksub.base.transformer import Transformer
from dasksub.clusters.labeller import Labeller
from dasksub.data.matrices import Matrix
from dasksub.engine.kernels import Block, Results
from dasksub.linalg.dense import TILE_ROWS, tiles, unit_rows
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.flats.densities import Flats
from dasksub.lowrank.lift import Lift
from dasksub.lowrank.select.rule import OutlierRule, zero_rows
from dasksub.lowrank.solvers.coder import Coder

_LABEL_TILE = 4 * TILE_ROWS


def _lifted(rows: Matrix, lift: Lift | None) -> np.ndarray:
    return rows if lift is None else lift.apply(rows)


@dataclass(frozen=True)
class Clusters(Scorer):
    lift: Lift | None
    labeller: Labeller | Flats
    rule: OutlierRule

    @property
    def n_classes(self) -> int:
        return self.labeller.n_clusters

    @property
    def takes_sparse(self) -> bool:
        return self.lift is None

    def scores(self, *views: np.ndarray) -> np.ndarray:
        rows = _lifted(views[0], self.lift)
        scores = self.labeller.scores(rows)
        if self.n_classes == 1:  # it has no rival, so only a row's own oddness casts doubt
            scores[:, 0] = 1 / (1 + (self.rule.scores(rows) / (self.rule.threshold or 1)) ** 2)
        scores[zero_rows(rows)] = np.nan
        return scores

    @property
    def extras(self) -> Mapping[str, type]:
        return {"outlier_score": float, "outlier": bool}

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        found = _outliers(self.rule.scores(_lifted(views[0], self.lift)), self.rule)
        return super().rank(depth, *views)._replace(extras=found)


def label_block(block: Block, clusters: Clusters) -> Results:
    labels = np.empty(block.n_rows, np.int32)
    for span, rows in _lifted_tiles(block, clusters.lift):
        labels[span] = _labels(rows, clusters.labeller)
    return {"label": labels}


def _lifted_tiles(block: Block, lift: Lift | None) -> Iterator[tuple[slice, np.ndarray]]:
    runs = tiles(block.rows, size=_LABEL_TILE, sparse=lift is None)
    return ((span, _lifted(rows, lift)) for span, rows in runs)


def _labels(rows: Matrix, labeller: Labeller | Flats) -> np.ndarray:
    labels = labeller.assign(rows)
    labels[zero_rows(rows)] = -1
    return labels


def score_block(block: Block, state: tuple[Lift | None, OutlierRule]) -> Results:
    lift, rule = state
    return {"outlier_score": rule.scores(_lifted(block.rows, lift))}


def assess_block(block: Block, clusters: Clusters) -> Results:
    labels, scores = np.empty(block.n_rows, np.int32), np.empty(block.n_rows)
    for span, rows in _lifted_tiles(block, clusters.lift):
        labels[span], scores[span] = _labels(rows, clusters.labeller), clusters.rule.scores(rows)
    return {"label": labels, **_outliers(scores, clusters.rule)}


def _outliers(scores: np.ndarray, rule: OutlierRule) -> Results:
    return {"outlier_score": scores, "outlier": scores > rule.threshold}


def project_block(block: Block, state: tuple[Lift | None, np.ndarray]) -> Results:
    lift, projection = state
    return {"left": reduce_rows(_lifted(block.rows, lift), projection, 1, with_rest=False)}


@dataclass(frozen=True)
class Embedding(Transformer):
    lift: Lift | None
    projection: np.ndarray

    @property
    def n_outputs(self) -> int:
        return self.projection.shape[1]

    @property
    def takes_sparse(self) -> bool:
        return self.lift is None

    def features(self, rows: Matrix) -> np.ndarray:
        points = reduce_rows(_lifted(rows, self.lift), self.projection, 1, with_rest=False)
        return unit_rows(points)


def split_block(block: Block, state: tuple[Lift | None, Coder, tuple[int, ...]]) -> Results:
    lift, coder, sample_shape = state
    right = coder.codes(_lifted(block.rows, lift))
    clean = coder.clean(right) if lift is None else lift.undo(coder.clean(right))
    return {
        "clean": clean.reshape(-1, *sample_shape),
        "error": (block.rows - clean).reshape(-1, *sample_shape),
        "right": right,
    }
