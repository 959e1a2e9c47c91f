"""CSV and other delimited text, parsed by Arrow a block of lines at a time."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from fsspec.implementations.local import LocalFileSystem
from fsspec.utils import infer_compression

from dasksub.conversion.arrays import read_arrays
from dasksub.conversion.columns import Roles, assign
from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.layout import Layout, find_layout, is_number, split
from dasksub.conversion.names import label_names, means_ids, means_labels
from dasksub.conversion.parsing import Parser, close_quotation
from dasksub.conversion.request import NONE, Request, option
from dasksub.conversion.stored import Stored
from dasksub.conversion.tables import TABLE_OPTIONS, pa, table_contents
from dasksub.conversion.variables import Variables
from dasksub.errors import InputError

_OPTIONS = ("sample_axis", "delimiter", "decimal", "header", "skip_rows", "encoding")
# The layout is judged from this many characters, or lines if that is more.
_HEAD_CHARACTERS, _HEAD_LINES = 1 << 19, 50
_BLOCK_CHARACTERS = BATCH_BYTES // 2
_TOTAL = re.compile(r"(grand |sub)?totals?|sum|mean|average|avg|median|sd|std|stdev", re.I)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|variance|min|max|count|\d\d%", re.I)
_SUMMARY_ROWS = 8
_NAME_CHARACTERS = 200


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
    if request.sample_axis is None:
        _refuse_label_row(head, layout)
    if request.sample_axis in (None, (0,)):
        roles = assign(layout.columns, request, is_all=not line)
        if not line:
            _refuse_sums(roles)
        contents = _contents(file, head, layout, roles, request)
        if not infer_compression(path.name):
            contents.n_samples = path.stat().st_size * len(head) // size
        return contents
    # Samples are columns, so none is complete until the last line has been read.
    lines = [*head, *file]
    origin, cells = _take_label_line(lines, layout, request.labels)
    if origin:
        head = lines[: len(head)]
        layout = find_layout(head, request)
    rest = io.StringIO("".join(lines[len(head) :]))
    del lines
    plain = replace(request, labels=NONE, image_shape=None)
    roles = assign(layout.columns, plain, is_all=False)
    if origin:
        kept = [cells[column.at] for column in roles.features if column.at < len(cells)]
        request = replace(request, labels=np.array(kept, object))
    contents = _transposed(_contents(rest, head, layout, roles, plain), request, str(layout))
    contents.label_origin = origin or contents.label_origin
    return contents


def _row_names(lines: list[str], layout: Layout) -> Iterator[tuple[int, str]]:
    for at in range(0 if layout.header_line is None else layout.header_line + 1, len(lines)):
        yield at, "".join(split(lines[at][:_NAME_CHARACTERS], layout.delimiter)[:1])


def _refuse_label_row(head: list[str], layout: Layout) -> None:
    first = layout.columns[0]
    if not first.is_text or first.distinct < len(first.head):
        return
    for at, name in _row_names(head, layout):
        named = len(name) > 1 and name.isalpha() and means_labels(name) and name != first.name
        if named and not _holds_fractions(split(head[at], layout.delimiter)):
            raise InputError(
                f"a row is called {name!r}, so the samples may be columns: pass "
                f"{option('sample_axis', 1)} if so, or else 0"
            )


def _take_label_line(lines: list[str], layout: Layout, wanted: Any) -> tuple[str, list[str]]:
    """The origin and the cells of the row whose name says that it is the labels. It is blanked."""
    if wanted is not None and (not isinstance(wanted, str) or wanted == NONE):
        return "", []
    titles = dict(_row_names(lines, layout))
    names = {name.casefold() for name in ([wanted] if wanted else label_names(titles.values()))}
    for at, name in titles.items():
        if name.casefold() in names:
            cells, lines[at] = split(lines[at], layout.delimiter), "\n"
            if _holds_fractions(cells):
                raise InputError(
                    f"row {name!r} holds fractions, not classes: pass {option('labels', NONE)} to "
                    "keep it as a feature"
                )
            return f"row {name!r}", cells
    corner, *others = heading = [column.name or "" for column in layout.columns]
    named = corner.casefold() == wanted.casefold() if wanted else means_labels(corner)
    return ("the header", heading) if named and len(set(others)) < len(others) else ("", [])


def _holds_fractions(cells: list[str]) -> bool:
    return any(float(cell.replace(",", ".")) % 1 > 0 for cell in cells if is_number(cell))


def _transposed(table: Contents, request: Request, layout: str) -> Contents:
    """The table's ids name the features, and its header names the samples."""
    batches = list(table.batches)
    titles = [title for batch in batches for title in batch.get("id", ())]
    arrays = {"the table": Stored.of(np.concatenate([batch["X"] for batch in batches]))}
    if titles:
        arrays["features"] = Stored.of(np.array(titles))
    turn = Request(labels=request.labels, sample_axis=1, image_shape=request.image_shape)
    if request.ids == NONE:
        turn.ids = NONE
    else:
        turn.ignore = [at for at, title in enumerate(titles) if means_ids(title)]
    contents = read_arrays(Variables(arrays), turn)
    contents.facts["read"] = layout
    contents.ids = np.array(table.feature_names, object) if table.feature_names else None
    return contents


