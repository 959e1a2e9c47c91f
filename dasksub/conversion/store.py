"""Writes a data set as it is read, in chunks of whole samples."""

import math
from typing import Any

import numpy as np
import pandas as pd
import zarr

from dasksub.conversion.classes import LabelCoder
from dasksub.conversion.contents import BATCH_BYTES, Batch, Contents, feature_dims
from dasksub.data.axes import grid_dims
from dasksub.data.coordinates import FEATURE_NAME, storable
from dasksub.data.inputs import open_source
from dasksub.data.labels import UNLABELLED, values_for
from dasksub.data.outputs import Output
from dasksub.data.source import spans
from dasksub.engine.progress import Progress
from dasksub.errors import InputError
from dasksub.report import times

# Large enough to read at full speed, and small enough to make blocks of any size from.
CHUNK_BYTES = 4 << 20
_COLUMNS, _COLUMN_CHUNK = ("y", "id"), 1 << 17
_TILE_ROWS, _TILE_COLUMNS = 1024, 32


class _Appender:
    """An array that grows by whole chunks, so that each is written once."""

    def __init__(self, output: Output, name: str, chunk_rows: int, dims: tuple[str, ...]) -> None:
        self._output, self._name, self._chunk_rows, self._dims = output, name, chunk_rows, dims
        self._array: zarr.Array | None = None
        self._held: list[np.ndarray] = []
        self._written = 0

    def add(self, values: np.ndarray) -> None:
        # Only the chunk that straddles two batches is copied.
        room = -sum(map(len, self._held)) % self._chunk_rows
        if self._held:
            self._held.append(values[:room])
            if len(values) < room:
                return
            self._write(np.concatenate(self._held))
        whole = room + (len(values) - room) // self._chunk_rows * self._chunk_rows
        if whole > room:
            self._write(values[room:whole])
        self._held = [values[whole:].copy()] if whole < len(values) else []

    def close(self) -> zarr.Array:
        if self._held:
            self._write(np.concatenate(self._held))
        assert self._array is not None
        self._resize(self._array, self._written)
        return self._array

    def _write(self, values: np.ndarray) -> None:
        if self._array is None:
            self._array = self._output.create(
                self._name, values.shape, values.dtype, self._chunk_rows, self._dims
            )
        stop = self._written + len(values)
        if stop > self._array.shape[0]:
            self._resize(self._array, 2 * stop)
        self._array[self._written : stop] = values
        self._written = stop

    @staticmethod
    def _resize(array: zarr.Array, rows: int) -> None:
        if rows != array.shape[0]:
            array.resize((rows, *array.shape[1:]))


class _Ids:
    """Whole numbers are held back, because a later id may be a word and make them all text."""

    def __init__(self, output: Output) -> None:
        self._appender = _Appender(output, "id", _COLUMN_CHUNK, grid_dims(1))
        self._held: list[np.ndarray] = []
        self._is_text = False

    def add(self, values: np.ndarray) -> None:
        self._is_text |= values.dtype == object
        self._held.append(values)
        if self._is_text:
            self._flush()

    def close(self) -> zarr.Array:
        self._flush()
        return self._appender.close()

    def _flush(self) -> None:
        for values in self._held:
            as_text = self._is_text and values.dtype != object
            self._appender.add(values.astype(str).astype(object) if as_text else values)
        self._held.clear()


