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
from zarr.storage import MemoryStore, StorePath

from dasksub.data.location import redact
from dasksub.data.source import ReadableSource
from dasksub.errors import InputError

# The attribute on every group and array that dasksub writes.
MARK = "dasksub"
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

    def open(self) -> zarr.Array:
        try:
            array = reopen(self.path, self.zarr_format)
        except FileNotFoundError:
            raise InputError(
                f"a worker cannot see {self.name}: put it on storage that all workers share"
            ) from None
        if self._samples_first(array.shape) != self.shape or array.attrs.get(MARK) != self.mark:
            raise InputError(f"{self.name} has been replaced since it was opened")
        return array

    def read(self, start: int, stop: int) -> np.ndarray:
        array = self.open()
        try:
            stored = self._fetch(array, start, stop)
        except (OSError, MemoryError):
            raise
        except Exception as error:  # each codec has its own exception for bytes it cannot decode
            raise InputError(
                f"{self.name} is damaged or half copied in rows {start} to {stop - 1}: "
                + redact(str(error))
            ) from error
        if not self.allow_missing_chunks:
            self._refuse_missing_chunks(array, stored, start)
        rows = np.ascontiguousarray(stored).reshape(stop - start, self.n_features)
        return unpack(rows, self.packing)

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

    def _refuse_missing_chunks(self, array: zarr.Array, stored: np.ndarray, start: int) -> None:
        """A missing file reads as the fill value, so only files that begin with it are looked for.

        Zarr leaves all-fill chunks unwritten, so other people's stores may lack some of a
        sample's chunks. Ours are written in full.
        """
        files = self._samples_first(array.shards or array.chunks)
        corners = _corners(self.shape[1:], files[1:])
        fill = array.fill_value if array.fill_value is not None else array.dtype.type()
        lacking = any if self.mark else all

        def absent(corner: tuple[int, ...]) -> bool:
            index = self._as_stored(tuple(at // n for at, n in zip(corner, files, strict=True)))
            return not sync((self.path / array.metadata.encode_chunk_key(index)).exists())

        for first in range(start - start % files[0], start + len(stored), files[0]):
            probes = [stored[max(first - start, 0), *corner] for corner in corners]
            blank = [value == fill or value != value for value in probes]
            suspects = itertools.compress(corners, blank)
            if lacking(blank) and lacking(absent((first, *corner)) for corner in suspects):
                raise InputError(
                    f"{self.name} has no data for rows {first} to "
                    f"{min(first + files[0], self.n_rows) - 1}, as if half copied. If they really "
                    f"are all {fill}, pass allow_missing_chunks=True (--allow-missing-chunks)"
                )

    def _samples_first(self, stored: tuple[Any, ...]) -> tuple[Any, ...]:
        return (stored[self.axis], *stored[: self.axis], *stored[self.axis + 1 :])

    def _as_stored(self, ours: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*ours[1 : self.axis + 1], ours[0], *ours[self.axis + 1 :])


def _corners(shape: tuple[int, ...], chunks: tuple[int, ...]) -> list[tuple[int, ...]]:
    return list(itertools.product(*(range(0, n, c) for n, c in zip(shape, chunks, strict=True))))
