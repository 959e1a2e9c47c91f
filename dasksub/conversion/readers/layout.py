"""How a text table is laid out, judged from its first lines: separator, header, decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dasksub.conversion import names
from dasksub.conversion.classes import MISSING
from dasksub.conversion.options import Options, option
from dasksub.conversion.roles import Field
from dasksub.errors import InputError

SPACES = " "  # as a delimiter: any run of spaces and tabs
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", SPACES: "spaces"}
_SPELLED = {"tab": "\t", "\\t": "\t", "space": SPACES}
_LINES_COMPARED = 40
# So many numbers are not in order by chance.
_ORDERED_BY_DESIGN = 10
# A first row that is this many times the size of all other values is not one of them.
_FAR_ABOVE = 3
COMMENT_MARKS = ("# ", "## ", "% ", "// ", "```")
TRUTH = {"True": 1, "TRUE": 1, "true": 1, "False": 0, "FALSE": 0, "false": 0}

_NUMBER = re.compile(r"[-+]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)", re.I | re.A)
# A number with a unit or in some other dress, which must not pass for a word.
_DRESSED = re.compile(r"[-+\u2212($€£<>≤≥~ ]*\d[\d.,'\u2019\s]*(?:[%)$€£-]*|\s[^\W\d]{1,3})")
_GROUPED = re.compile(
    r"[-+]?[1-9][0-9]{0,2}(?P<separator>[.,'\s])[0-9]{3}(?:(?P=separator)[0-9]{3})*"
    r"(?:(?P<mark>[.,])[0-9]*)?"
)


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    first_line: int  # of data, from 0
    header_line: int | None
    columns: list[Field]

    def __str__(self) -> str:
        parts = [f"text separated by {DELIMITERS.get(self.delimiter, repr(self.delimiter))}"]
        parts += ["decimal commas"] * (self.decimal == ",")
        parts += [
            "no header" if self.header_line is None else f"header in line {self.header_line + 1}"
        ]
        parts += [f"data from line {self.first_line + 1}"]
        if self.header_line is not None and self.first_line > self.header_line + 1:
            parts += ["and the lines between left out"]
        return ", ".join(parts)


def split(line: str, delimiter: str) -> list[str]:
    """A line's cells. It has none if it is blank."""
    if '"' in line:
        line = line.replace("\n", " ")
        line = line.strip().replace("\t", " ") if delimiter == SPACES else line
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    else:
        cells = line.split(None if delimiter == SPACES else delimiter)
    cells = [cell.strip() for cell in cells]
    return cells if any(cells) else []


