"""The training samples on which a classifier's decisions rest."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from dasksub.base.scorer import Scorer
from dasksub.engine.kernels import Block, Results
from dasksub.linalg.dense import TILE_ROWS, joint_tiles


class Support(NamedTuple):
    """Each query's class, and as queries x places its rows of the largest coefficients."""

    codes: np.ndarray
    rows: np.ndarray
    coef: np.ndarray

    @classmethod
    def empty(cls, n_queries: int, depth: int) -> Support:
        shape = n_queries, depth
        return cls(np.zeros(n_queries, np.int32), np.full(shape, -1), np.full(shape, np.nan))

    def fill(self, queries: np.ndarray, rows: np.ndarray, coef: np.ndarray) -> None:
        """From those queries' coefficients on some rows, of which a zero is no support."""
        order = np.argsort(-np.abs(coef), axis=1, kind="stable")[:, : self.rows.shape[1]]
        rows = np.take_along_axis(np.broadcast_to(rows, coef.shape), order, axis=1)
        coef, places = np.take_along_axis(coef, order, axis=1), slice(order.shape[1])
        self.rows[queries, places] = np.where(coef != 0, rows, -1)
        self.coef[queries, places] = np.where(coef != 0, coef, np.nan)


class Explainer(ABC):
    scorer: Scorer

    @abstractmethod
    def support(self, depth: int, *views: np.ndarray) -> Support: ...


def support_block(block: Block, state: tuple[Explainer, np.ndarray, int]) -> Results:
    explainer, labels, depth = state
    given = joint_tiles(block.arrays, TILE_ROWS, sparse=explainer.scorer.takes_sparse)
    runs = [explainer.support(depth, *views) for _, views in given]
    codes, rows, coef = map(np.concatenate, zip(*runs, strict=True))
    return {"label": labels[codes], "row": rows, "coef": coef}