def write(
    contents: Contents, output: Output, unlabelled: Any, progress: Progress
) -> dict[str, str]:
    """Store everything, and return the facts about what was stored."""
    k = contents.sample_ndim
    sample_dims = grid_dims(k)
    labels = LabelCoder(contents.label_origin, unlabelled, contents.label_gaps)
    given = contents.labels
    if given is not None and not isinstance(given, pd.Series):
        labels.add(np.asarray(given))
    ids = _Ids(output)
    views: dict[str, _Appender] = {}
    present: set[str] = set()
    done = not_finite = 0
    for batch in contents.batches:
        samples = {key: batch[key] for key in batch if key not in _COLUMNS}
        if not (count := len(next(iter(samples.values())))):
            continue
        views = views or _start_views(output, samples, sample_dims)
        for key, values in samples.items():
            views[key].add(values)
            if values.dtype.kind == "f":
                not_finite += values.size - int(np.count_nonzero(np.isfinite(values)))
        if "y" in batch:
            labels.add(batch["y"])
        if "id" in batch:
            ids.add(batch["id"])
        present |= batch.keys()
        done += count
        if contents.n_samples:
            progress.advance(done, max(done, contents.n_samples))
    if not done:
        raise InputError("there are no samples in it")

    arrays = {key: view.close() for key, view in views.items()}
    sample_shape = next(iter(arrays.values())).shape[:k]
    facts = {"samples": times(sample_shape), **_describe(arrays, k), "labels": "none"}
    stored_ids = ids.close() if "id" in present else None
    if isinstance(given, pd.Series):
        index = (
            pd.RangeIndex(done)
            if stored_ids is None
            else pd.Index(np.asarray(stored_ids[:]).tolist())
        )
        labels.add(values_for(open_source(pd.Series(0, index)), given, "the labels"))
    if given is not None or "y" in present:
        if contents.labels_may_be_mistyped:
            labels.refuse_case_variants()
        facts["labels"] = _write_labels(output, labels, sample_shape, sample_dims)
    elif unlabelled is not None:
        raise InputError("unlabelled was given, but there are no labels")
    coordinates = [name for name, found in contents.coordinates.items() if found.dims != (name,)]
    for name, (dims, values, attrs) in contents.coordinates.items():
        values = storable(values[:])
        output.create(name, values.shape, values.dtype, _COLUMN_CHUNK, dims, attrs)[...] = values
    if stored_ids is not None:
        coordinates.append("id")
    if (names := contents.feature_names) and arrays["X"].shape[k:] == (len(names),):
        stored = output.create(FEATURE_NAME, (len(names),), str, len(names), ("feature",))
        stored[:] = np.array(names, object)
        coordinates.append(FEATURE_NAME)
    for array in arrays.values() if coordinates else ():
        array.attrs["coordinates"] = " ".join(coordinates)
    if not_finite:
        facts["missing"] = (
            f"{not_finite:,} value(s) are empty, NaN or infinite, which the methods refuse"
        )
    return facts


def prepared(batch: Batch, dtype: Any) -> Batch:
    return {key: batch[key] if key in _COLUMNS else _cast(batch[key], dtype) for key in batch}


def _cast(values: np.ndarray, dtype: Any) -> np.ndarray:
    """The values in row order. Transposing a tile at a time keeps the work in the cache."""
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


def _start_views(
    output: Output, samples: Batch, sample_dims: tuple[str, ...]
) -> dict[str, _Appender]:
    """Views share their chunks' rows, so that a block of samples reads whole chunks of each."""
    chunk_rows = max(1, CHUNK_BYTES // max(values[0].nbytes for values in samples.values()))
    dims = {key: feature_dims(key, samples[key].ndim - len(sample_dims)) for key in samples}
    return {key: _Appender(output, key, chunk_rows, sample_dims + dims[key]) for key in samples}


def _describe(arrays: dict[str, zarr.Array], k: int) -> dict[str, str]:
    shapes = [f"{times(array.shape[k:])} ({array.dtype})" for array in arrays.values()]
    return {"features": ("" if len(shapes) == 1 else f"{len(shapes)} views: ") + ", ".join(shapes)}


def _write_labels(
    output: Output, labels: LabelCoder, shape: tuple[int, ...], dims: tuple[str, ...]
) -> str:
    codes, table, description = labels.finish()
    if codes.shape != shape:
        hint = ": if the first is a header, delete it" if codes.size == math.prod(shape) + 1 else ""
        raise InputError(f"there are {times(shape)} samples, but {times(codes.shape)} labels{hint}")
    line = math.prod(shape[1:])
    chunk_rows = max(1, _COLUMN_CHUNK // line)
    attrs = {UNLABELLED: "" if table.dtype == object else -1} if labels.has_gaps else {}
    stored = output.create("y", shape, table.dtype, chunk_rows, dims, attrs)
    for start, stop in spans(shape[0], chunk_rows * (BATCH_BYTES // (32 * _COLUMN_CHUNK))):
        stored[start:stop] = table[codes[start:stop]]
    return description
