"""Zarr arrays as rows, with none of the silent zeros that a missing store or chunk would give."""

import base64
import itertools
import math
import struct
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zarr
from zarr.core.sync import sync
from zarr.storage import MemoryStore, StorePath, WrapperStore

from dasksub.data.location import redact
from dasksub.data.nodes import MARK
from dasksub.data.retries import is_store_error, patiently
from dasksub.data.source import ReadableSource
from dasksub.errors import InputError

# Zarr decodes up to ten chunks at once. Chunks above this size are read one after another.
_LARGE_CHUNK = 8 << 20


def reopen(path: StorePath, zarr_format: Any = 3) -> zarr.Array:
    """Open an array from its metadata, which fails where a pickled array would read as zeros."""
    return zarr.Array(sync(zarr.AsyncArray.open(path, zarr_format=zarr_format)))


def packing_of(array: zarr.Array) -> dict[str, Any]:
    """The CF attributes that say how stored numbers become values, or nothing if they are."""
    names = ("scale_factor", "add_offset", "missing_value", "_FillValue", "_Unsigned")
    packing: dict[str, Any] = {name: array.attrs[name] for name in names if name in array.attrs}
    if isinstance(packing.get("_FillValue"), str):  # how xarray stores a float in format 3
        packing["_FillValue"] = struct.unpack("<d", base64.b64decode(packing["_FillValue"]))[0]
    # In format 2 xarray keeps it as the fill value. Zero is just Zarr's default, and real data.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.fill_value:
        packing.setdefault("_FillValue", array.fill_value)
    return {name: value for name, value in packing.items() if value == value}  # drops NaN


def unpack(stored: np.ndarray, packing: dict[str, Any]) -> np.ndarray:
    if not packing:
        return stored
    import xarray

    packed = xarray.Dataset({"values": (("row", "feature"), stored, packing)})
    return xarray.decode_cf(packed)["values"].to_numpy()


class _Misses(WrapperStore[Any]):
    """Notes the files that a store did not have, which Zarr reads as the fill value."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self.keys: set[str] = set()

    async def get(self, key: str, *args: Any, **kwargs: Any) -> Any:
        return self._noted(key, await self._store.get(key, *args, **kwargs))

    def get_sync(self, key: str, **kwargs: Any) -> Any:
        return self._noted(key, self._store.get_sync(key, **kwargs))

    def _noted(self, key: str, content: Any) -> Any:
        if content is None:
            self.keys.add(key)
        return content


@dataclass(frozen=True, kw_only=True)
class ZarrSource(ReadableSource):
    path: StorePath = field(repr=False)
    zarr_format: int
    axis: int  # where the samples lie in the stored array
    chunks: tuple[int, ...]  # the units of decoding, samples first
    packing: dict[str, Any]
    allow_missing_chunks: bool
    mark: Any  # tells one of our arrays from a later one at the same place

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return isinstance(self.path.store, MemoryStore)

    @property
    def grain(self) -> int:
        return self.chunks[0]

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def read_overhead(self) -> int:
        return 2 * self._chunk_bytes

    def _open(self, store: Any) -> zarr.Array:
        try:
            array = reopen(StorePath(store, self.path.path), self.zarr_format)
        except FileNotFoundError:
            raise InputError(
                f"a worker cannot see {self.name}: put it on storage that all workers share"
            ) from None
        if self._samples_first(array.shape) != self.shape or array.attrs.get(MARK) != self.mark:
            raise InputError(f"{self.name} has been replaced since it was opened")
        return array

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = np.ascontiguousarray(patiently(lambda: self._read_once(start, stop)))
        return unpack(rows.reshape(stop - start, self.n_features), self.packing)

    def _read_once(self, start: int, stop: int) -> np.ndarray:
        misses = _Misses(self.path.store)
        array = self._open(misses)
        misses.keys.clear()
        try:
            stored = self._fetch(array, start, stop)
        except Exception as error:  # each codec has its own exception for bytes it cannot decode
            if is_store_error(error) or isinstance(error, MemoryError):
                raise
            raise InputError(
                f"{self.name} is damaged or half copied in rows {start} to {stop - 1}: "
                + redact(str(error))
            ) from error
        if any(sync(misses.exists(key)) for key in misses.keys):
            raise OSError(f"{self.name} did not give a chunk that it has, in rows {start} onward")
        if misses.keys and not self.allow_missing_chunks:
            self._refuse_missing_chunks(array, misses.keys, start, stop)
        return stored

    def _fetch(self, array: zarr.Array, start: int, stop: int) -> np.ndarray:
        def part(*slices: slice) -> np.ndarray:
            whole = [slice(None)] * (array.ndim - len(slices))
            return np.moveaxis(np.asarray(array[self._as_stored((*slices, *whole))]), self.axis, 0)

        corners = _corners(self.shape[1:], self.chunks[1:])
        if self._chunk_bytes < _LARGE_CHUNK or len(corners) == 1:
            return part(slice(start, stop))
        stored = np.empty((stop - start, *self.shape[1:]), array.dtype)
        for corner in corners:
            features = [slice(at, at + n) for at, n in zip(corner, self.chunks[1:], strict=True)]
            stored[:, *features] = part(slice(start, stop), *features)
        return stored

    def _refuse_missing_chunks(
        self, array: zarr.Array, missing: set[str], start: int, stop: int
    ) -> None:
        """Zarr leaves all-fill chunks unwritten, so other people's stores may lack some of a
        sample's chunks. Ours are written in full.
        """
        files = self._samples_first(array.shards or array.chunks)
        corners = _corners(self.shape[1:], files[1:])
        fill = array.fill_value if array.fill_value is not None else array.dtype.type()
        lacking = any if self.mark else all

        def absent(corner: tuple[int, ...]) -> bool:
            index = self._as_stored(tuple(at // n for at, n in zip(corner, files, strict=True)))
            return (self.path / array.metadata.encode_chunk_key(index)).path in missing

        for first in range(start - start % files[0], stop, files[0]):
            if lacking(absent((first, *corner)) for corner in corners):
                advice = (
                    f"If they really are all {fill}, pass allow_missing_chunks=True "
                    "(--allow-missing-chunks)"
                )
                raise InputError(
                    f"{self.name} has no data for rows {first} to "
                    f"{min(first + files[0], self.n_rows) - 1}, as if half copied. "
                    + ("dasksub wrote them all, so it is damaged" if self.mark else advice)
                )

    def _samples_first(self, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        return (stored[self.axis], *stored[: self.axis], *stored[self.axis + 1 :])

    def _as_stored(self, ours: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*ours[1 : self.axis + 1], ours[0], *ours[self.axis + 1 :])


def _corners(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(0, n, c) for n, c in zip(shape, chunks, strict=True))))
