"""Finds the features that no sample has, for want of which every sample would be skipped."""

from dataclasses import replace

import numpy as np

from dasksub.data.values import gaps_in
from dasksub.engine.blocks import lack_of_data
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Needs, Reduction
from dasksub.engine.mask import Mask

# Each look takes in this many times as many blocks as the last.
_GROWTH = 8


def mask_for(engine: Engine, missing: str, wanted: np.ndarray | None = None) -> Mask:
    """A fit's mask, before it has a filler. It reads only until it has met every feature."""
    if missing == "error" or not engine.may_have_gaps:
        return Mask(missing)
    blocks = engine.blocks(Needs(sparse=True), mask=Mask("fill"), wanted=wanted)
    counts, start = np.zeros(sum(source.n_features for source in engine.sources), np.int64), 0
    while start < len(blocks.nodes) and not counts.all():
        stop = _GROWTH * start + 1
        identity = engine.checkpoint.key(blocks.identity, start, stop)
        some = replace(blocks, nodes=blocks.nodes[start:stop], identity=identity)
        found, start = some.counted(_OBSERVED), stop
        counts += found.value if found.n_rows else 0
    if not counts.any():
        raise lack_of_data(engine.sources, None, wanted)
    return Mask(missing, None if counts.all() else np.flatnonzero(counts == 0))


def _observed_block(block: Block, _: None) -> np.ndarray:
    return block.n_rows - np.concatenate([gaps_in(view, axis=0) for view in block.arrays])


_OBSERVED = Reduction("observed", _observed_block)