def is_number(cell: str) -> bool:
    """With either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def plain_number(cell: str, decimal: str) -> str | None:
    """The cell as a parser wants it, or None if with this decimal mark it is no number.

    >>> plain_number("1,234.5", "."), plain_number("1,23", ".")
    ('1234.5', None)
    """
    other = ".,".replace(decimal, "")
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if other not in cell and is_number(cell):
        return cell
    grouped = _GROUPED.fullmatch(cell)
    if grouped and grouped["separator"] != decimal and grouped["mark"] in (None, decimal):
        return cell.replace(grouped["separator"], "")
    return None


def find_layout(lines: list[str], options: Options) -> Layout:
    """`lines` are whole records, so one with a quoted line break in it is a single item."""
    skipped = options.skip_rows or 0
    kept = {at: line for at, line in enumerate(lines) if at >= skipped and line.strip()}
    delimiter = _delimiter(list(kept.values()), options.delimiter)
    rows = {at: cells for at, line in kept.items() if (cells := split(_bare(line), delimiter))}
    body = {at: cells for at, cells in rows.items() if not is_comment(kept[at], cells)}
    if not body:
        raise InputError("there are no samples in it")
    width = _usual_width(list(body.values()))
    body = {at: cells for at, cells in body.items() if len(cells) == width}
    # The later rows say what a row of data looks like.
    later = list(body.values())[len(body) // 2 :][-_LINES_COMPARED:]
    numeric = [_holds_numbers(cells) for cells in zip(*later, strict=True)]
    if not any(numeric):
        raise InputError(f"it has no rows of numbers; if it should, see {option('delimiter')}")

    data = [at for at, cells in body.items() if _is_data(cells, numeric)]
    above = {at: cells for at, cells in rows.items() if at < min(data, default=len(lines))}
    # A comment names the columns only if it comes last.
    above = {
        at: above[at] for at in above if at + 1 in data[:1] or not is_comment(kept[at], rows[at])
    }
    header_line = _header_line(above, later) if options.header is not False else None
    if header_line is None and data and options.header is not False:
        first, *below = (body[at] for at in data)
        with np.errstate(all="ignore"):
            if options.header or _names_columns(first, below, data[0]):
                header_line = data.pop(0)
    if not data:
        raise InputError("there are no samples in it")
    top = -1 if header_line is None else header_line
    under = (at for at in body if at > top and not _is_units(body[at], later))
    data[0] = min(data[0], next(under, data[0]))
    for at, cells in above.items():
        is_title = is_comment(kept[at], cells) or at < (header_line or 0) or at >= data[0]
        if at != header_line and not is_title and 2 * sum(map(is_number, cells)) > len(cells):
            raise InputError(
                f"line {at + 1} has {len(cells)} values, but most have {width}; if it is not "
                f"data, pass {option('skip_rows', at + 1)}"
            )
    titles: list[str | None] = [None] * width
    if header_line is not None:
        titles = _fit_header(rows[header_line], later, header_line)
    table = list(zip(*(cells for at, cells in body.items() if at >= data[0]), strict=True))
    decimal = options.decimal or _decimal_mark(table, numeric, delimiter)
    columns = [_field(at, titles[at], cells, decimal) for at, cells in enumerate(table)]
    return Layout(delimiter, decimal, data[0], header_line, columns)


def _bare(line: str) -> str:
    """numpy.savetxt writes its header as a comment."""
    return line.removeprefix("# ")


def is_comment(line: str, cells: list[str]) -> bool:
    # Without a space after it, a mark may begin an id or a path.
    wordy = line.startswith(("##", "//")) and not any(map(is_number, cells[1:]))
    return line.startswith(COMMENT_MARKS) or wordy or (line[0] in "#%" and len(cells) == 1)


def _usual_width(rows: list[list[str]]) -> int:
    """Ties go to the later rows, since titles come first."""
    with_numbers = [cells for cells in rows if any(map(is_number, cells))] or rows
    return Counter(map(len, reversed(with_numbers))).most_common(1)[0][0]


def _delimiter(lines: list[str], given: str | None) -> str:
    """The one that leaves the greatest share of the cells as numbers."""
    if given is not None:
        given = _SPELLED.get(given, given)
        if len(given) != 1 or not given.isascii() or given in '"\r\n':
            raise InputError(f"delimiter must be one character, 'tab' or 'space', not {given!r}")
        return given

    def merit(delimiter: str) -> float:
        rows = [split(line[:4096], delimiter) for line in lines[-_LINES_COMPARED:]]
        cells = [cell for row in rows if len(row) > 1 for cell in row if cell not in MISSING]
        if 2 * sum(len(row) > 1 for row in rows) < sum(map(bool, rows)) or not cells:
            return -1
        return sum(map(is_number, cells)) / len(cells)

    return max(DELIMITERS, key=merit)


def _mostly_numbers(cells: tuple[str, ...]) -> bool:
    present = [cell for cell in cells if cell not in MISSING]
    numbers = sum(bool(is_number(c) or c in TRUTH or _DRESSED.fullmatch(c)) for c in present)
    return bool(present) and 2 * numbers >= len(present)


def _holds_numbers(column: tuple[str, ...]) -> bool:
    """Also where most cells are one mark, such as "-", and the rest are numbers."""
    return _mostly_numbers(column) or _mostly_numbers(
        tuple(cell for cell in set(column) if not (cell.isdigit() and len(cell) == 1))
    )


def _is_units(cells: list[str], rows: list[list[str]]) -> bool:
    """A line with a number, or with a word of the samples', is a sample, however damaged."""
    words = [at for at, cell in enumerate(cells) if any(map(str.isalnum, cell))]
    return not any(is_number(cells[at]) or cells[at] in {r[at] for r in rows} for at in words)


def _is_data(cells: list[str], numeric: list[bool]) -> bool:
    telling = tuple(cell for cell, wanted in zip(cells, numeric, strict=True) if wanted)
    only_gaps = all(cell in MISSING for cell in telling) and any(telling)
    return only_gaps or (any(cell for cell in telling) and _mostly_numbers(telling))


def _header_line(above: dict[int, list[str]], rows: list[list[str]]) -> int | None:
    """The line that names the most columns. A line of units may follow it, and titles precede."""
    width, named = len(rows[0]), {}
    for at, cells in above.items():
        filled = [cell for cell in cells if cell]
        fits = abs(len(cells) - width) <= 1 and 2 * len(filled) > width - (width == 2)
        # A sample whose numbers are all one mark is not a header.
        is_sample = len(set(filled)) < len(filled) <= width and not _is_units(cells[:width], rows)
        if fits and not is_sample and not all(map(is_number, filled)):
            named[at] = len(set(filled))
    return max(named, key=named.__getitem__, default=None)


