"""Passes that leave out the blocks with no rows, and count the rows of the others."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dasksub.engine.kernels import Block, Kernel, Reduction


class Counted(NamedTuple):
    """A pass's result so far, which is None if it has met no row."""

    value: Any
    n_rows: int
    # If they were asked for: the start, the stop and the packed mask of each block that has one.
    masks: tuple[tuple[int, int, np.ndarray], ...] = ()

    def presence(self, n_rows: int) -> np.ndarray:
        """Whether the pass met each of the store's rows."""
        present = np.ones(n_rows, bool)
        for start, stop, bits in self.masks:
            present[start:stop] = np.unpackbits(bits, count=stop - start)
        return present


def counting(reduction: Reduction, with_masks: bool) -> Reduction:
    """The reduction that gives this one's result as a `Counted`."""
    name, kernel, combine, finalize = reduction
    return Reduction(
        name,
        partial(_count, kernel, with_masks),
        partial(merge_counted, combine),
        partial(_finalize, finalize) if finalize else None,
    )


def merge_counted(combine: Callable[[Sequence[Any]], Any], parts: Sequence[Counted]) -> Counted:
    values = [part.value for part in parts if part.n_rows] or [None]
    return Counted(
        combine(values) if values[1:] else values[0],
        sum(part.n_rows for part in parts),
        tuple(mask for part in parts for mask in part.masks),
    )


def _count(kernel: Kernel, with_masks: bool, block: Block, state: Any) -> Counted:
    found = Counted(kernel(block, state) if block.n_rows else None, block.n_rows)
    if with_masks and block.kept is not None:
        return found._replace(masks=((block.start, block.stop, np.packbits(block.kept)),))
    return found


def _finalize(finalize: Callable[[Any, Any], Any], whole: Counted, state: Any) -> Counted:
    return whole._replace(value=finalize(whole.value, state)) if whole.n_rows else whole
