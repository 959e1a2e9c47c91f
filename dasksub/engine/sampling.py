"""Random draws of rows that depend on the seed and the row numbers, and not on the blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.engine.blocks import Block


class Draw(NamedTuple):
    """The rows of least priority, in that order, so that every prefix is itself a fair draw."""

    size: int
    priorities: np.ndarray
    rows: np.ndarray


def uniform(block: Block, seed: int) -> np.ndarray:
    """A number in (0, 1) for each row: SplitMix64 of its row number."""
    index = np.arange(block.start + 1, block.start + 1 + len(block.rows), dtype=np.uint64)
    z = index * np.uint64(0x9E3779B97F4A7C15) + np.uint64(seed * 0xD1B54A32D192ED03 % 2**64)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return (((z ^ (z >> np.uint64(31))) >> np.uint64(12)) + 0.5) / 2**52


def cutoff_for(size: int, n_rows: int) -> float:
    """No row of a greater `uniform` is among the least `size`, short of ten deviations.

    Without it, each block would hand on a whole draw of its own.
    """
    return (size + 10 * size**0.5 + 10) / n_rows


def draw(rows: np.ndarray, priorities: np.ndarray, size: int) -> Draw:
    """At most `size` of the rows. Those with an infinite priority are never drawn."""
    chosen = np.flatnonzero(np.isfinite(priorities))
    if len(chosen) > size:
        chosen = chosen[np.argpartition(priorities[chosen], size)[:size]]
    chosen = chosen[np.argsort(priorities[chosen], kind="stable")]
    return Draw(size, priorities[chosen], rows[chosen])


def merge_draws(parts: Sequence[Draw]) -> Draw:
    """Copies only the rows that are kept, since wide rows make the parts large."""
    priorities = np.concatenate([part.priorities for part in parts])
    size, priorities, chosen = draw(np.arange(len(priorities)), priorities, parts[0].size)
    dtype = np.result_type(*(part.rows for part in parts))
    rows, start = np.empty((len(chosen), *parts[0].rows.shape[1:]), dtype), 0
    for part in parts:
        places = np.flatnonzero((start <= chosen) & (chosen < start + len(part.rows)))
        rows[places] = part.rows[chosen[places] - start]
        start += len(part.rows)
    return Draw(size, priorities, rows)
