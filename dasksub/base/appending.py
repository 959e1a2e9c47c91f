"""Batch scoring into a group or a table, of every row or of those that the input has gained."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from dasksub.base.apply import apply
from dasksub.data.checksums import combined, row_checksums
from dasksub.data.columns import Column
from dasksub.data.destination import names_a_table, require_apart
from dasksub.data.growing import CHECKSUM, GrowingOutput
from dasksub.data.identity import digest_if_known
from dasksub.data.inputs import Reading
from dasksub.data.labels import Labels
from dasksub.data.location import Location, PathLike
from dasksub.data.source import Source, rows_between
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Kernel, Needs, Reduction, Results
from dasksub.errors import InputError

if TYPE_CHECKING:
    import xarray

_OTHER_TABLES = r".*\.((parquet|csv)\.(gz|bz2|xz|zst|zip)|tsv|xlsx?|feather|arrow|jsonl?|pq)"


def open_output(
    out: PathLike | None,
    overwrite: bool,
    append: bool,
    views: Sequence[Source],
    truth: Labels | None,
    reading: Reading,
) -> GrowingOutput | None:
    """A table or a group, by its name. It raises now what writing there would raise later."""
    if append and out is None:
        raise InputError("append=True needs out=, the result to which the new rows are added")
    if append and overwrite:
        raise InputError("pass append (--append) or overwrite (--overwrite), not both")
    if out is None:
        return None
    require_apart(Location.of(out), truth.locations if truth else ())
    name, kind = Location.of(out).name.lower(), GrowingOutput
    if re.fullmatch(_OTHER_TABLES, name):
        raise InputError(f"cannot write {name}: a table's name ends in .parquet or .csv")
    if names_a_table(Location.of(out)):
        from dasksub.data.table_output import TableOutput  # which needs pyarrow

        kind = TableOutput
    return kind.if_wanted(out, "result", overwrite, views, reading, append=append)


def apply_to_new_rows(
    views: Sequence[Source],
    kernel: Kernel,
    state: Any,
    columns: Mapping[str, Column],
    client: Any,
    output: GrowingOutput | None,
    *,
    identity: Any,
    **options: Any,
) -> xarray.Dataset:
    """`apply` for the rows that the output lacks, and then the results of them all."""
    if output is None:
        return apply(views, kernel, state, columns, client, **options).dataset()
    model = digest_if_known(identity)
    output.begin(model, columns)
    first, n_rows = output.first_row, views[0].n_rows
    if first and _checksum(views, first, client, options["title"]) != output.earlier_checksum:
        raise output.refusal(f"some of the first {first:,} rows of {views[0].name} have changed")
    if first == n_rows:
        output.keep_earlier()
    else:
        apply(
            [rows_between(view, first, n_rows) for view in views],
            partial(_with_checksums, kernel, len(views), first),
            state,
            {**columns, CHECKSUM: Column(np.uint64)},
            client,
            output,
            identity=(model or identity, list(columns), first),
            **options,
        )
    return output.dataset()


def _checksum(views: Sequence[Source], n_rows: int, client: Any, title: str) -> int:
    old = (rows_between(view, 0, n_rows) for view in views)
    with Engine(*old, client=client, title=title) as engine:
        blocks = engine.blocks(Needs(row=32, sparse=True), mask=None)
        engine.progress.step(f"checking the {n_rows:,} rows that were scored before", 0)
        return blocks.reduce(Reduction("checksum", _block_checksum, combined))


def _block_checksum(block: Block, _: None) -> int:
    return combined(row_checksums(block.arrays, block.start))


def _with_checksums(kernel: Kernel, n_views: int, first: int, block: Block, state: Any) -> Results:
    block = block._replace(start=first + block.start)
    checksums = row_checksums(block.arrays[:n_views], block.start)
    return {**kernel(block, state), CHECKSUM: checksums}
