"""From tables, as Arrow holds them, to batches of samples."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from dasksub.conversion.contents import TEXT, Batch, Contents, shaped, view_keys
from dasksub.conversion.options import Options, option
from dasksub.conversion.roles import Field, Roles, assign
from dasksub.errors import InputError
from dasksub.extras import needing
from dasksub.report import listed

with needing("convert", "reading tables"):
    import pyarrow as pa
    import pyarrow.compute as pc

TABLE_OPTIONS = ("ids", "ignore", "keep", "case_sensitive", "image_shape")
HEAD_ROWS = 2000
_WHOLE_NUMBER = r"^(0|-?[1-9][0-9]{0,17})([.,]0)?$"


def typed_contents(
    tables: Iterable[pa.RecordBatch], n_rows: int | None, options: Options, what: str
) -> Contents:
    """A table whose columns have types. Features are columns of numbers, or else of lists."""
    options.allow_only("a table", "variable", *TABLE_OPTIONS)
    tables = filter(len, tables)
    if (first := next(tables, None)) is None:
        raise InputError("there are no samples in it")
    head, keys = first.slice(0, HEAD_ROWS), first.schema.names
    lists = [field.name for field in head.schema if _holds_vectors(field.type)]
    if unknown := set(options.variable or ()) - set(lists):
        raise InputError(f"{listed(unknown)} is not a column of lists ({listed(lists) or 'none'})")
    vectors = options.variable or [name for name in lists if name not in (options.ignore or ())]
    index = (head.schema.pandas_metadata or {}).get("index_columns", ())
    columns = [Field(at, key, _head(head[at]), key in index) for at, key in enumerate(keys)]
    roles = assign(columns, options, len(head) == n_rows, bool(vectors))
    facts = {"read": what + (f": {listed(vectors)}" if vectors else "")}
    tables = itertools.chain([first], tables)
    contents = table_contents(tables, range(len(keys)), roles, options, facts, vectors)
    contents.n_samples = n_rows
    return contents


def table_contents(
    tables: Iterable[pa.RecordBatch],
    keys: Sequence[str | int],
    roles: Roles,
    options: Options,
    facts: dict[str, str],
    vectors: Sequence[str] = (),
    is_text: bool = False,
) -> Contents:
    """`keys` finds the columns in the tables. With `vectors`, those columns are the views."""
    features = [keys[column.at] for column in roles.features]
    if not features and not vectors:
        raise InputError(f"it has no column of numbers to be a feature; see {option('keep')}")

    def batches() -> Iterator[Batch]:
        done = 0
        widths: dict[str, int] = {}
        for table in filter(len, tables):
            views = [_vectors(table[key], key, done, widths) for key in vectors]
            views = views or [_matrix(table.select(features))]
            views = [shaped(view, 1, options.image_shape) for view in views]
            batch = dict(zip(view_keys(len(views)), views, strict=True))
            if roles.label:
                batch["y"] = _labels(table[keys[roles.label.at]])
            if roles.ids:
                batch["id"] = _ids(table[keys[roles.ids.at]], is_text)
            if roles.counter:
                _require_counting(roles.counter, table[keys[roles.counter.at]], done)
            done += len(table)
            yield batch

    facts |= {"orientation": "samples are rows", **roles.facts}
    contents = Contents(batches(), facts, labels=options.given_labels)
    contents.label_origin = str(roles.label)
    contents.labels_may_be_mistyped = bool(roles.label) and not options.case_sensitive
    contents.unsettled = {at: c for at, c in enumerate(roles.features) if c not in roles.kept}
    if len(vectors) > 1:
        contents.attrs["view_names"] = list(vectors)
    elif any(column.name for column in roles.features):
        contents.feature_names = [column.name or "" for column in roles.features]
    return contents


def _is_number(kind: pa.DataType) -> bool:
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal
    return any(test(kind) for test in tests)


def _holds_vectors(kind: pa.DataType) -> bool:
    tests = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in tests) and _is_number(kind.value_type)


def _head(values: pa.Array) -> np.ndarray:
    present = values.drop_null() if _is_number(values.type) else None
    if present is None:
        plain = [] if pa.types.is_nested(values.type) else values.to_pylist()
        return np.array([value for value in plain if value is not None], object)
    if not len(present):  # a column that starts with nothing but gaps is still one of numbers
        return np.array([np.nan])
    kind = values.type if pa.types.is_boolean(values.type) else pa.float64()
    return present.cast(kind, safe=False).to_numpy(zero_copy_only=False)


def _matrix(table: pa.RecordBatch) -> np.ndarray:
    """The columns' own type if they share one that can be stored, and else float64."""
    kind, *others = set(table.schema.types)
    if others or not (pa.types.is_float32(kind) or pa.types.is_uint8(kind)):
        kind = pa.float64()
        if others or table.schema.types[0] != kind:
            table = table.cast(pa.schema((name, kind) for name in table.schema.names), safe=False)
    if pa.types.is_uint8(kind) and any(column.null_count for column in table.columns):
        raise InputError("a column of bytes has missing values: make it one of floats")
    return table.to_tensor(null_to_nan=not pa.types.is_uint8(kind), row_major=False).to_numpy()


def _vectors(column: pa.Array, name: str, start: int, widths: dict[str, int]) -> np.ndarray:
    """`widths` remembers each column's length from one table to the next."""
    values, lengths = column.flatten(), pc.list_value_length(column).fill_null(0).to_numpy()
    odd = (lengths != widths.setdefault(name, lengths[0])) | (lengths == 0)
    if values.null_count:
        odd[
            np.searchsorted(lengths.cumsum(), pc.index(values.is_null(), True).as_py(), "right")
        ] = 1
    if odd.any():
        raise InputError(
            f"the lists in column {name!r} are missing, have gaps or differ in length, first in "
            f"row {start + odd.argmax()} (counting from 0): drop or mend such rows"
        )
    return values.to_numpy(zero_copy_only=False).reshape(len(column), -1)


def _labels(column: pa.Array) -> np.ndarray:
    """Going through a dictionary makes one Python object for each class, not for each row."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    coded = column.dictionary_encode(null_encoding="encode")
    return np.array(coded.dictionary.to_pylist(), object)[coded.indices.to_numpy()]


def _ids(column: pa.Array, is_text: bool) -> np.ndarray:
    """Numbers and times as they are. In a text file 7 is a number, and 007 is not."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    tests = pa.types.is_integer, pa.types.is_floating, pa.types.is_timestamp, pa.types.is_date
    if any(test(column.type) for test in tests) and not column.null_count:
        return column.to_numpy(zero_copy_only=False)
    text = pc.utf8_trim_whitespace(column.cast(pa.string())).fill_null("")
    if is_text and pc.all(pc.match_substring_regex(text, _WHOLE_NUMBER)).as_py():
        return pc.replace_substring_regex(text, r"[.,]0$", "").cast(pa.int64()).to_numpy()
    return text.to_numpy(zero_copy_only=False).astype(TEXT)


def _require_counting(counter: Field, column: pa.Array, start: int) -> None:
    expected = counter.head[0] + np.arange(start, start + len(column))
    if pa.types.is_string(column.type):
        column = pc.replace_substring(pc.utf8_trim_whitespace(column), ",", ".")
    with contextlib.suppress(pa.ArrowInvalid):
        if np.array_equal(column.cast(pa.float64()).to_numpy(zero_copy_only=False), expected):
            return
    raise InputError(
        f"{counter} counts the rows only at first: pass {counter.as_option('keep')} if it is a "
        f"feature, or else {counter.as_option('ignore')}"
    )
