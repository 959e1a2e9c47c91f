"""Writes a data set as it is read, in chunks of whole samples."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import zarr

from dasksub.conversion.annotations import annotate
from dasksub.conversion.appenders import Appender, SparseAppender
from dasksub.conversion.classes import LabelCoder
from dasksub.conversion.contents import TEXT, Batch, Contents, feature_dims
from dasksub.conversion.options import Options
from dasksub.conversion.suspects import examine
from dasksub.data.axes import grid_dims
from dasksub.data.context import Context
from dasksub.data.coordinates import FEATURE_NAME, ID, Coordinate
from dasksub.data.inputs import open_source
from dasksub.data.labels import UNLABELLED, values_for
from dasksub.data.matrices import is_sparse, with_values
from dasksub.data.outputs import Output
from dasksub.data.source import spans
from dasksub.engine.progress import Meter, Progress
from dasksub.errors import InputError
from dasksub.report import times

# Large enough to read at full speed, and small enough to make blocks of any size from.
CHUNK_BYTES = 4 << 20
# A sparse matrix's three arrays take at most about this much for each entry.
_ENTRY_BYTES = 16
_COLUMNS, _COLUMN_CHUNK, _COLUMN_BATCH = ("y", ID), 1 << 17, 1 << 20
_TILE_ROWS, _TILE_COLUMNS = 1024, 32


def write(
    contents: Contents, output: Output, options: Options, unlabelled: Any, progress: Progress
) -> dict[str, str]:
    """Store everything, and return the facts about what was stored."""
    k, given = contents.sample_ndim, contents.labels
    labels = LabelCoder(contents.label_origin, unlabelled, contents.label_gaps)
    if given is not None and not isinstance(given, pd.Series):
        labels.add(np.asarray(given))
    views: dict[str, Any] = {}
    ids: list[np.ndarray] = []
    meter, not_finite = Meter(0, "samples"), 0
    for batch in contents.batches:
        samples = {key: batch[key] for key in batch if key not in _COLUMNS}
        views = views or _start_views(output, samples, contents)
        for key, values in samples.items():
            views[key].add(values)
            if values.dtype.kind == "f":
                numbers = values.data if is_sparse(values) else values
                not_finite += numbers.size - int(np.count_nonzero(np.isfinite(numbers)))
        if "y" in batch:
            labels.add(batch["y"])
        if ID in batch:
            ids.append(batch[ID])
        meter.done += values.shape[0]
        if contents.n_samples:  # which may be an estimate, and too low
            meter.total = max(contents.n_samples, meter.done + 1)
            progress.advance(meter)
    if not meter.done:
        raise InputError("there are no samples in it")

    arrays = [view.close() for view in views.values()]
    X, coded, coordinates = arrays[0], None, dict(contents.coordinates)
    features = ", ".join(f"{times(array.shape[k:])} ({_stored_as(array)})" for array in arrays)
    facts = {"samples": times(X.shape[:k]), "features": features, "labels": "none"}
    if len(arrays) > 1:
        facts["features"] = f"{len(arrays)} views: {features}"
    if ids:
        if any(part.dtype == TEXT for part in ids):  # one word makes them all text
            ids = [part.astype(TEXT, copy=False) for part in ids]
        coordinates[ID] = Coordinate(grid_dims(1), np.concatenate(ids))
    if isinstance(given, pd.Series):
        index = coordinates[ID].values.tolist() if ID in coordinates else range(meter.done)
        labels.add(values_for(open_source(pd.Series(0, index)), given, "the labels"))
    if given is not None or "y" in batch:
        if contents.labels_may_be_mistyped:
            labels.refuse_case_variants()
        coded, facts["labels"] = _finish_labels(labels, X.shape[:k])
    elif unlabelled is not None:
        raise InputError("unlabelled was given, but there are no labels")
    if contents.unsettled and len(X.shape) == k + 1:
        codes = coded[0] if coded else None
        facts |= examine(X, contents.unsettled, codes, seek_labels=options.labels is None)
    if contents.is_annotated:
        index = coordinates[ID].values if ID in coordinates else None
        annotate(output, X, index, contents.feature_names, coded)
    else:
        if coded:
            _write_labels(output, *coded, contents.array_attrs)
        if (names := contents.feature_names) and len(X.shape) == k + 1:
            coordinates[FEATURE_NAME] = Coordinate(("feature",), np.array(names, TEXT))
        output.add_coordinates(context := Context(coordinates, contents.array_attrs))
        for array in arrays:
            if isinstance(array, zarr.Array) and context.array_attrs:
                array.update_attributes(context.array_attrs)
    if not_finite:
        facts["missing"] = (
            f"{not_finite:,} value(s) are empty, NaN or infinite. A fit refuses infinity, and "
            "needs missing= (--missing) for samples that lack only some values"
        )
    return facts


def prepared(batch: Batch, dtype: Any) -> Batch:
    return {key: batch[key] if key in _COLUMNS else _cast(batch[key], dtype) for key in batch}


def _stored_as(array: Any) -> str:
    is_dense = isinstance(array, zarr.Array)
    return str(array.dtype) if is_dense else f"{array.dtype}, sparse: {array.n_entries:,} entries"


def _cast(values: Any, dtype: Any) -> Any:
    """The values in row order. Transposing a tile at a time keeps the work in the cache."""
    if is_sparse(values):
        return with_values(values, _cast(values.data[:, None], dtype).ravel())
    own = np.float64 if values.itemsize > 8 else values.dtype.newbyteorder("=")
    dtype = np.dtype(dtype or own)
    if values.dtype == dtype and values.flags.c_contiguous:
        return values
    cast = np.empty(values.shape, dtype)
    try:
        with np.errstate(over="raise"):
            for start, stop in spans(len(values), _TILE_ROWS):
                for left in range(0, values.shape[-1], _TILE_COLUMNS):
                    tile = np.s_[start:stop, ..., left : left + _TILE_COLUMNS]
                    cast[tile] = values[tile]
    except FloatingPointError:
        raise InputError(f"some values are too large for {dtype}") from None
    return cast


def _start_views(output: Output, samples: Batch, contents: Contents) -> dict[str, Any]:
    """Dense views share their chunks' rows, so that a block reads whole chunks of each."""
    dense = {key: values for key, values in samples.items() if not is_sparse(values)}
    rows = max(1, CHUNK_BYTES // max((values[0].nbytes for values in dense.values()), default=1))
    k = contents.sample_ndim
    dims = {key: grid_dims(k) + feature_dims(key, dense[key].ndim - k) for key in dense}
    return {
        key: Appender(output, key, rows, None if contents.is_annotated else dims[key])
        if key in dense
        else SparseAppender(output, key, CHUNK_BYTES // _ENTRY_BYTES)
        for key in samples
    }


def _finish_labels(
    labels: LabelCoder, shape: tuple[int, ...]
) -> tuple[tuple[np.ndarray, np.ndarray], str]:
    """Each sample's code, or -1 if it has no label, with each code's label; and a description."""
    codes, table, description = labels.finish()
    if codes.shape != shape:
        hint = ": if the first is a header, delete it" if codes.size == math.prod(shape) + 1 else ""
        raise InputError(f"there are {times(shape)} samples, but {times(codes.shape)} labels{hint}")
    if labels.has_gaps:
        codes[(table == _blank(table))[codes]] = -1
    return (codes, table), description


def _write_labels(
    output: Output, codes: np.ndarray, table: np.ndarray, attrs: Mapping[str, Any]
) -> None:
    shape, table = codes.shape, np.append(table, np.array(_blank(table), table.dtype))
    chunk_rows = max(1, _COLUMN_CHUNK // math.prod(shape[1:]))
    attrs = {**attrs, UNLABELLED: _blank(table)} if codes.min() < 0 else attrs
    stored = output.create("y", shape, table.dtype, chunk_rows, grid_dims(len(shape)), attrs)
    for start, stop in spans(shape[0], chunk_rows * (_COLUMN_BATCH // _COLUMN_CHUNK)):
        stored[start:stop] = table[codes[start:stop]]


def _blank(table: np.ndarray) -> str | int:
    return "" if table.dtype == object else -1
