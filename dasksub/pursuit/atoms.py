"""Reads a dictionary or a gallery, which unlike the signals must fit in memory."""

from typing import Any

import numpy as np

from dasksub.data.columns import Column
from dasksub.data.source import ArraySource
from dasksub.data.views import Views
from dasksub.engine.blocks import checked_block
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Needs, Results
from dasksub.errors import InputError


def memory_needs(views: Views) -> Needs:
    row_bytes = sum(source.row_bytes for source in views.sources)
    return Needs(
        row=row_bytes,
        driver=views.n_rows * (2 * row_bytes + 8 * sum(views.widths)),
        advice="Every atom is held in memory, here and on each worker",
    )


def read_atoms(views: Views, client: Any) -> list[np.ndarray]:
    """Each view's rows, checked to be finite, or a refusal if there is no room to work on them."""
    sources, needs = views.sources, memory_needs(views)
    engine = Engine(*sources, client=client, title="reading atoms")
    arrays = [source for source in sources if isinstance(source, ArraySource)]
    if len(arrays) == len(sources):
        engine.require_on_driver(needs.driver, needs.advice)
        return list(checked_block(0, *(array.read(0, views.n_rows) for array in arrays)).arrays)
    columns = {str(at): Column(s.dtype, {"feature": s.n_features}) for at, s in enumerate(sources)}
    with engine:
        return list(engine.blocks(needs).map(copy_block, None, columns).arrays.values())


def copy_block(block: Block, _: None) -> Results:
    return {str(at): view for at, view in enumerate(block.arrays)}


def require_atoms(n_nonzero: int | None, available: int, what: str) -> None:
    if n_nonzero is not None and n_nonzero > available:
        raise InputError(f"n_nonzero={n_nonzero} is more than the {available} {what}")
