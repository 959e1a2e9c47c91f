"""Reads a dictionary or a gallery, which unlike the signals must fit in memory."""

from collections.abc import Sequence
from typing import Any

from dasksub.data.matrices import Matrix, stacked
from dasksub.data.source import ArraySource
from dasksub.data.sparse_sources import SparseArraySource
from dasksub.data.views import Views
from dasksub.engine.blocks import checked_block
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Needs, Reduction
from dasksub.errors import InputError
from dasksub.linalg.held import compact


def memory_needs(views: Views) -> Needs:
    sources = views.sources
    prepared = sum(8 * source.nbytes // source.dtype.itemsize for source in sources)
    return Needs(
        row=sum(source.row_bytes for source in sources),
        driver=2 * sum(source.nbytes for source in sources) + prepared,
        advice="Every atom is held in memory, here and on each worker",
        sparse=True,
    )


def read_atoms(views: Views, client: Any) -> list[Matrix]:
    """Each view's rows, checked to be finite, or a refusal if there is no room to work on them."""
    sources, needs = views.sources, memory_needs(views)
    engine = Engine(*sources, client=client, title="reading atoms")
    arrays = [each for each in sources if isinstance(each, ArraySource | SparseArraySource)]
    if len(arrays) == len(sources):
        engine.require_on_driver(needs.driver, needs.advice)
        found = checked_block(0, *(array.read(0, views.n_rows) for array in arrays)).arrays
    else:
        with engine:
            found = engine.blocks(needs).reduce(_EVERY_ROW, None)
    return list(map(compact, found))


def _copy_block(block: Block, _: None) -> tuple[Matrix, ...]:
    return block.arrays


def _join_blocks(parts: Sequence[tuple[Matrix, ...]]) -> tuple[Matrix, ...]:
    return tuple(map(stacked, zip(*parts, strict=True)))


_EVERY_ROW = Reduction("atoms", _copy_block, _join_blocks)


def require_atoms(n_nonzero: int | None, available: int, what: str) -> None:
    if n_nonzero is not None and n_nonzero > available:
        raise InputError(f"n_nonzero={n_nonzero} is more than the {available} {what}")
