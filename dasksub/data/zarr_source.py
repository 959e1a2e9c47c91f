"""Zarr arrays as rows, with none of the silent zeros that a missing store or chunk would give."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore, StorePath

from dasksub.data import coordinates
from dasksub.data.axes import Axis, dims_of, first, sample_axes
from dasksub.data.chunked import ChunkedSource
from dasksub.data.compat import sync
from dasksub.data.context import Context
from dasksub.data.decoding import FILLS, decoded_dtype, packing_of
from dasksub.data.grids import as_grid
from dasksub.data.holes import Index
from dasksub.data.location import Location, anchored, redact
from dasksub.data.nodes import MARK, parent_of
from dasksub.data.retries import is_store_error, retrying
from dasksub.data.source import Source
from dasksub.errors import InputError

# Zarr decodes up to ten chunks at once. Chunks above this size are read one after another.
_LARGE_CHUNK = 8 << 20
# Attributes that would be untrue of a copy in another group.
_OF_THE_STORE = (MARK, "_ARRAY_DIMENSIONS", "coordinates")


@dataclass(frozen=True, kw_only=True)
class ZarrSource(ChunkedSource):
    path: StorePath = field(repr=False)
    zarr_format: Literal[2, 3]
    mark: Any  # tells one of our arrays from a later one at the same place

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return isinstance(self.path.store, MemoryStore)

    def _open(self) -> zarr.Array:
        try:
            # From its metadata, which fails where a pickled array would read as zeros.
            array = zarr.open_array(self.path, mode="r", zarr_format=self.zarr_format)
        except FileNotFoundError:
            raise InputError(
                f"{self.name} has been moved or removed, or a worker cannot see it: put it on "
                "storage that all workers share"
            ) from None
        if first(array.shape, self.axis) != self.shape or array.attrs.get(MARK) != self.mark:
            raise InputError(f"{self.name} has been replaced since it was opened")
        return array

    def _stored_rows(self, start: int, stop: int) -> np.ndarray:
        return retrying(partial(self._read_once, start, stop))

    def _read_once(self, start: int, stop: int) -> np.ndarray:
        array = self._open()
        try:
            rows = self._fetch(array, start, stop)
            self._check_blanks(array, rows, start)
        except Exception as error:  # each codec has its own exception for bytes it cannot decode
            if is_store_error(error) or isinstance(error, MemoryError | InputError):
                raise
            raise InputError(
                f"{self.name} is damaged or half copied in {self.row_word} {start} to {stop - 1}: "
                + redact(str(error))
            ) from error
        return rows

    def _fetch(self, array: zarr.Array, start: int, stop: int) -> np.ndarray:
        if self.chunk_bytes < _LARGE_CHUNK or self.chunks[1:] == self.shape[1:]:
            return self._part(array, (slice(start, stop),))
        rows = np.empty((stop - start, *self.shape[1:]), array.dtype)
        cuts = (
            [slice(at, at + size) for at in range(0, length, size)]
            for length, size in zip(self.shape[1:], self.chunks[1:], strict=True)
        )
        for features in itertools.product(*cuts):
            rows[:, *features] = self._part(array, (slice(start, stop), *features))
        return rows

    def _check_blanks(self, array: zarr.Array, rows: np.ndarray, start: int) -> None:
        fill = np.zeros((), array.dtype)[()] if array.fill_value is None else array.fill_value
        fills = np.array([0, 1]).astype(array.dtype)
        other_fill = fills[int(fills[0] == fill)]

        @cache
        def exists(key: str) -> bool:
            return sync((self.path / key).exists())

        def has_file(index: Index) -> bool:
            files = first(array.shards or array.chunks, self.axis)
            number = (at * n // m for at, n, m in zip(index, self.chunks, files, strict=True))
            return exists(array.metadata.encode_chunk_key(self._as_stored(tuple(number))))

        @cache
        def is_written(index: Index) -> bool:
            if index in seen:
                return seen[index]
            if not (found := has_file(index)) or not array.shards:
                return found
            corner = tuple(slice(span.start, span.start + 1) for span in grid.slices(index))
            return any(self._part(_with_fill(array, v), corner).flat[0] != v for v in fills)

        seen: dict[Index, bool] = {}
        grid = self._grid(array, fill, is_written)
        blanks = dict(grid.blank_chunks(rows, start))
        stored = [index for index in blanks if has_file(index)]
        seen |= dict.fromkeys(blanks, False)
        if stored:
            # Only a hole follows the fill value, at any depth within a shard.
            again = self._fetch(_with_fill(array, other_fill), start, start + len(rows))
            for index in stored:
                span, *features = blanks[index]
                part = again[span.start - start : span.stop - start, *features]
                seen[index] = bool(grid.is_fill(part).all())
                if not seen[index] and not (array.shards and (part == other_fill).all()):
                    raise OSError(f"{self.name} did not give a chunk that it has, from row {start}")
        self._judge(grid, [index for index in blanks if not seen[index]])


def _with_fill(array: zarr.Array, fill: Any) -> zarr.Array:
    metadata: Any = replace(array.metadata, fill_value=fill)
    return zarr.Array(zarr.AsyncArray(metadata, array.store_path))


def from_zarr(
    array: zarr.Array, axis: Axis, allow_missing_chunks: bool, options: dict[str, Any] | None
) -> Source:
    path, location = anchored(array.store_path), Location.of_store(array.store_path)
    dims = dims_of(array)
    axes = sample_axes(axis, array.ndim, dims)
    group = cache(partial(parent_of, array, options))
    attrs = _attributes(array, group)
    packing = packing_of(attrs, array.shape, array.dtype, axes)

    def along(wanted: list[int]) -> coordinates.Coordinates:
        if not dims or (parent := group()) is None:
            return {}
        return _beside(array, parent, tuple(dims[at] for at in wanted))

    features = [at for at in range(array.ndim) if at not in axes]
    may_be_named = dims and features and (MARK not in attrs or "coordinates" in attrs)
    found = along(features) if may_be_named else {}
    source = ZarrSource(
        shape=first(array.shape, axes[0]),
        dtype=decoded_dtype(array.dtype, array.ndim, packing),
        masked_dtype=array.dtype if any(name in attrs for name in FILLS) else None,
        name=str(location or "the Zarr array"),
        dims=dims and first(dims, axes[0]),
        feature_labels=coordinates.labels_along(found, [dims[at] for at in features])
        if dims
        else (),
        locations=(location,) if location else (),
        coordinates=partial(along, list(axes)),
        context=partial(_context, array, group),
        path=path,
        zarr_format=array.metadata.zarr_format,
        axis=axes[0],
        chunks=first(array.chunks, axes[0]),
        packing=packing,
        allow_missing_chunks=allow_missing_chunks,
        grid_axes=(0, *axes[1:]),
        written_whole=is_written_whole(array),
        mark=attrs.get(MARK),
    )
    return as_grid(source, axes)


def is_written_whole(array: zarr.Array) -> bool:
    """xarray copies our mark to stores of its own, so the layout must be ours too."""
    checked = any(isinstance(codec, Crc32cCodec) for codec in array.compressors)
    chunks = str(array.attrs.get(MARK)).partition(" ")[2]  # which format 1 may leave out
    return (
        MARK in array.attrs and checked and not array.shards and chunks in ("", str(array.chunks))
    )


def _attributes(array: zarr.Array, group: Callable[[], zarr.Group | None]) -> dict[str, Any]:
    """In format 2, xarray keeps `_FillValue` as the fill value, and writes null for none.

    Outside a group the array is not xarray's, and a zero is only Zarr's default.
    """
    attrs, fill = dict(array.attrs), array.fill_value
    if "_ARRAY_DIMENSIONS" in attrs and fill is not None and (fill or group() is not None):
        attrs.setdefault("_FillValue", fill)
    return attrs


def _context(array: zarr.Array, group: Callable[[], zarr.Group | None]) -> Context:
    if not (dims := dims_of(array)) or (parent := group()) is None:
        return Context.of(array.attrs, {}, lambda name: None)
    listed = _beside(array, parent, dims, scalars=True)
    return Context.of(array.attrs, listed, partial(_coordinate, array, parent))


def _beside(
    array: zarr.Array, group: zarr.Group, dims: tuple[str, ...], scalars: bool = False
) -> coordinates.Coordinates:
    """The arrays of the same group that xarray would open as the coordinates along `dims`."""

    def is_wanted(along: tuple[str, ...]) -> bool:
        return set(along) <= set(dims) if along else scalars

    listed = f"{array.attrs.get('coordinates', '')} {group.attrs.get('coordinates', '')}".split()
    names = dict.fromkeys([*dims, *listed])
    return {name: found for name in names if (found := _coordinate(array, group, name, is_wanted))}


def _coordinate(
    array: zarr.Array,
    group: zarr.Group,
    name: str,
    is_wanted: Callable[[tuple[str, ...]], bool] = lambda along: True,
) -> coordinates.Coordinate | None:
    """The member of that name, if it is as long as the array along the axes that they share."""
    # CF lets a name be a path into another group, which Zarr refuses.
    if {".", ".."} & {*name.split("/")} or not isinstance(values := group.get(name), zarr.Array):
        return None
    along, lengths = (
        dims_of(values) or (),
        dict(zip(dims_of(array) or (), array.shape, strict=False)),
    )
    if len(along) != values.ndim or not is_wanted(along):
        return None
    if any(lengths.get(dim, n) != n for dim, n in zip(along, values.shape, strict=True)):
        return None
    attrs = dict(values.attrs)
    if values.dtype.kind in "iu" and values.fill_value:  # but a zero is a position
        attrs = _attributes(values, lambda: group)
    if values.dtype.kind == "f" and "_FillValue" in attrs:  # which may be stored as text
        fill = {"_FillValue": attrs.pop("_FillValue")}
        attrs |= packing_of(fill, values.shape, values.dtype, ())
    # A whole chunk of an index is never its fill value.
    is_index = along == (name,) and values.nchunks > 1 and values.chunks[0] > 1
    is_checked = along and (is_index or is_written_whole(values))
    kept = coordinates.plain({key: attrs[key] for key in attrs if key not in _OF_THE_STORE})
    return coordinates.Coordinate(along, CheckedCoordinate(values) if is_checked else values, kept)


class CheckedCoordinate:
    """A coordinate whose runs of rows are read with the checks of any input."""

    def __init__(self, array: zarr.Array) -> None:
        self.shape, self.dtype = array.shape, array.dtype
        self._source = replace(from_zarr(array, 0, False, None), packing={})  # type: ignore[call-arg]

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        assert isinstance(self._source, ZarrSource)
        return self._source.read(start, stop).reshape(-1, *self.shape[1:])
