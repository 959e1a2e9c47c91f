"""Zarr groups that are either whole or absent.

A group is built beside its destination, marked complete, and only then moved into place, so a
failed job neither looks finished nor costs the result that it was to replace. A job that states
its identity builds under a name derived from it, where the same job, and no other, finds the
chunks again. Those are the same whoever writes them, so two such jobs may even run at once.
"""

import itertools
import json
import math
import re
import time
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.errors import ContainsArrayError
from zarr.storage import StorePath

import dasksub
from dasksub.data import staging
from dasksub.data.coordinates import Coordinates, storable
from dasksub.data.identity import digest
from dasksub.data.inputs import open_node, open_source
from dasksub.data.location import Location, PathLike
from dasksub.data.retries import patiently
from dasksub.data.source import ReadableSource, Source, spans
from dasksub.data.zarr_source import MARK, reopen
from dasksub.errors import InputError

FORMAT_VERSION = 1
# Without this an all-zero chunk is left out, and cannot be told from a lost one.
_WRITE_EVERY_CHUNK: Any = {"write_empty_chunks": True}
_COORDINATE_ROWS = 1 << 18
# How long a job that has lost its folder waits for an identical one to put it in place.
_TWIN_SECONDS = 2.0
# Blocks end anywhere in a grid's lines, so its results are written here first, as rows.
_UNFOLDED = "unfolded"


class Column(NamedTuple):
    """One per-sample result: its dtype, and the names and lengths of its further axes."""

    dtype: DTypeLike
    axes: Mapping[str, int] = {}

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.axes.values())


class Frame(NamedTuple):
    """The samples' axes and coordinates, renamed where a result has taken the name."""

    dims: tuple[str, ...]
    coordinates: Coordinates

    @classmethod
    def of(cls, source: Source, columns: Mapping[str, Column]) -> "Frame":
        taken = {*columns, *(axis for column in columns.values() for axis in column.axes)}

        def free(name: str) -> str:
            # A name is also a path, and one word in a list of coordinates.
            return f"input_{name}" if name in taken else re.sub(r"[/\\\s]|^\.+", "_", name)

        found = {
            free(name): found._replace(dims=tuple(map(free, found.dims)))
            for name, found in source.coordinates().items()
        }
        return cls(tuple(map(free, source.sample_axes)), found)


@dataclass(frozen=True)
class Writer:
    """Writes blocks of results from any process. Each block is exactly one chunk of each array."""

    path: StorePath
    name: str
    chunk_rows: int

    def __call__(self, start: int, results: Mapping[str, np.ndarray]) -> None:
        for name, values in results.items():
            patiently(partial(self._write, name, start, values))

    def _write(self, name: str, start: int, values: np.ndarray) -> None:
        array = self._open(name).with_config(_WRITE_EVERY_CHUNK)
        # Zarr stores text in the order of its memory, and reads it back as if that were C's.
        array[start : start + len(values)] = np.ascontiguousarray(values)

    def read_back(self, start: int, names: Iterable[str]) -> dict[str, np.ndarray] | None:
        """The block that an earlier run wrote, or None if any of it is missing or damaged."""
        results = {}
        for name in names:
            source = open_source(self._open(name), sample_axis=0)
            assert isinstance(source, ReadableSource)
            try:
                rows = source.read(start, min(start + self.chunk_rows, source.n_rows))
            except InputError:
                return None
            results[name] = rows.reshape(len(rows), *source.shape[1:])
        return results

    def _open(self, name: str) -> zarr.Array:
        try:
            array = reopen(self.path / name)
        except FileNotFoundError:
            raise InputError(
                f"a worker cannot see {self.name}: write to storage that all workers share, and "
                "where no other job does"
            ) from None
        if array.chunks[0] != self.chunk_rows:
            raise InputError(f"another job is writing {self.name}")
        return array


