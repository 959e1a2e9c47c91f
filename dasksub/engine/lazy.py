"""Per-sample results as Dask arrays, for the caller to compute."""

import operator
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from dasksub.data.columns import Column
from dasksub.data.compat import ORIGIN_LAYER
from dasksub.data.source import Source, spans
from dasksub.engine.blocks import block_nodes, dense_nodes, map_block
from dasksub.engine.kernels import Block, Kernel, Needs, Results
from dasksub.engine.mask import STRICT, Mask
from dasksub.engine.plan import plan_blocks
from dasksub.engine.runners import local_threads, this_process

if TYPE_CHECKING:
    from dask.array import Array


def lazy_columns(
    sources: Sequence[Source],
    kernel: Kernel,
    state: Any,
    columns: Mapping[str, Column],
    *,
    mask: Mask | None = STRICT,
    sparse: bool = False,
) -> dict[str, Array]:
    """What `Blocks.map` gives, with nothing read until it is computed."""
    from dask.array import Array  # slow to import

    n_rows, token = sources[0].n_rows, uuid.uuid4().hex
    needs = Needs(row=sum(column.row_bytes for column in columns.values()), sparse=sparse)
    size = n_rows * (needs.row + sum(source.row_bytes for source in sources))
    plan = plan_blocks(sources, needs, [this_process(local_threads(), size)], cache=False)
    masking, is_large = f"mask-{token}", mask and mask.filler
    graph, nodes = block_nodes(
        sources, plan.block_rows, True, TaskRef(masking) if is_large else mask
    )
    if is_large:
        graph[masking] = DataNode(masking, mask)
    if not sparse and any(source.is_sparse for source in sources):
        nodes = dense_nodes(nodes)

    shared, mapped = f"shared-{token}", f"{kernel.__name__.strip('_')}-{token}"
    graph[shared] = DataNode(shared, state)
    for at, node in enumerate(nodes):
        graph[mapped, at] = Task((mapped, at), map_block, node, TaskRef(shared), kernel, columns)

    heights = tuple(stop - start for start, stop in spans(n_rows, plan.block_rows))
    # No task needs this layer. It tells a later job which stores its output must not replace.
    origin, places = ORIGIN_LAYER + token, [place for s in sources for place in s.locations]
    stores = {(origin, at): DataNode((origin, at), place) for at, place in enumerate(places)}
    arrays = {}
    for name, (dtype, axes, *_) in columns.items():
        picks = dict(graph)
        for at in range(len(nodes)):
            key = (f"{name}-part-{token}", at, *[0] * len(axes))
            picks[key] = Task(key, operator.getitem, TaskRef((mapped, at)), name)
        chunks = (heights, *((length,) for length in axes.values()))
        layers = {origin: stores, f"{name}-part-{token}": picks}
        whole = HighLevelGraph(layers, {layer: set() for layer in layers})
        arrays[name] = Array(whole, f"{name}-part-{token}", chunks, dtype=np.dtype(dtype))
    return arrays


def lazy_column(source: Source) -> Array:
    """A stored result, read with the same checks as any input."""
    columns = {"values": Column(source.dtype, source.feature_axes)}
    return lazy_columns([source], _stored, source.shape, columns, mask=None)["values"]


def _stored(block: Block, shape: tuple[int, ...]) -> Results:
    return {"values": block.rows.reshape(len(block.rows), *shape[1:]).copy()}
