"""Blocks of delimited text as Arrow tables: fast where they are clean, and else line by line."""

import functools
import io
import itertools
import re
from collections.abc import Iterator
from typing import IO

from dasksub.data.conversion.classes import MISSING
from dasksub.data.conversion.columns import Roles
from dasksub.data.conversion.layout import SPACES, Layout, is_comment, plain_number, split
from dasksub.data.conversion.tables import pa, pc
from dasksub.errors import InputError

# A quotation that is still open after this many lines was never one.
_MAX_QUOTED_LINES = 100
_OPEN_QUOTATION = re.compile(r'(?:^|[\s,;|])"(?:[^"]|"")*$')


def close_quotation(text: str, file: IO[str]) -> str:
    """Read on to the end of a quoted cell that has line breaks in it."""
    if '"' in text and text.count('"') % 2 and _OPEN_QUOTATION.search(text[-4096:]):
        for line in itertools.islice(file, _MAX_QUOTED_LINES):
            text += line
            if line.count('"') % 2:
                break
    return text


class Parser:
    def __init__(self, layout: Layout, roles: Roles, keys: list[str], longest_line: int) -> None:
        from pyarrow import csv

        self._layout, self._roles = layout, roles
        # Arrow parses blocks of this size in parallel. Each costs a little for every column.
        self.block_size = min(max(1 << 20, 256 * longest_line), 1 << 30)
        self._reading = csv.ReadOptions(column_names=keys, block_size=self.block_size)
        types = {keys[column.at]: pa.float64() for column in roles.features}
        types |= {keys[column.at]: pa.string() for column in (roles.label, roles.ids) if column}
        # A column that starts empty must stay so, or its values would be lost.
        self._empty = [c for c in layout.columns if not len(c.head) and keys[c.at] not in types]
        self._empty = [c for c in self._empty if c.at not in roles.ignored]
        types |= {keys[column.at]: pa.null() for column in self._empty}
        self._converting = csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=MISSING,
            decimal_point=layout.decimal,
            check_utf8=False,
        )

    def parse(self, block: str, number: int) -> list[pa.RecordBatch]:
        """The rows of a block that starts at line `number`."""
        if self._layout.delimiter == SPACES and '"' not in block:
            block = _squeezed(block)
        try:
            # Arrow would keep the quotes of a cell that has a space before them.
            if f'{self._layout.delimiter} "' not in block:
                return self._read(block)
        except pa.ArrowInvalid:
            pass
        return self._read("".join(self._tidied(block, number)))

    def _read(self, block: str) -> list[pa.RecordBatch]:
        from pyarrow import csv

        if not block.strip("\n"):
            return []
        parsing = csv.ParseOptions(
            delimiter=self._layout.delimiter, newlines_in_values='"' in block
        )
        table = csv.read_csv(pa.py_buffer(block.encode()), self._reading, parsing, self._converting)
        if all(column.null_count for column in table.columns if column.type == pa.float64()):
            # Spreadsheets save an empty row as a line of separators.
            filled = (
                pc.not_equal(column, "") if column.type == pa.string() else column.is_valid()
                for column in table.columns
            )
            table = table.filter(functools.reduce(pc.or_, filled))
        return table.combine_chunks().to_batches()

    def _tidied(self, block: str, number: int) -> Iterator[str]:
        """The slow way: each row without its padding, or an error that names the line."""
        layout, lines = self._layout, io.StringIO(block)
        width, titles = len(layout.columns), [column.name for column in layout.columns]
        for line in lines:
            line = close_quotation(line, lines)
            cells = split(line, layout.delimiter)
            while len(cells) > width and not cells[-1]:
                cells.pop()
            if cells and cells != titles and not is_comment(line, cells):
                cells += [""] * (len(cells) == width - 1 and not len(layout.columns[-1].head))
                self._mend(cells, number)
                quoted = ('"{}"'.format(cell.replace('"', '""')) for cell in cells)
                yield layout.delimiter.join(quoted) + "\n"
            number += line.count("\n")

    def _mend(self, cells: list[str], number: int) -> None:
        layout = self._layout
        if len(cells) != len(layout.columns):
            raise InputError(
                f"line {number} has {len(cells)} value(s), but most have {len(layout.columns)}: "
                f"{layout.delimiter.join(cells)[:40]!r}"
            )
        for column in self._roles.features:
            cell = cells[column.at]
            if plain := plain_number(cell, layout.decimal):
                cells[column.at] = plain
            elif cell not in MISSING:
                raise InputError(
                    f"line {number} has {cell[:40]!r} in {column}, which is not a plain number "
                    f"like 1234{layout.decimal}5: mend it, or pass {column.as_option('ignore')}"
                )
        for column in self._empty:
            if cells[column.at] not in MISSING:
                raise InputError(
                    f"line {number} has {cells[column.at][:40]!r} in {column}, which starts "
                    f"empty: fill it, or pass {column.as_option('ignore')}"
                )


def _squeezed(block: str) -> str:
    """One space between cells, and none around them."""
    return "\n".join(" ".join(line.split()) for line in block.split("\n"))
