from collections import Counter
from dataclasses import replace

import dask.array as da
import numpy as np
import pytest

from dasksub.data.inputs import open_samples
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.pairs import BlockPairs
from tests.stores import write

X = np.arange(2400.0 * 16).reshape(2400, 16)


def first_value(block, _):
    return block.rows[0, 0]


def hold(stream, n_rows, _):
    blocks = [block for block, _ in stream]
    assert n_rows == sum(len(block.rows) for block in blocks)
    return [block.start for block in blocks]


def meet(panel, stream, briefing, _):
    passing = [block.start for block, note in stream if note == block.rows[0, 0]]
    assert briefing == (panel, passing)
    return len(panel), [(held, start) for held in panel for start in passing if held <= start]


def starts(held, passing):
    return [start for start, _ in held], [start for start, _ in passing]


@pytest.mark.parametrize("kind", ["numpy", "zarr", "dask"])
def test_each_pair_meets_once_in_panels_of_bounded_size(
    kind, anywhere, small_blocks, tmp_path, monkeypatch
):
    monkeypatch.setattr("dasksub.engine.pairs._KEPT_SHARE", 0)
    data = da.from_array(X, (333, 8)) if kind == "dask" else X
    data = write(tmp_path / "x", X, chunks=(240, 16)) if kind == "zarr" else data
    with Engine(open_samples(data), client=anywhere, title="test") as engine:
        pairs = BlockPairs.of(engine, Needs())
        rows = pairs.blocks.plan.block_rows
        pairs = replace(pairs, panel_bytes=3 * rows * 128)
        notes = pairs.notes(first_value, None)
        results = list(pairs.sweep(hold, meet, None, brief=starts, held_row_bytes=128, notes=notes))
    blocks = range(0, len(X), rows)
    assert len(blocks) > 6
    assert max(size for size, _ in results) == 3
    met = Counter(pair for _, found in results for pair in found)
    assert met == Counter((i, j) for i in blocks for j in blocks if i <= j)
