"""CSV and other delimited text, parsed by Arrow a block of lines at a time."""

import io
import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
from fsspec.utils import infer_compression

from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.names import label_names, means_ids, means_labels
from dasksub.conversion.options import NONE, Options, option
from dasksub.conversion.readers.files import open_text
from dasksub.conversion.readers.layout import Layout, find_layout, is_number, split
from dasksub.conversion.readers.parsing import Parser, close_quotation
from dasksub.conversion.roles import Roles, assign
from dasksub.conversion.samples import sample_contents
from dasksub.conversion.tables import TABLE_OPTIONS, pa, table_contents
from dasksub.data.inputs import open_source
from dasksub.errors import InputError

_OPTIONS = ("sample_axis", "delimiter", "decimal", "header", "skip_rows", "encoding")
# The layout is judged from this many characters, or lines if that is more.
_HEAD_CHARACTERS, _HEAD_LINES = 1 << 19, 50
_BLOCK_CHARACTERS = BATCH_BYTES // 2
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|mean|average)( ?\(.*\))?:?", re.I)
_SUMMARY_ROWS = 8
_NAME_CHARACTERS = 200


def read_text(path: Path, options: Options, stack: ExitStack) -> Contents:
    options.allow_only("text", *_OPTIONS, *TABLE_OPTIONS)
    if options.sample_axis not in (None, (0,), (1,), (-1,)):
        raise InputError("sample_axis must be 0 or 1 for a table")
    file = stack.enter_context(open_text(path, options.encoding))
    head: list[str] = []
    size = 0
    while (size < _HEAD_CHARACTERS or len(head) < _HEAD_LINES + (options.skip_rows or 0)) and (
        line := file.readline()
    ):
        if "\0" in line:
            raise UnicodeError
        head.append(close_quotation(line, file))
        size += len(line)
    layout = find_layout(head, options)
    if options.sample_axis not in (None, (0,)):
        return _read_by_columns([*head, *file], len(head), layout, options)
    if options.sample_axis is None:
        _refuse_label_row(head, layout, options)
    roles = assign(layout.columns, options, is_all=not line)
    if not line:
        _refuse_sums(roles)
    contents = _contents(file, head, layout, roles, options)
    if not infer_compression(path.name):
        contents.n_samples = path.stat().st_size * len(head) // size
    return contents


def _contents(
    file: IO[str], head: list[str], layout: Layout, roles: Roles, options: Options
) -> Contents:
    keys = [str(column.at) for column in layout.columns]
    parser = Parser(layout, roles, keys, head)

    def tables() -> Iterator[pa.RecordBatch]:
        block, last = "".join(head[layout.first_line :]) + _block(file), ""
        while block:
            yield from parser.parse(block)
            last = block[-parser.block_size :].rstrip(f" \n{layout.delimiter}") or last
            block = _block(file)
        lines = last.rsplit("\n", _SUMMARY_ROWS)[-_SUMMARY_ROWS:]
        _refuse_totals([split(line, layout.delimiter) for line in lines], layout, roles)
        counts = {"row(s) with no values": parser.n_empty_rows, "comment(s)": parser.n_comments}
        if passed := [f"{count:,} {what}" for what, count in counts.items() if count]:
            facts["passed over"] = ", ".join(passed)

    facts = {"read": str(layout)}
    return table_contents(tables(), keys, roles, options, facts, is_text=True)


def _block(file: IO[str]) -> str:
    return close_quotation(file.read(_BLOCK_CHARACTERS) + file.readline(), file)


def _refuse_sums(roles: Roles) -> None:
    """A row of totals, in any language."""
    heads = [column.head for column in roles.features if not column.is_boolean]
    with np.errstate(all="ignore"):
        sums = [len(h) > 4 and h[-1] and np.isclose(h[:-1].sum(), h[-1], 1e-4, 0) for h in heads]
    if len(heads) > 1 and all(sums):
        raise InputError("its last row is the sum of the others, not a sample: delete it")


