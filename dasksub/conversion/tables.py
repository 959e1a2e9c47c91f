"""From the Arrow tables that text and Parquet are read as, to batches of samples."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dasksub.conversion.columns import Roles
from dasksub.conversion.contents import Batch, Contents, view_keys
from dasksub.conversion.request import Request, option
from dasksub.errors import InputError
from dasksub.extras import needing
from dasksub.report import times

with needing("convert", "reading tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

TABLE_OPTIONS = ("ids", "ignore", "image_shape")


def table_contents(
    tables: Iterable[pa.RecordBatch],
    keys: Sequence[str],
    roles: Roles,
    request: Request,
    facts: dict[str, str],
    vectors: Sequence[str] = (),
) -> Contents:
    """`keys` names the columns in the tables. With `vectors`, those columns are the views."""
    features = [keys[column.at] for column in roles.features]
    if not features and not vectors:
        raise InputError(f"it has no column of numbers to be a feature; see {option('ids')}")

    def batches() -> Iterator[Batch]:
        for table in filter(len, tables):
            views = [_vectors(table, key) for key in vectors] or [_matrix(table.select(features))]
            if shape := request.image_shape:
                views = [_as_images(view, shape) for view in views]
            batch = dict(zip(view_keys(len(views)), views, strict=True))
            if roles.label:
                batch["y"] = _labels(table[keys[roles.label.at]])
            if roles.ids:
                ids = pc.utf8_trim_whitespace(table[keys[roles.ids.at]].cast(pa.string()))
                batch["id"] = ids.fill_null("").to_numpy(zero_copy_only=False)
            yield batch

    facts |= {"orientation": "samples are rows", **roles.facts}
    contents = Contents(batches(), facts, label_origin=roles.label_origin)
    if request.labels_given:
        contents.labels = request.labels
    if len(vectors) > 1:
        contents.attrs["view_names"] = list(vectors)
    elif not vectors and any(column.name for column in roles.features):
        contents.feature_names = [column.name or "" for column in roles.features]
    return contents


def _matrix(table: pa.RecordBatch) -> np.ndarray:
    """The columns' own type if they share one that can be stored, and else float64."""
    kind, *others = set(table.schema.types)
    if others or not (pa.types.is_float32(kind) or pa.types.is_uint8(kind)):
        kind = pa.float64()
        if others or table.schema.types[0] != kind:
            table = table.cast(pa.schema((name, kind) for name in table.schema.names), safe=False)
    if pa.types.is_uint8(kind):
        _refuse_nulls(table.columns, "a column of bytes")
    return table.to_tensor(null_to_nan=not pa.types.is_uint8(kind), row_major=False).to_numpy()


def _vectors(table: pa.RecordBatch, key: str) -> np.ndarray:
    column = table[key]
    values = column.flatten()
    _refuse_nulls([column, values], f"column {key!r}")
    if pc.count_distinct(pc.list_value_length(column)).as_py() > 1 or not len(values):
        raise InputError(f"the lists in column {key!r} are empty or differ in length")
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def _refuse_nulls(arrays: Iterable[pa.Array], where: str) -> None:
    if any(array.null_count for array in arrays):
        raise InputError(f"{where} has missing values")


def _as_images(rows: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if math.prod(shape) != rows.shape[1]:
        raise InputError(f"{rows.shape[1]} features are not {times(shape)} pixels")
    return rows.reshape(-1, *shape)


def _labels(column: pa.Array) -> np.ndarray:
    """Going through a dictionary makes one Python object for each class, not for each row."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    coded = column.dictionary_encode(null_encoding="encode")
    return np.array(coded.dictionary.to_pylist(), object)[coded.indices.to_numpy()]
