"""Run a kernel over every sample, and write or return what it gives. Every result comes by here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from dasksub.data.columns import Column
from dasksub.data.outputs import Output
from dasksub.data.results import in_memory, open_dataset
from dasksub.data.source import ArraySource, DaskSource, Source
from dasksub.data.sparse_sources import SparseArraySource
from dasksub.engine.blocks import Blocks, dense_block, map_block
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Kernel, Needs, Tally
from dasksub.engine.lazy import lazy_column, lazy_columns
from dasksub.engine.mask import STRICT, Mask, masked_block
from dasksub.engine.shards import Shards

if TYPE_CHECKING:
    import xarray

# Up to this many values are handled in the caller's thread, with no job set up around them.
_DIRECT_VALUES = 1 << 16
_LIGHT_WORK = Needs()

# Decides where a large state will live, and gives the state and the needs that follow from that.
Placement = Callable[[Engine, Any, Needs], tuple[Any, Needs, Shards | None]]


@dataclass(frozen=True)
class Applied:
    """The results. Those in an output can be had once its job has ended."""

    source: Source
    columns: Mapping[str, Column]
    rows: Mapping[str, Any]
    attrs: Mapping[str, Any]
    output: Output | None = None
    tally: Any = None

    def __getitem__(self, name: str) -> Any:
        """One column, laid out as the samples are."""
        stored = self.output and self.output.published(name)
        return self.source.fold(lazy_column(stored) if stored else self.rows[name])

    def dataset(self) -> xarray.Dataset:
        """Every column, with the samples' coordinates."""
        if self.output:
            return open_dataset(self.output)
        return in_memory(self.source, self.columns, self.rows, self.attrs)


def apply(
    views: Sequence[Source] | Blocks,
    kernel: Kernel,
    state: Any,
    columns: Mapping[str, Column],
    client: Any = None,
    output: Output | None = None,
    *,
    title: str = "dasksub",
    attrs: Mapping[str, Any] = {},
    needs: Needs = _LIGHT_WORK,
    lazy: bool | None = None,
    mask: Mask = STRICT,
    invalid: Tally | None = None,
    tally: Tally | None = None,
    identity: Any = None,
    place: Placement | None = None,
) -> Applied:
    """The kernel's columns for every row of the views, or of the blocks of a job under way.

    With an output the workers write there, and a job that is run again does what is missing. It
    is known by the kernel and the state, or by an `identity` that stands for them. Without one the
    results are Dask arrays if `lazy`, which by default they are for Dask input.

    A row that the `mask` passes over gets each column's blank. With `invalid` the kernel is given
    the rows as they are stored, and marks those that it cannot use, which `invalid` counts for the
    attribute of that name. The blocks of a job have their own mask, and may have another `tally`.
    """

    def run(blocks: Blocks, state: Any, shards: Shards | None = None) -> Applied:
        rows, total = blocks.map(kernel, state, columns, invalid or tally, shards)
        facts = {**attrs, "invalid": total} if invalid else attrs
        if output:
            output.attrs.update(facts)
        return Applied(blocks.engine.sources[0], columns, rows, facts, output, total)

    mask = (views.mask if isinstance(views, Blocks) else None) or mask
    if output := views.engine.output if isinstance(views, Blocks) else output:
        output.identify((kernel, state, columns, mask) if identity is None else identity)
    if isinstance(views, Blocks):
        return run(views, state)
    if not output and not invalid:
        if any(isinstance(view, DaskSource) for view in views) if lazy is None else lazy:
            return Applied(
                views[0],
                columns,
                lazy_columns(views, kernel, state, columns, mask=mask, sparse=needs.sparse),
                attrs,
            )
        arrays, n_rows = (
            [v for v in views if isinstance(v, ArraySource | SparseArraySource)],
            views[0].n_rows,
        )
        small = n_rows * sum(view.n_features for view in views) <= _DIRECT_VALUES
        if small and len(arrays) == len(views) and client is None:
            block = masked_block(mask, None, 0, *(array.read(0, n_rows) for array in arrays))
            block = block if needs.sparse else dense_block(block)
            return Applied(views[0], columns, map_block(block, state, kernel, columns), attrs)
    with Engine(*views, client=client, title=title, output=output) as engine:
        needs, shards = with_results(needs, columns, 0 if output else views[0].n_rows), None
        if place:
            state, needs, shards = place(engine, state, needs)
        rows = shards.block_rows if shards else None
        blocks = engine.blocks(needs, block_rows=rows, mask=None if invalid else mask)
        engine.progress.step("working through the samples", 0)
        applied = run(blocks, state, shards)
        if output:
            engine.progress.step(f"finishing {output.location}")
        return applied


def with_results(needs: Needs, columns: Mapping[str, Column], n_kept: int) -> Needs:
    """Room for the results and one copy, of which `n_kept` rows come back to the driver."""
    row_bytes = 2 * sum(column.row_bytes for column in columns.values())
    keeping = "Pass out= to keep the results on disk, or a Dask array to get them lazily"
    return replace(
        needs,
        row=needs.row + row_bytes,
        driver=needs.driver + n_kept * row_bytes,
        advice=needs.advice or (keeping if n_kept else ""),
    )
