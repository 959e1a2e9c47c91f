"""Parquet and CSV files that are written in parts, and read again one part at a time.

A file has attributes, as a group does, for as long as no other program has changed it.
"""

import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np

from dasksub.data.location import Location
from dasksub.data.nodes import MARK
from dasksub.errors import InputError
from dasksub.extras import needing

with needing("tables", "a result in Parquet or CSV"):
    import pyarrow as pa
    import pyarrow.compute
    import pyarrow.csv
    import pyarrow.parquet

Cells = Mapping[str, np.ndarray]

# Text that a spreadsheet would run as a formula. Taking in any apostrophes before it lets the
# one that is added be taken off again.
_FORMULA = r"('*(?:\s*[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}]|[\t\r\n]))"


class ParquetTable:
    """A part is a row group. The attributes are in the footer, which no other writer copies."""

    def write(
        self, draft: Location, _: Location, parts: Iterable[Cells], attributes: dict[str, Any]
    ) -> None:
        tables = map(_as_table, parts)
        first = next(tables)
        with (
            _opened(draft, "wb") as file,
            pyarrow.parquet.ParquetWriter(file, first.schema, write_page_checksum=True) as writer,
        ):
            writer.write_table(first, len(first))
            for table in tables:
                writer.write_table(table, len(table))
            writer.add_key_value_metadata({MARK: json.dumps(attributes)})

    def attributes(self, location: Location) -> dict[str, Any]:
        with _opened(location, "rb") as file:
            try:
                return _in_footer(pyarrow.parquet.ParquetFile(file))
            except pa.ArrowInvalid:
                return {}

    def read(self, location: Location, mark: Mapping[str, Any], at: int, like: Cells) -> Cells:
        with _opened(location, "rb") as file:
            table = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
            if _in_footer(table).get(MARK) != mark:
                raise _changed(location)
            return _as_cells(table.read_row_group(at, list(like), use_threads=False), like)


class CsvTable:
    """The attributes are in a hidden file beside it, with the length and checksum of each part."""

    def write(
        self, draft: Location, target: Location, parts: Iterable[Cells], attributes: dict[str, Any]
    ) -> None:
        written: list[list[int]] = []
        with _opened(draft, "wb") as file:
            for table in map(_as_table, parts):
                columns = [_replaced(column, f"^{_FORMULA}", r"'\1") for column in table.columns]
                names = _replaced(pa.array(table.column_names), f"^{_FORMULA}", r"'\1")
                text, options = (
                    pa.BufferOutputStream(),
                    pyarrow.csv.WriteOptions(include_header=not written),
                )
                pyarrow.csv.write_csv(pa.table(columns, names.to_pylist()), text, options)
                content = text.getvalue().to_pybytes()
                file.write(content)
                written.append([len(content), zlib.crc32(content)])
        attributes[MARK] |= {"names": table.column_names, "parts": written}
        # Both are described, since the job may be killed before the new file takes its place.
        both = [attributes, *filter(None, [self.attributes(target)])]
        _notes_of(target).write(json.dumps(both).encode())

    def attributes(self, location: Location) -> dict[str, Any]:
        try:
            described = json.loads(_notes_of(location).read())
            return next((each for each in described if _holds(location, each[MARK]["parts"])), {})
        except FileNotFoundError, ValueError:
            return {}

    def read(self, location: Location, mark: Mapping[str, Any], at: int, like: Cells) -> Cells:
        start, (length, checksum) = sum(part[0] for part in mark["parts"][:at]), mark["parts"][at]
        filesystem, path = location.filesystem()
        content = filesystem.cat_file(path, start=start, end=start + length)
        if zlib.crc32(content) != checksum:
            raise _changed(location)
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content),
            pyarrow.csv.ReadOptions(
                use_threads=False, column_names=mark["names"], skip_rows_after_names=int(at == 0)
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=_as_table(like).schema, include_columns=list(like)
            ),
        )
        columns = [_replaced(column, f"^'{_FORMULA}", r"\1") for column in table.columns]
        return _as_cells(pa.table(columns, table.column_names), like)


def _opened(location: Location, mode: str) -> BinaryIO:
    filesystem, path = location.filesystem()
    return filesystem.open(path, mode)


def _as_table(cells: Cells) -> pa.Table:
    return pa.table({name: _as_array(values) for name, values in cells.items()})


def _as_array(values: np.ndarray) -> pa.Array:
    """NaN and NaT become nulls."""
    if values.dtype.kind in "OUT":
        return pa.array(values.astype(object), pa.string())
    if values.dtype.kind in "mM":  # Parquet has no unit above this
        values = values.astype(np.promote_types(f"{values.dtype.kind}8[ms]", values.dtype))
    return pa.array(values, from_pandas=True)


def _as_cells(table: pa.Table, like: Cells) -> Cells:
    return {name: table[name].to_numpy().astype(like[name].dtype) for name in like}


def _replaced(column: Any, pattern: str, replacement: str) -> Any:
    if column.type != pa.string():
        return column
    return pyarrow.compute.replace_substring_regex(column, pattern, replacement)


def _in_footer(table: pyarrow.parquet.ParquetFile) -> dict[str, Any]:
    return json.loads((table.metadata.metadata or {}).get(MARK.encode(), "{}"))


def _notes_of(table: Location) -> Location:
    return table.parent / f".{table.name}.{MARK}"


def _holds(table: Location, parts: list[list[int]]) -> bool:
    with _opened(table, "rb") as file:
        return all(zlib.crc32(file.read(n)) == crc for n, crc in parts) and not file.read(1)


def _changed(location: Location) -> InputError:
    return InputError(f"{location} has been replaced or changed since it was opened")
