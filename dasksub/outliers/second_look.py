"""Screening a sample of a job's rows, with a second look at those that it explains badly."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, stacked
from dasksub.outliers.screening import Screening, screen

if TYPE_CHECKING:
    from dasksub.engine.blocks import Blocks

# The second look scores this share of the rows, within these numbers. The least holds 60 rows
# of a cluster of one in a thousand.
_SHARE_SCORED, _ROWS_SCORED = 0.25, (60_000, 250_000)


def screen_blocks(blocks: Blocks, rows: Matrix, n_rows: int, seed: int) -> Screening:
    """`rows` are a uniform draw of the blocks' `n_rows`. Unless they are all, it takes one pass."""

    def second_look(eligible: Callable[[np.ndarray], np.ndarray], size: int) -> np.ndarray:
        blocks.engine.progress.step("looking for rare clusters")
        cutoff = float(np.clip(_SHARE_SCORED * n_rows, *_ROWS_SCORED)) / n_rows
        return blocks.sample(size, seed + 1, eligible=eligible, cutoff=cutoff)

    return screen(rows, seed, second_look if n_rows > rows.shape[0] else None)


def with_rescued(rows: Matrix, rescued: Matrix, seed: int) -> Matrix:
    """The rows, with those of rare clusters at random places among them."""
    places = np.random.default_rng(seed).integers(rows.shape[0] + 1, size=rescued.shape[0])
    if not len(places):
        return rows
    if not is_sparse(rows):
        return np.insert(rows, places, rescued, axis=0)
    numbers = np.arange(rows.shape[0] + len(places))
    return stacked([rows, rescued])[
        np.insert(numbers[: -len(places)], places, numbers[-len(places) :])
    ]
