"""CSV and other delimited text, parsed by Arrow a block of lines at a time."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dasksub.conversion.arrays import read_arrays
from dasksub.conversion.columns import Roles, assign
from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.layout import Layout, find_layout, is_number, split
from dasksub.conversion.names import means_labels
from dasksub.conversion.parsing import Parser, close_quotation
from dasksub.conversion.request import NONE, Request
from dasksub.conversion.stored import Stored
from dasksub.conversion.tables import TABLE_OPTIONS, pa, table_contents
from dasksub.conversion.variables import Variables
from dasksub.errors import InputError

_OPTIONS = ("sample_axis", "delimiter", "decimal", "header", "skip_rows", "encoding")
# The layout is judged from this many characters, or lines if that is more.
_HEAD_CHARACTERS, _HEAD_LINES = 1 << 19, 50
_BLOCK_CHARACTERS = BATCH_BYTES // 2
_SUMMARY = re.compile(r"(grand |sub)?totals?|sum|mean|average", re.I)


def open_text(path: Path, encoding: str | None) -> IO[str]:
    options = {"compression": "infer", "encoding": encoding or "utf-8-sig"}
    return LocalFileSystem().open(str(path), "rt", **options)


def read_text(path: Path, request: Request, stack: ExitStack) -> Contents:
    request.allow_only("text", *_OPTIONS, *TABLE_OPTIONS)
    if request.sample_axis not in (None, (0,), (1,), (-1,)):
        raise InputError("sample_axis must be 0 or 1 for a table")
    file = stack.enter_context(open_text(path, request.encoding))
    head: list[str] = []
    size = 0
    while (size < _HEAD_CHARACTERS or len(head) < _HEAD_LINES + (request.skip_rows or 0)) and (
        line := file.readline()
    ):
        if "\0" in line:
            raise UnicodeError
        head.append(close_quotation(line, file))
        size += len(line)
    layout = find_layout(head, request)
    if request.sample_axis in (None, (0,)):
        contents = _contents(file, head, not line, layout, request)
        if not infer_compression(path.name):
            contents.n_samples = path.stat().st_size * len(head) // size
        return contents
    # Samples are columns, so none is complete until the last line has been read.
    by_rows = replace(request, labels=NONE, image_shape=None)
    table = _contents(file, head, not line, layout, by_rows)
    matrix = Stored.of(np.concatenate([batch["X"] for batch in table.batches]))
    turn = Request(labels=request.labels, sample_axis=1, image_shape=request.image_shape)
    contents = read_arrays(Variables({"the table": matrix}), turn)
    contents.facts["read"] = str(layout)
    contents.ids = np.array(table.feature_names, object) if table.feature_names else None
    return contents


def _contents(
    file: IO[str], head: list[str], is_all: bool, layout: Layout, request: Request
) -> Contents:
    roles = assign(layout.columns, request, is_all)
    keys = [str(column.at) for column in layout.columns]
    parser = Parser(layout, roles, keys, head)

    def tables() -> Iterator[pa.RecordBatch]:
        block, last = "".join(head[layout.first_line :]) + _block(file), ""
        while block:
            yield from parser.parse(block)
            last = block[-parser.block_size :].rstrip(f" \n{layout.delimiter}") or last
            block = _block(file)
        _refuse_summary(split(last.rpartition("\n")[2], layout.delimiter), roles)
        if parser.n_empty_rows:
            facts["passed over"] = f"{parser.n_empty_rows:,} row(s) with no values"

    facts = {"read": str(layout)}
    return table_contents(tables(), keys, roles, request, facts)


def _block(file: IO[str]) -> str:
    return close_quotation(file.read(_BLOCK_CHARACTERS) + file.readline(), file)


def _refuse_summary(cells: list[str], roles: Roles) -> None:
    """A spreadsheet's last row is often not a sample. As a class, "average" is not suspect."""
    classes = roles.label.head[:-1].tolist() if roles.label else []
    if cells and _SUMMARY.fullmatch(cells[0].rstrip(":")) and cells[0] not in classes:
        raise InputError(f"its last row is {cells[0]!r}, not a sample: delete that row")


def read_label_lines(path: Path, encoding: str | None) -> np.ndarray:
    """One label on each line, perhaps under a header, or all of them on one line."""
    with open_text(path, encoding) as file:
        lines = file.read().strip().splitlines()
    if len(lines) == 1:
        lines = re.split(r"\s*[,;]\s*|\s+", lines[0])
    elif all(re.search("[,;\t]", line) for line in lines[:5]):
        raise InputError("a file of labels must have one column")
    labels = [line.strip().strip('"') for line in lines if line.strip()]
    numbers_follow = all(map(is_number, labels[1:50])) and not is_number(labels[0])
    has_header = (numbers_follow or means_labels(labels[0])) and labels[0] not in labels[1:]
    return np.array(labels[has_header:], object)
