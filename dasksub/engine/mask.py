"""The mask on a block: which of its rows a kernel sees, and what becomes of their gaps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from dasksub.data.matrices import Matrix, with_zero_columns
from dasksub.data.values import gaps_in, may_be_unusable, require_usable, unusable
from dasksub.engine.kernels import Block
from dasksub.options import require_choice


class Filler(Protocol):
    """A frozen dataclass, whose fields identify what was learned."""

    @property
    def task_bytes(self) -> int:
        """The memory that `complete` takes beyond a copy of its rows."""

    def complete(self, views: Sequence[Matrix]) -> Sequence[Matrix]:
        """The read-only views with no NaN. Every row has a value."""


@dataclass(frozen=True)
class Mask:
    """A row that is all NaN is always passed over, and `missing` is for those with some.

    With "fill" and no `filler` they are left as they are, for kernels that take NaN.
    """

    missing: str = "error"
    # The features that are read as zero, numbered with the views side by side.
    ignored: np.ndarray | None = None
    filler: Filler | None = None
    lenient: bool = False  # whether rows with infinity or a stray fill value are passed over too

    @property
    def forgiving(self) -> Mask:
        """The mask that passes over the rows which this one would refuse."""
        return replace(self, missing="fill" if self.missing == "fill" else "skip", lenient=True)

    @property
    def leaves_gaps(self) -> bool:
        return self.missing == "fill" and self.filler is None

    def apply(self, block: Block) -> Block:
        width = sum(view.shape[1] for view in block.arrays)
        if self.ignored is not None:
            block = block.holding(*with_zero_columns(block.arrays, self.ignored))
            width -= len(self.ignored)
        if not any(map(may_be_unusable, block.arrays)):
            return block
        gaps = sum(gaps_in(view, axis=1) for view in block.arrays)
        kept = np.less(gaps, 1 if self.missing == "skip" else width)
        block = self._checked(block.only(kept))
        if self.missing == "fill" and self.filler and block.n_rows and np.any(kept * gaps):
            return block.holding(*self.filler.complete(block.arrays))
        return block

    def _checked(self, block: Block) -> Block:
        takes_nan, n_views = self.missing == "fill", len(block.arrays)
        for at in range(n_views):
            view, name = block.arrays[at], f"view {at}" if n_views > 1 else "the data"
            if not self.lenient:
                require_usable(view, block.numbers, name, takes_nan)
            elif (found := unusable(view, takes_nan)) is not None:
                block = block.only(found.sum(axis=1) == 0)
        return block


STRICT = Mask()
CANNOT_FILL = "the model has not learned to fill gaps: fit it with missing='fill'"


def require_missing(missing: object, *others: object) -> None:
    require_choice("missing", missing, "error", "skip", "fill", *others)


def masked_block(mask: Mask | None, wanted: np.ndarray | None, start: int, *views: Matrix) -> Block:
    """The rows that are not `wanted` go first, so it does not matter what they hold."""
    block = Block.of(start, *views)
    block = block if wanted is None else block.only(wanted)
    return mask.apply(block) if mask else block
