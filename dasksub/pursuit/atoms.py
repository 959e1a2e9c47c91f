"""Reads a dictionary or a gallery, which unlike the signals must fit in memory."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dasksub.data.matrices import Matrix, stacked
from dasksub.data.source import ArraySource
from dasksub.data.sparse_sources import SparseArraySource
from dasksub.data.views import Views
from dasksub.engine.blocks import lack_of_data
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Needs, Reduction
from dasksub.engine.mask import STRICT, Mask, masked_block
from dasksub.errors import InputError
from dasksub.linalg.held import compact


def memory_needs(views: Views, share: float = 1) -> Needs:
    """For reading that share of the rows."""
    sources = views.sources
    prepared = sum(8 * source.nbytes // source.dtype.itemsize for source in sources)
    return Needs(
        row=sum(source.row_bytes for source in sources),
        driver=int(share * (2 * sum(source.nbytes for source in sources) + prepared)),
        advice="Every atom is held in memory, here and on each worker",
        sparse=True,
    )


def mask_of_atoms(views: Views, client: Any, missing: str, find: Callable[[Engine], Mask]) -> Mask:
    """What `find` gives in a job of its own, which "error" does not need."""
    if missing == "error":
        return STRICT
    with Engine(*views.sources, client=client, title="reading atoms") as engine:
        return find(engine)


def read_atoms(
    views: Views, client: Any, mask: Mask, wanted: np.ndarray | None = None
) -> tuple[list[Matrix], np.ndarray]:
    """Each view's usable rows and their numbers, or a refusal if there is no room for them."""
    sources, needs = views.sources, memory_needs(views, 1 if wanted is None else wanted.mean())
    engine = Engine(*sources, client=client, title="reading atoms")
    arrays = [each for each in sources if isinstance(each, ArraySource | SparseArraySource)]
    if len(arrays) == len(sources):
        engine.require_on_driver(needs.driver, needs.advice)
        block = masked_block(mask, wanted, 0, *(array.read(0, views.n_rows) for array in arrays))
        if not block.n_rows:
            raise lack_of_data(sources, mask, wanted)
        *found, numbers = _copy_block(block, None)
    else:
        with engine:
            blocks = engine.blocks(needs, mask=mask, wanted=wanted)
            *found, numbers = blocks.reduce(_EVERY_ROW, None)
    return list(map(compact, found)), numbers


def _copy_block(block: Block, _: None) -> tuple[Any, ...]:
    return *block.arrays, block.numbers


def _join_blocks(parts: Sequence[tuple[Matrix, ...]]) -> tuple[Matrix, ...]:
    return tuple(map(stacked, zip(*parts, strict=True)))


_EVERY_ROW = Reduction("atoms", _copy_block, _join_blocks)


def require_atoms(n_nonzero: int | None, available: int, what: str) -> None:
    if n_nonzero is not None and n_nonzero > available:
        raise InputError(f"n_nonzero={n_nonzero} is more than the {available} {what}")
