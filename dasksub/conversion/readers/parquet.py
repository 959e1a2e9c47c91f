"""Parquet: one file, or a folder of them."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.names import natural_order
from dasksub.conversion.options import Options
from dasksub.conversion.tables import HEAD_ROWS, pa, typed_contents
from dasksub.errors import InputError

# Pages are fetched through a buffer, so a row group of any size takes little memory.
_BUFFER_BYTES = 1 << 16


def read_parquet(path: Path, options: Options, stack: ExitStack) -> Contents:
    import pyarrow.dataset
    import pyarrow.parquet

    if (path / "_delta_log").is_dir():
        raise InputError(
            "it is a Delta table, whose files also hold deleted rows: in Python, convert "
            "deltalake.DeltaTable(path).to_pyarrow_table()"
        )
    dataset = pyarrow.dataset.dataset(str(path), format="parquet", partitioning="hive")
    parts = sorted(dataset.get_fragments(), key=lambda part: natural_order(part.path))
    for part in parts:
        if set(part.physical_schema.names) != set(parts[0].physical_schema.names):
            raise InputError(f"{part.path} has other columns than {parts[0].path}")

    def tables(rows: int) -> Iterator[pa.RecordBatch]:
        for part in parts:
            # Columns such as class=3 are in the folder's name, and not in the file.
            constants = pyarrow.dataset.get_partition_keys(part.partition_expression)
            opened = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
            with pyarrow.parquet.ParquetFile(part.path, **opened) as file:
                for table in file.iter_batches(rows):
                    for field in list(dataset.schema)[table.num_columns :]:
                        value = pa.scalar(constants.get(field.name), field.type)
                        table = table.append_column(field.name, pa.repeat(value, len(table)))
                    yield table.select(dataset.schema.names) if len(parts) > 1 else table

    head = next(filter(len, tables(HEAD_ROWS)), None)
    row_bytes = max(head.nbytes // len(head), 8 * head.num_columns) if head else 1
    # Columns that lie a power of two apart compete for the same cache lines.
    rows = max(256, BATCH_BYTES // row_bytes) + 24
    what = f"{len(parts)} Parquet file(s)"
    return typed_contents(tables(rows), dataset.count_rows(), options, what)
