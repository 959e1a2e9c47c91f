"""A map that does only the blocks which its output still lacks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from dasksub.data.columns import Column
from dasksub.data.source import Graph
from dasksub.data.writer import Writer
from dasksub.engine.blocks import Block, Blocks, Results, map_block
from dasksub.engine.core import Engine
from dasksub.engine.parts import Parts
from dasksub.engine.plan import Needs
from dasksub.errors import NotEnoughMemoryError

Tally = Callable[[Results], int] | None
# One task checks this many finished blocks.
_CHECKED_TOGETHER = 16


class Mapped(NamedTuple):
    results: dict[str, np.ndarray]  # empty if they went to an output
    tally: int


def resumable_blocks(
    engine: Engine,
    needs: Needs,
    columns: Mapping[str, Column],
    require_finite: bool = True,
    block_rows: int | None = None,
) -> Blocks:
    """The blocks of the earlier run, if there was one and these workers can take them."""
    if engine.output and (rows := engine.output.chunk_rows(next(iter(columns)))):
        with suppress(NotEnoughMemoryError):
            return engine.blocks(needs, block_rows=rows, require_finite=require_finite)
        engine.output.start_afresh()
    return engine.blocks(needs, block_rows=block_rows, require_finite=require_finite)


def map_missing(
    blocks: Blocks,
    kernel: Callable[[Block, Any], Results],
    state: Any,
    columns: Mapping[str, Column],
    tally: Tally = None,
    parts: Parts | None = None,
) -> Mapped:
    """As `Blocks.map`, and the sum of `tally` over the blocks, whichever run did them."""
    engine, block_rows, output = blocks.engine, blocks.plan.block_rows, blocks.engine.output
    writer = output.writer(columns, engine.sources[0].n_rows, block_rows) if output else None
    tallies: list[int | None] = [None] * len(blocks.nodes)
    if output and writer and output.resumed:
        graph: Graph = {}
        starts = range(0, len(tallies) * block_rows, block_rows)
        runs = (
            starts[at : at + _CHECKED_TOGETHER] for at in range(0, len(starts), _CHECKED_TOGETHER)
        )
        keys = [engine.task(graph, "check", _check, writer, run, columns, tally) for run in runs]
        tallies = [found for run in engine.compute(graph, keys) for found in run]
        engine.progress.note(
            f"an earlier run finished {len(tallies) - tallies.count(None)} block(s)"
        )
    missing = [node for node, found in zip(blocks.nodes, tallies, strict=True) if found is None]
    shared, done = engine.share(state).handle, []
    if writer and not parts and len(missing) == len(tallies):
        arguments = kernel, shared, columns, writer, tally
        return Mapped({}, blocks.tally(kernel.__name__, _write, *arguments))
    for graph, nodes in (
        parts.waves(blocks.graph, missing) if parts else [(dict(blocks.graph), missing)]
    ):
        keys = [
            engine.task(graph, kernel.__name__, _map, kernel, node, shared, columns, writer, tally)
            for node in nodes
        ]
        done += engine.compute(graph, keys)
    total = sum(filter(None, tallies)) + sum(count for _, count in done)
    names = () if writer else columns
    return Mapped({name: np.concatenate([part[name] for part, _ in done]) for name in names}, total)


def _check(
    writer: Writer, starts: range, columns: Mapping[str, Column], tally: Tally
) -> list[int | None]:
    blocks = (writer.read_back(start, columns) for start in starts)
    return [None if found is None else tally(found) if tally else 0 for found in blocks]


def _write(block: Block, kernel: Callable[[Block, Any], Results], *rest: Any) -> int:
    return _map(kernel, block, *rest)[1]


def _map(
    kernel: Callable[[Block, Any], Results],
    block: Block,
    state: Any,
    columns: Mapping[str, Column],
    writer: Writer | None,
    tally: Tally,
) -> tuple[Results, int]:
    results = map_block(kernel, block, state, columns)
    if writer:
        writer(block.start, results)
    return {} if writer else results, tally(results) if tally else 0
