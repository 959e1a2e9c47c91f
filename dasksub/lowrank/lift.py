"""Affine subspaces as linear ones, by one more coordinate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix, as_dense
from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import tiles


class Spread(NamedTuple):
    n: int
    mean: np.ndarray
    scatter: float  # the sum of squared distances from the mean


def spread_block(block: Block, _: None) -> Spread:
    rows = block.rows
    mean = rows.mean(axis=0, dtype=np.float64)
    offsets = (tile - mean for _, tile in tiles(rows, np.float64))
    return Spread(len(rows), mean, sum(float(np.vdot(offset, offset)) for offset in offsets))


def merge_spreads(parts: Sequence[Spread]) -> Spread:
    n = sum(part.n for part in parts)
    mean = np.sum([part.mean * (part.n / n) for part in parts], axis=0)
    between = sum(part.n * float(np.sum((part.mean - mean) ** 2)) for part in parts)
    return Spread(n, mean, between + sum(part.scatter for part in parts))


SPREAD = Reduction("spread", spread_block, merge_spreads)


@dataclass(frozen=True)
class Lift:
    """x -> (x - centre, height). Both come from the data, so its origin and units do not matter."""

    centre: np.ndarray
    height: float

    @classmethod
    def of(cls, spread: Spread) -> Lift:
        return cls(spread.mean, float(np.sqrt(spread.scatter / spread.n)) or 1.0)

    def apply(self, rows: Matrix) -> np.ndarray:
        lifted = np.full((rows.shape[0], len(self.centre) + 1), self.height)
        np.subtract(as_dense(rows), self.centre, out=lifted[:, :-1], casting="same_kind")
        return lifted

    def undo(self, lifted: np.ndarray) -> np.ndarray:
        return lifted[:, :-1] + self.centre


def lift_block(block: Block, lift: Lift) -> np.ndarray:
    return lift.apply(block.rows)
