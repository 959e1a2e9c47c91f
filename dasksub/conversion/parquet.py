"""Parquet: one file, or a folder of them. Features are columns of numbers, or of lists."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from dasksub.conversion.columns import Column, assign
from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.names import natural_order
from dasksub.conversion.request import Request
from dasksub.conversion.tables import TABLE_OPTIONS, pa, table_contents
from dasksub.errors import InputError
from dasksub.report import listed

_HEAD_ROWS = 2000
# Pages are fetched through a buffer, so a row group of any size takes little memory.
_BUFFER_BYTES = 1 << 16


def read_parquet(path: Path, request: Request, stack: ExitStack) -> Contents:
    import pyarrow.dataset

    request.allow_only("Parquet", "variable", *TABLE_OPTIONS)
    dataset = pyarrow.dataset.dataset(str(path), format="parquet", partitioning="hive")
    parts = sorted(dataset.get_fragments(), key=lambda part: natural_order(part.path))
    keys, n_rows = dataset.schema.names, dataset.count_rows()
    if not n_rows:
        raise InputError("there are no samples in it")
    for part in parts:
        if set(part.physical_schema.names) != set(parts[0].physical_schema.names):
            raise InputError(f"{part.path} has other columns than {parts[0].path}")

    def tables(rows: int) -> Iterator[pa.RecordBatch]:
        for part in parts:
            # Columns such as class=3 are in the folder's name, and not in the file.
            constants = pyarrow.dataset.get_partition_keys(part.partition_expression)
            for table in _stream(part.path, rows):
                for name in keys[table.num_columns :]:
                    value = pa.scalar(constants.get(name), dataset.schema.field(name).type)
                    table = table.append_column(name, pa.repeat(value, len(table)))
                yield table

    head = next(filter(len, tables(_HEAD_ROWS)))
    lists = [field.name for field in head.schema if _holds_vectors(field.type)]
    if unknown := set(request.variable or ()) - set(lists):
        raise InputError(f"{listed(unknown)} is not a column of lists ({listed(lists) or 'none'})")
    vectors = request.variable or [name for name in lists if name not in (request.ignore or ())]
    columns = [
        Column(at, name, np.empty(0)) if name in lists else _column(at, name, head[at])
        for at, name in enumerate(keys)
    ]
    index = (dataset.schema.pandas_metadata or {}).get("index_columns", ())
    columns = [replace(column, is_index=column.name in index) for column in columns]
    roles = assign(columns, request, len(head) == n_rows, beside_vectors=lists if vectors else ())
    facts = {"read": f"{len(parts)} Parquet file(s)" + (f": {listed(vectors)}" if vectors else "")}
    rows = max(256, BATCH_BYTES * len(head) // max(head.nbytes, 8 * len(keys) * len(head)))
    rows += 24  # columns that lie a power of two apart compete for the same cache lines
    contents = table_contents(tables(rows), keys, roles, request, facts, vectors)
    contents.n_samples = n_rows
    return contents


def _stream(path: str, rows: int) -> Iterator[pa.RecordBatch]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
        yield from file.iter_batches(rows)


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _holds_vectors(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests) and _is_number(kind.value_type)


def _column(at: int, name: str, values: pa.Array) -> Column:
    if _is_number(values.type):
        # A column that starts with nothing but gaps is still one of numbers.
        numbers = values.drop_null().cast(pa.float64(), safe=False).to_numpy()
        return Column(at, name, numbers if len(numbers) else np.array([np.nan]))
    plain = [] if pa.types.is_nested(values.type) else values.drop_null().to_pylist()
    return Column(at, name, np.array(plain, object))
