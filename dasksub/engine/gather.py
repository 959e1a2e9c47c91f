"""Work whose results come back to the driver one by one, because adding them saves nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import Task

from dasksub.data.source import Graph, spans
from dasksub.engine.blocks import Block, Blocks
from dasksub.engine.core import Engine

T = TypeVar("T")


def each(
    engine: Engine,
    function: Callable[[Any, Any], T],
    state: Any,
    items: Sequence[Any],
    graph: Graph | None = None,
) -> list[T]:
    """`function(item, state)` for each item, on the workers."""
    graph, shared = dict(graph or {}), engine.share(state).handle
    keys = [engine.task(graph, function.__name__, function, item, shared) for item in items]
    return engine.compute(graph, keys)


def gather(blocks: Blocks, kernel: Callable[[Block, Any], T], state: Any = None) -> list[T]:
    """One pass that gives the kernel's result for each block."""
    return each(blocks.engine, kernel, state, blocks.nodes, blocks.graph)


def alongside(blocks: Blocks, *arrays: np.ndarray) -> Blocks:
    """The blocks, with their own rows of these per-sample arrays as further views."""
    cuts = spans(len(arrays[0]), blocks.plan.block_rows)
    nodes = [
        Task(None, _extended, node, *(array[start:stop] for array in arrays))
        for node, (start, stop) in zip(blocks.nodes, cuts, strict=True)
    ]
    return replace(blocks, nodes=nodes)


def _extended(block: Block, *views: np.ndarray) -> Block:
    return Block(block.start, (*block.views, *views))
