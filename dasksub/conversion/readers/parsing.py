"""Blocks of delimited text as Arrow tables: fast where they are clean, and else line by line."""

import functools
import io
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from dasksub.conversion.classes import MISSING
from dasksub.conversion.readers.layout import (
    COMMENT_MARKS,
    SPACES,
    TRUTH,
    Layout,
    is_comment,
    is_number,
    plain_number,
    split,
)
from dasksub.conversion.roles import Roles
from dasksub.conversion.tables import pa, pc
from dasksub.errors import InputError

# A quotation that is still open after this many lines was never one.
_MAX_QUOTED_LINES = 100
_TAB, _NEWLINE, _SPACE = b"\t\n "
_OPEN_QUOTATION = re.compile(r'(?:^|[\s,;|])"(?:[^"]|"")*$')


def close_quotation(text: str, file: IO[str]) -> str:
    """Read on to the end of a quoted cell that has line breaks in it."""
    if '"' in text and text.count('"') % 2 and _OPEN_QUOTATION.search(text[-4096:]):
        for line in itertools.islice(file, _MAX_QUOTED_LINES):
            text += line
            if line.count('"') % 2:
                return text
        opened = text[text.rindex('"') :].partition("\n")[0]
        raise InputError(f"the quotation mark in {opened[:40]!r} is never closed")
    return text


class Parser:
    def __init__(self, layout: Layout, roles: Roles, keys: list[str], head: list[str]) -> None:
        from pyarrow import csv

        self._layout, self._roles = layout, roles
        self.n_empty_rows = self.n_comments = 0
        self._line = 1 + sum(line.count("\n") for line in head[: layout.first_line])
        # Arrow parses blocks of this size in parallel. Each costs a little for every column.
        self.block_size = min(max(1 << 20, 256 * max(map(len, head))), 1 << 30)
        self._reading = csv.ReadOptions(column_names=keys, block_size=self.block_size)
        types = {keys[c.at]: pa.bool_() if c.is_boolean else pa.float64() for c in roles.features}
        types |= {
            keys[column.at]: pa.string()
            for column in (roles.label, roles.ids, roles.counter)
            if column
        }
        # A column that starts empty must stay so, or its values would be lost.
        self._empty = [c for c in layout.columns if not len(c.head) and keys[c.at] not in types]
        self._empty = [c for c in self._empty if c not in roles.ignored]
        types |= {keys[column.at]: pa.null() for column in self._empty}
        self._converting = csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=MISSING,
            decimal_point=layout.decimal,
            check_utf8=False,
        )

    def parse(self, block: str) -> list[pa.RecordBatch]:
        """The rows of the file's next lines."""
        delimiter, quoted = self._layout.delimiter, '"' in block
        data, number = np.frombuffer(block.encode(), np.uint8), self._line
        self._line += int(np.count_nonzero(data == _NEWLINE))
        n_lines = self._line - number + (not block.endswith("\n"))
        # Arrow would take a row that is commented out for one whose id begins with the mark, and
        # keep the quotes of a cell that has a space before them.
        commented = block.startswith(COMMENT_MARKS) or any(
            mark[0] in block and f"\n{mark}" in block for mark in COMMENT_MARKS
        )
        if not (commented or (quoted and f'{delimiter} "' in block)):
            with suppress(pa.ArrowInvalid):
                table = self._read(_squeezed(data) if delimiter == SPACES else data, quoted)
                # A stray quotation mark swallows the lines after it.
                if not quoted or len(table) == n_lines:
                    return self._filled(table)
        tidied = "".join(self._tidied(block, number))
        return self._filled(self._read(tidied.encode(), quoted=True)) if tidied else []

    def _read(self, data: Any, quoted: bool) -> pa.Table:
        from pyarrow import csv

        parsing = csv.ParseOptions(delimiter=self._layout.delimiter, newlines_in_values=quoted)
        return csv.read_csv(pa.py_buffer(data), self._reading, parsing, self._converting)

    def _filled(self, table: pa.Table) -> list[pa.RecordBatch]:
        if all(column.null_count for column in table.columns if column.type == pa.float64()):
            # Spreadsheets save an empty row as a line of separators.
            filled = (
                pc.not_equal(column, "") if column.type == pa.string() else column.is_valid()
                for column in table.columns
            )
            n_rows, table = len(table), table.filter(functools.reduce(pc.or_, filled))
            self.n_empty_rows += n_rows - len(table)
        return table.combine_chunks().to_batches()

    def _tidied(self, block: str, number: int) -> Iterator[str]:
        """The slow way: each row without its padding, or an error that names the line."""
        layout, lines = self._layout, io.StringIO(block)
        width, titles = len(layout.columns), [column.name for column in layout.columns]
        for line in lines:
            line = close_quotation(line, lines)
            cells = split(line, layout.delimiter)
            if any(self._holds_row(text) for text in line.split('"')[1::2] if "\n" in text):
                raise InputError(f"a quotation mark in line {number} runs on into other rows")
            while len(cells) > width and not cells[-1]:
                cells.pop()
            if cells and is_comment(line, cells):
                self.n_comments += 1
            elif cells and cells != titles:
                cells += [""] * (len(cells) == width - 1 and not len(layout.columns[-1].head))
                self._mend(cells, number)
                quoted = ('"{}"'.format(cell.replace('"', '""')) for cell in cells)
                yield layout.delimiter.join(quoted) + "\n"
            number += line.count("\n")

    def _holds_row(self, quoted: str) -> bool:
        """Two stray marks enclose whole rows, or the end of one and the start of the next."""
        first, *middle, last = quoted.split("\n")
        rows = (split(line, self._layout.delimiter) for line in (*middle, last + first))
        width, feature = len(self._layout.columns), self._roles.features[0].at
        return any(len(cells) == width and is_number(cells[feature]) for cells in rows)

    def _mend(self, cells: list[str], number: int) -> None:
        layout = self._layout
        if len(cells) != len(layout.columns):
            raise InputError(
                f"line {number} has {len(cells)} value(s), but most have {len(layout.columns)}: "
                f"{layout.delimiter.join(cells)[:40]!r}"
            )
        for column in self._roles.features:
            cell = cells[column.at]
            if column.is_boolean:
                plain, wanted = cell if cell in (*TRUTH, "0", "1") else None, "True or False"
            else:
                plain = plain_number(cell, layout.decimal)
                wanted = f"a plain number like 1234{layout.decimal}5"
            if not plain and cell not in MISSING:
                raise InputError(
                    f"line {number} has {cell[:40]!r} in {column}, which is not {wanted}: mend "
                    f"it, or pass {column.as_option('ignore')}"
                )
            cells[column.at] = plain or cell
        for column in self._empty:
            if cells[column.at] not in MISSING:
                raise InputError(
                    f"line {number} has {cells[column.at][:40]!r} in {column}, which starts "
                    f"empty: fill it, or pass {column.as_option('ignore')}"
                )


def _squeezed(data: np.ndarray) -> np.ndarray:
    """One space between cells, and none around them."""
    blank = data <= _SPACE
    if not (blank[0] or (blank[1:] & blank[:-1]).any() or (data == _TAB).any()):
        return data
    gap = (data == _SPACE) | (data == _TAB)
    data = np.where(gap, np.uint8(_SPACE), data)[~(gap & np.append(True, blank[:-1]))]
    return data[(data != _SPACE) | np.append(data[1:] != _NEWLINE, False)]