def _contents(
    file: IO[str], head: list[str], layout: Layout, roles: Roles, request: Request
) -> Contents:
    keys = [str(column.at) for column in layout.columns]
    parser = Parser(layout, roles, keys, head)

    def tables() -> Iterator[pa.RecordBatch]:
        block, last = "".join(head[layout.first_line :]) + _block(file), ""
        while block:
            yield from parser.parse(block)
            last = block[-parser.block_size :].rstrip(f" \n{layout.delimiter}") or last
            block = _block(file)
        rows = last.rsplit("\n", _SUMMARY_ROWS)[-_SUMMARY_ROWS:]
        _refuse_summary([split(row, layout.delimiter) for row in rows], layout, roles)
        counts = {"row(s) with no values": parser.n_empty_rows, "comment(s)": parser.n_comments}
        if passed := [f"{count:,} {what}" for what, count in counts.items() if count]:
            facts["passed over"] = ", ".join(passed)

    facts = {"read": str(layout)}
    return table_contents(tables(), keys, roles, request, facts)


def _block(file: IO[str]) -> str:
    return close_quotation(file.read(_BLOCK_CHARACTERS) + file.readline(), file)


def _refuse_sums(roles: Roles) -> None:
    """A row of totals, in any language."""
    heads = [column.head for column in roles.features]
    sums = (len(h) > 4 and h[-1] and np.isclose(h[:-1].sum(), h[-1], 1e-4, 0) for h in heads)
    if len(heads) > 1 and all(sums):
        raise InputError("its last row is the sum of the others, not a sample: delete it")


def _refuse_summary(rows: list[list[str]], layout: Layout, roles: Roles) -> None:
    """A spreadsheet's last rows are often not samples."""
    rows = [cells for cells in rows if len(cells) > 1 and cells != [c.name for c in layout.columns]]
    for place, cells in enumerate(reversed(rows)):
        written = next((cell for cell in cells if cell and not is_number(cell)), "")
        title = written.partition("(")[0].rstrip(": ")
        if not _SUMMARY.fullmatch(title):
            break
        # "average" may be a grade, and "SD" a state. Totals and ids that recur stay suspect.
        at, above = cells.index(written), slice(-place - 1)
        earlier = [cell for row in rows[above] for cell in row[at : at + 1]]
        earlier += [cell for column in layout.columns[at : at + 1] for cell in column.head[above]]
        is_label, is_id = (column and column.at == at for column in (roles.label, roles.ids))
        if written in earlier and (is_label or not (is_id or "total" in title.lower())):
            break
        # Max may be a name, so only a total or a mean is taken for a summary.
        if _TOTAL.fullmatch(title):
            which = f"last {place + 1} rows begin with" if place else "last row is"
            raise InputError(f"its {which} {written!r}, not a sample: delete that part")
    index = roles.ids and roles.ids.at == 0 and len(rows) > 2 and all(r[0] for r in rows[:-1])
    if index and not rows[-1][0] and not (roles.label and any(rows[-1][roles.label.at :][:1])):
        raise InputError("its last row has no id, as a row of totals has: delete it or give it one")


def read_label_lines(path: Path, encoding: str | None) -> np.ndarray:
    """One label on each line, perhaps under a header; all on one line; or a map of numbers."""
    with open_text(path, encoding) as file:
        lines = [line for line in map(str.strip, file) if line]
    if not lines:
        raise InputError("there are no labels in it")
    rows = [re.split(r"\s*[,;]\s*|\s+", line) for line in lines]
    if len(rows) == 1:
        lines = rows[0]
    elif all(len(row) == len(rows[0]) > 2 and all(map(is_number, row)) for row in rows):
        return np.array(rows, object)
    elif all(re.search("[,;\t]", line) for line in lines[:5]) or (
        len(set(lines)) == len(lines) and all(len(row) > 1 for row in rows)
    ):
        raise InputError("a file of labels must have one column")
    labels = [line.strip('"') for line in lines if line]
    numbers_follow = all(map(is_number, labels[1:50])) and not is_number(labels[0])
    has_header = (numbers_follow or means_labels(labels[0])) and labels[0] not in labels[1:]
    return np.array(labels[has_header:], object)