class Output:
    """A group under construction. Leaving the `with` block publishes it.

    Per-sample arrays take their axes and coordinates from the first of the `inputs`. On an error
    the group is removed, unless it has an `identity`: anything that `digest` takes, which with the
    values of the inputs decides every value that is written.
    """

    def __init__(
        self,
        out: PathLike,
        kind: str,
        *,
        overwrite: bool = False,
        inputs: Iterable[Source] = (),
        storage_options: dict[str, Any] | None = None,
        identity: Any = None,
    ) -> None:
        self.location = Location.of(out, storage_options)
        self.kind, self.overwrite = kind, overwrite
        self.attrs: dict[str, Any] = {}
        self._inputs = tuple(inputs)
        self._arrays: list[str] = []
        self._grid = dict(self._inputs[0].grid) if self._inputs else {}
        self._unfolded: dict[str, tuple[str, ...]] = {}  # with the axes that each will have
        for used in (location for source in self._inputs for location in source.locations):
            if self.location.holds(used) or used.holds(self.location):
                raise InputError(
                    f"{self.location} is, holds or lies inside the input {used}: write elsewhere"
                )
        replacing = staging.check_destination(self.location, kind, overwrite)
        self._replaced = staging.finished_mark(self.location) if replacing else {}
        self._fingerprints = [] if identity is None else [s.fingerprint() for s in self._inputs]
        self.resumable = identity is not None and None not in self._fingerprints
        self.resumed = False
        self._job = staging.new_job_name()
        if self.resumable:
            frame = [(*source.sample_axes, sorted(source.coordinates())) for source in self._inputs]
            self._job = digest(dasksub.__version__, kind, identity, self._fingerprints, frame)
        self.staging = self.location.suffixed(f".partial-{self._job}")

    def __enter__(self) -> Self:
        staging.sweep_abandoned(self.location)
        # Names this folder's lifetime: one that was removed and made again has lost chunks.
        self._folder = mine = uuid.uuid4().hex
        metadata = {"zarr_format": 3, "node_type": "group", "attributes": self._mark(False)}
        content = default_buffer_prototype().buffer.from_bytes(json.dumps(metadata).encode())
        try:
            # Of two jobs that both find no group, `zarr.create_group` would let both make one.
            sync((self.staging.store(read_only=False) / "zarr.json").set_if_not_exists(content))
            self._group = self._reopen()
        except OSError as error:
            raise InputError(f"cannot write {self.location}: {error.strerror or error}") from None
        self._folder = _folder_of(self._group)
        self.resumed = self._folder != mine
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> bool:
        try:
            if error is not None:
                raise error
            self._publish()
        except BaseException as failure:
            if not (isinstance(failure, Exception) and self._twin_finishes()):
                if not self.resumable or not (self.resumed or self._arrays):
                    with suppress(OSError):
                        staging.remove(self.staging)
                if failure is error:
                    return False
                raise
        staging.sweep(self.location)
        return True

    def create(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunk_rows: int,
        dims: tuple[str, ...] | None = None,
        attrs: Mapping[str, Any] = {},
    ) -> zarr.Array:
        """Add an array whose chunks are whole rows, each with a checksum."""
        self._arrays.append(name)
        chunks = tuple(max(1, length) for length in (min(chunk_rows, shape[0]), *shape[1:]))
        try:
            return self._group.create_array(
                name,
                shape=shape,
                dtype=str if np.dtype(dtype).kind in "OUT" else np.dtype(dtype),
                chunks=chunks,
                compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
                dimension_names=dims,
                attributes={**attrs, MARK: self._job},
                config=_WRITE_EVERY_CHUNK,
            )
        except ContainsArrayError:
            if not self.resumable:
                raise
            return reopen(self._group.store_path / name).with_config(_WRITE_EVERY_CHUNK)

    def chunk_rows(self, name: str) -> int | None:
        """The rows in each chunk of an array that an earlier run began, whose blocks must match."""
        begun = self._group.get(self._flat(name)) if self.resumed else None
        return begun.chunks[0] if isinstance(begun, zarr.Array) else None

    def start_afresh(self) -> None:
        """Give up what an earlier run wrote."""
        staging.remove(self.staging)
        self.__enter__()

    def writer(self, columns: Mapping[str, Column], n_rows: int, block_rows: int) -> Writer:
        """Add an array for each column, chunked so that no two blocks share a chunk."""
        dims, found = Frame.of(self._inputs[0], columns) if self._inputs else Frame(("sample",), {})
        listed = " ".join(name for name in found if name not in dims)
        attrs = {"coordinates": listed} if listed else {}
        for name, (dtype, axes) in columns.items():
            shape, names = (n_rows, *axes.values()), (*dims, *axes)
            if self._grid:
                self._unfolded[name] = names
            flat_names = None if self._grid else names
            self.create(self._flat(name), shape, dtype, block_rows, flat_names, attrs)
        for name, (along, values, notes) in found.items():
            if name not in self._arrays:
                dtype = storable(values[:1]).dtype
                rows = max(1, _COORDINATE_ROWS // math.prod(values.shape[1:]))
                copy = self.create(name, values.shape, dtype, rows, along, notes)
                for start, stop in spans(values.shape[0], rows):
                    copy[start:stop] = storable(values[start:stop])
        path = self._group.store_path / _UNFOLDED if self._grid else self._group.store_path
        return Writer(path, str(self.location), max(1, min(block_rows, n_rows)))

    def published(self, name: str) -> Source:
        """One of the arrays as rows, once the group is in place."""
        axes = tuple(range(len(self._grid) or 1))
        return open_source(self.location.suffixed(f"/{name}"), sample_axis=axes)

    def _flat(self, name: str) -> str:
        return f"{_UNFOLDED}/{name}" if self._grid else name

    def _fold(self) -> None:
        """Give each result the shape of the grid, a few whole lines at a time."""
        n_lines, *line = self._grid.values()
        width = math.prod(line)
        for name, dims in self._unfolded.items():
            flat = reopen(self._group.store_path / self._flat(name))
            rows, shape = open_source(flat, sample_axis=0), (*line, *flat.shape[1:])
            assert isinstance(rows, ReadableSource)
            step = max(1, rows.grain // width)
            folded = self.create(name, (n_lines, *shape), flat.dtype, step, dims, dict(flat.attrs))
            for start, stop in spans(n_lines, step):
                folded[start:stop] = rows.read(start * width, stop * width).reshape(-1, *shape)
        del self._group[_UNFOLDED]
        self._arrays = [name for name in self._arrays if not name.startswith(f"{_UNFOLDED}/")]

    def _mark(self, complete: bool) -> dict[str, Any]:
        mark = {"kind": self.kind, "format_version": FORMAT_VERSION, "complete": complete}
        mark |= {"written_by": dasksub.__version__, "job": self._job, "folder": self._folder}
        return {MARK: {**mark, "arrays": self._arrays}}

    def _reopen(self) -> zarr.Group:
        store = self.staging.store(read_only=False)
        return zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)

    def _twin_finished(self) -> bool:
        """Whether the same job, run at the same time, has put this very result in place."""
        mark = staging.finished_mark(self.location) if self.resumable else {}
        return mark.get("job") == self._job and mark != self._replaced

    def _twin_finishes(self) -> bool:
        deadline = time.monotonic() + _TWIN_SECONDS
        with suppress(OSError):
            while not self._twin_finished():
                if not self.resumable or self.staging.exists() or time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
            return True
        return False

    def _publish(self) -> None:
        if self._twin_finished():
            return
        replacing = staging.check_destination(self.location, self.kind, self.overwrite)
        for source, before in zip(self._inputs, self._fingerprints, strict=False):
            if source.locations and source.fingerprint() != before:
                self.resumable = False
                raise InputError(f"{source.name} changed while the job read it: run the job again")
        try:
            intact = _folder_of(self._reopen()) == self._folder
        except FileNotFoundError:
            intact = False
        if not intact:
            raise InputError(f"another job has written {self.location} in the meantime")
        if self._unfolded:
            self._fold()
        self._group.update_attributes({**self.attrs, **self._mark(True)})
        with warnings.catch_warnings():
            # xarray looks for this summary, which is not yet in Zarr's specification.
            warnings.filterwarnings("ignore", "Consolidated metadata")
            zarr.consolidate_metadata(self._group.store)
        staging.move_in(self.staging, self.location, replacing)


def _folder_of(group: zarr.Group) -> Any:
    mark = group.attrs.get(MARK)
    return mark.get("folder") if isinstance(mark, dict) else None


def check_destinations(
    paths: Mapping[str, PathLike | None], overwrite: bool, inputs: Sequence[Source]
) -> None:
    """Raise now what writing each kind of group to its path would raise later."""
    outputs = [
        Output(path, kind, overwrite=overwrite, inputs=inputs)
        for kind, path in paths.items()
        if path is not None
    ]
    for one, other in itertools.permutations(outputs, 2):
        if one.location.holds(other.location):
            raise InputError(f"the {one.kind} and the {other.kind} need separate paths")


def open_result(location: Location, kind: str) -> zarr.Group:
    """A finished group of that kind, in a format that this release reads."""
    group = open_node(location)
    mark = group.attrs.get(MARK)
    if not isinstance(group, zarr.Group) or not isinstance(mark, dict) or mark.get("kind") != kind:
        raise InputError(f"{location} is not a dasksub {kind}")
    version = mark.get("format_version")
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise InputError(
            f"{location} has format {version}, from dasksub {mark.get('written_by')}, and this "
            f"release reads up to format {FORMAT_VERSION}: upgrade dasksub"
        )
    return group