def _refuse_totals(rows: list[list[str]], layout: Layout, roles: Roles) -> None:
    """A word that recurs outside the ids is let be: "average" may be a grade."""
    for column in layout.columns:
        cells = [row[column.at] for row in rows if len(row) > max(column.at, 1)]
        for word in filter(_TOTAL.fullmatch, cells):
            recurs = max(cells.count(word), column.head.tolist().count(word)) > 1
            if word != column.name and (column is roles.ids or not recurs):
                raise InputError(f"its last rows include {word!r}, which is no sample: delete it")
    *others, last = [row for row in rows if len(row) > 1] or [[""]]
    unnamed = roles.ids is layout.columns[0] and others and all(row[0] for row in others)
    if unnamed and not last[0] and not (roles.label and any(last[roles.label.at :][:1])):
        raise InputError("its last row has no id, as a row of totals has: delete it or give it one")


def _refuse_label_row(lines: list[str], layout: Layout, options: Options) -> None:
    """A table whose samples are columns has its labels in a row, or in its header."""
    first, is_turned = layout.columns[0], options.sample_axis is not None
    if not is_turned and (not first.is_text or first.distinct < len(first.head)):
        return
    names = ["".join(split(line[:_NAME_CHARACTERS], layout.delimiter)[:1]) for line in lines]
    # Beside the samples' ids, which all differ, the corner may say anything.
    if not is_turned or len({column.name for column in layout.columns}) == len(layout.columns):
        names = [name for name in names if name != first.name]
    if found := [name for name in label_names(names) if is_turned or name[1:].isalpha()]:
        raise InputError(
            f"its row {min(found)!r} may be the labels of samples that are columns: if so, turn "
            "it over with pandas.read_csv(path, header=None, dtype=str).T.to_csv(new, "
            "header=False, index=False), or else pass "
            + (option("labels", NONE) if is_turned else option("sample_axis", 0))
        )


def _read_by_columns(lines: list[str], n_head: int, layout: Layout, options: Options) -> Contents:
    """No sample is complete before the last line. The rows' names are those of the features."""
    if options.wants_labels and options.given_labels is None:
        _refuse_label_row(lines, layout, options)
    samples = [column.name for column in layout.columns if column.name in (options.ignore or ())]
    plain = replace(options, labels=NONE, image_shape=None, ignore=samples, keep=None)
    roles = assign(layout.columns, plain, is_all=False)
    table = _contents(io.StringIO("".join(lines[n_head:])), lines[:n_head], layout, roles, plain)
    batches = list(table.batches)
    names = [str(name) for batch in batches for name in batch.get("id", ())]
    values = np.concatenate([batch["X"] for batch in batches])
    frame = pd.DataFrame(values, names or None, table.feature_names, copy=False)
    ignore = [key for key in options.ignore or () if key not in samples]
    if options.ids != NONE:
        kept = options.keep or ()
        ignore += [at for at, name in enumerate(names) if means_ids(name) and name not in kept]
    facts = {"read": str(layout), "orientation": "samples are columns"}
    facts |= {key: table.facts[key] for key in ("left out", "passed over") if key in table.facts}
    turned = replace(options, ids=None, ignore=ignore)
    return sample_contents([open_source(frame, sample_axis=1)], turned, facts)


def read_label_lines(path: Path, encoding: str | None) -> np.ndarray:
    """One label on each line, perhaps under a header."""
    with open_text(path, encoding) as file:
        lines = [line for line in map(str.strip, file) if line]
    if not lines:
        raise InputError("there are no labels in it")
    spaced = len(set(lines)) == len(lines) or all(map(is_number, lines[0].split()))
    if all(re.search(r"[,;\s]" if spaced else "[,;\t]", line) for line in lines[:5]):
        raise InputError(
            "a file of labels must have one column: for a row or a map of numbers, pass "
            "labels=numpy.loadtxt(path) in Python"
        )
    labels = [line.strip('"') for line in lines]
    numbers_follow = all(map(is_number, labels[1:50])) and not is_number(labels[0])
    has_header = (numbers_follow or means_labels(labels[0])) and labels[0] not in labels[1:]
    return np.array(labels[has_header:], object)
