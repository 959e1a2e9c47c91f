"""Random draws of rows that depend on the seed and the row numbers, and not on the blocks."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, side_by_side, stacked
from dasksub.engine.kernels import Block, Reduction


class Draw(NamedTuple):
    """The rows of least priority, in that order, so that every prefix is itself a fair draw."""

    size: int
    priorities: np.ndarray
    rows: Matrix


class Lottery(NamedTuple):
    """A row's priority is its `uniform` number over its weight. One of weight 0 is never drawn."""

    size: int
    seed: int
    cutoff: float  # no row of a greater priority will be needed
    weight: Callable[[Matrix], np.ndarray] | None = None
    # Which rows may be drawn. It sees only those within the cutoff, so it may be costly.
    eligible: Callable[[Matrix], np.ndarray] | None = None

    @classmethod
    def among(cls, n_rows: int, size: int, seed: int) -> Lottery:
        """No row past this cutoff is among the least `size`, short of ten deviations."""
        return cls(size, seed, (size + 10 * size**0.5 + 10) / n_rows)

    def entrants(self, numbers: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of the rows with these numbers are within the cutoff, and their priorities."""
        with np.errstate(divide="ignore"):
            priorities = uniform_at(numbers, self.seed) / weights
        near = np.flatnonzero(priorities < self.cutoff)
        return near, priorities[near]


def uniform(start: int, stop: int, seed: int) -> np.ndarray:
    """A number in (0, 1) for each of those rows: SplitMix64 of its row number."""
    return uniform_at(np.arange(start, stop), seed)


def uniform_at(numbers: np.ndarray, seed: int) -> np.ndarray:
    index = numbers.astype(np.uint64) + np.uint64(1)
    z = index * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2**52


def draw(rows: np.ndarray, priorities: np.ndarray, size: int) -> Draw:
    """At most `size` of the rows."""
    chosen = np.arange(len(priorities))
    if len(chosen) > size:
        chosen = np.argpartition(priorities, size)[:size]
    chosen = chosen[np.argsort(priorities[chosen], kind="stable")]
    return Draw(size, priorities[chosen], rows[chosen])


def draw_block(block: Block, lottery: Lottery, weights: np.ndarray | None = None) -> Draw:
    """Several views are drawn side by side. A pass that has the weights already gives them."""
    if weights is None:
        weights = lottery.weight(block.rows) if lottery.weight else np.ones(block.n_rows)
    near, priorities = lottery.entrants(block.numbers, weights)
    if lottery.eligible:
        allowed = lottery.eligible(block.rows[near])
        near, priorities = near[allowed], priorities[allowed]
    size, priorities, chosen = draw(near, priorities, lottery.size)
    return Draw(size, priorities, side_by_side([view[chosen] for view in block.arrays]))


def merge_draws(parts: Sequence[Draw]) -> Draw:
    """Copies only the rows that are kept, since wide rows make the parts large."""
    priorities = np.concatenate([part.priorities for part in parts])
    size, priorities, chosen = draw(np.arange(len(priorities)), priorities, parts[0].size)
    if is_sparse(parts[0].rows):
        return Draw(size, priorities, stacked([part.rows for part in parts])[chosen])
    dtype = np.result_type(*(part.rows for part in parts))
    rows, start = np.empty((len(chosen), *parts[0].rows.shape[1:]), dtype), 0
    for part in parts:
        places = np.flatnonzero((start <= chosen) & (chosen < start + len(part.rows)))
        rows[places] = part.rows[chosen[places] - start]
        start += len(part.rows)
    return Draw(size, priorities, rows)


SAMPLE = Reduction("sample", draw_block, merge_draws)