def _names_columns(cells: list[str], below: list[list[str]], line: int) -> bool:
    """Whether a row of numbers is a header: wavelengths, years, or the 0, 1, 2 of pandas."""
    for at, cell in enumerate(cells):
        named = len(cell) > 1 and (names.means_ids(cell) or names.means_labels(cell))
        if named and cell.isalpha() and all(row[at] != cell for row in below):
            return True
    first, *others = (
        np.array([cell.replace(",", ".") for cell in row if is_number(cell)], float)
        for row in (cells, *below[:_LINES_COMPARED])
    )
    if len(first) < 2 or not others or not _direction(first):
        return False

    def alone(trait: Callable[[np.ndarray], bool]) -> bool:
        return trait(first) and 2 * sum(map(trait, others)) < len(others)

    ordered = alone(lambda row: _direction(row) == _direction(first))
    far_above = first.min() > _FAR_ABOVE * max(np.abs(row).max(initial=0) for row in others)
    even = first[1] > first[0] and alone(lambda row: len(set(np.diff(row))) == 1)
    whole = alone(lambda row: not (row % 1).any())
    no_corner = not cells[0] and all(row[0] for row in below)
    # Above fractions, an empty corner may as well be a sample's missing value.
    over_an_index = no_corner and not any(re.fullmatch(r"[-+]?\d*[.,]\d+", r[0]) for r in below)
    # The names in a first column tend to be spelled alike, and unlike their heading.
    corner = cells[0][:1].isalpha() and _spelling(cells[0]) not in {_spelling(r[0]) for r in below}
    years = alone(lambda row: bool(((row >= 1800) & (row < 2200) & (row % 1 == 0)).all()))
    by_design = (len(first) > 2 and whole and (even or far_above)) or (years and corner)
    if over_an_index or by_design or (ordered and len(first) >= _ORDERED_BY_DESIGN):
        return True
    if no_corner or far_above or even or corner or years or (whole and first[0] == 0):
        raise InputError(
            f"line {line + 1} could be a header or a sample: pass header= (--header or --no-header)"
        )
    return False


def _spelling(cell: str) -> tuple[bool, ...]:
    return cell[:1].isupper(), cell.isupper(), any(map(str.isdigit, cell))


def _direction(row: np.ndarray) -> int:
    """1 if it only rises, -1 if it only falls, and else 0."""
    return int((row[1:] > row[:-1]).all()) - int((row[1:] < row[:-1]).all())


def _fit_header(titles: list[str], rows: list[list[str]], line: int) -> list[str | None]:
    width = len(rows[0])
    if len(titles) == width - 1:
        # Either the rows end in a separator, or they start with R's row names.
        return [*titles, ""] if not any(row[-1] for row in rows) else ["", *titles]
    if any(titles[width:]):
        raise InputError(f"line {line + 1} names {len(titles)} columns, but the rows have {width}")
    return list(titles[:width])


def _decimal_mark(table: list[tuple[str, ...]], numeric: list[bool], delimiter: str) -> str:
    text = [cell for cells, wanted in zip(table, numeric, strict=True) if wanted for cell in cells]
    marked = {mark: [cell for cell in text if mark in cell] for mark in ".,"}
    for mark, other in sorted([(".", ","), (",", ".")], key=lambda marks: -len(marked[marks[0]])):
        if any(plain_number(c, mark) and not plain_number(c, other) for c in marked[mark]):
            return mark
    # 1.234 may be over a thousand only where semicolons hint at a decimal comma.
    suspects = marked[","] + (marked["."] if delimiter == ";" else [])
    if unclear := [cell for cell in suspects if _GROUPED.fullmatch(cell)]:
        raise InputError(
            f"{unclear[0]!r} could be a fraction or have a thousands separator: name the decimal "
            f"mark with {option('decimal')}"
        )
    return "."


def _field(at: int, name: str | None, cells: tuple[str, ...], decimal: str) -> Field:
    present = [cell for cell in cells if cell not in MISSING]
    with suppress(ValueError):
        return Field(at, name, np.array(present, float))
    if 2 * sum(cell in TRUTH for cell in present) > len(present):
        return Field(at, name, np.array([TRUTH.get(cell, 0) for cell in present], bool))
    text = Field(at, name, np.array(present, object))
    if text.is_dates or not _holds_numbers(cells):
        return text
    plain = filter(None, (plain_number(cell, decimal) for cell in present))
    return Field(at, name, np.array([cell.replace(",", ".") for cell in plain] or ["nan"], float))
