"""Zarr groups that are either whole or absent.

A group is built beside its destination, marked complete, and only then moved into place, so a
failed job neither looks finished nor costs the result that it was to replace.
"""

import itertools
import math
import os
import uuid
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import StorePath

import dasksub
from dasksub.data.inputs import open_node, open_source
from dasksub.data.location import Location, PathLike
from dasksub.data.source import Source
from dasksub.data.zarr_source import MARK, reopen
from dasksub.errors import InputError

FORMAT_VERSION = 1
# Without this an all-zero chunk is left out, and cannot be told from a lost one.
_WRITE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


class Column(NamedTuple):
    """One per-sample result: its dtype, and the names and lengths of its further axes."""

    dtype: DTypeLike
    axes: Mapping[str, int] = {}

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.axes.values())


@dataclass(frozen=True)
class Writer:
    """Writes blocks of results from any process. Each block is exactly one chunk of each array."""

    path: StorePath
    name: str

    def __call__(self, start: int, results: Mapping[str, np.ndarray]) -> None:
        for name, values in results.items():
            try:
                array = reopen(self.path / name)
            except FileNotFoundError:
                raise InputError(
                    f"a worker cannot see {self.name}: write to storage that all workers share"
                ) from None
            array.with_config(_WRITE_EVERY_CHUNK)[start : start + len(values)] = values


class Output:
    """A group under construction. Leaving the `with` block publishes it, or on error removes it."""

    def __init__(
        self,
        out: PathLike,
        kind: str,
        *,
        overwrite: bool = False,
        inputs: Iterable[Source] = (),
        storage_options: dict[str, Any] | None = None,
    ) -> None:
        self.location = Location.of(out, storage_options)
        self.kind, self.overwrite = kind, overwrite
        self.attrs: dict[str, Any] = {}
        self._run = uuid.uuid4().hex[:12]
        self._arrays: list[str] = []
        self.staging = self.location.suffixed(f".partial-{self._run}")
        for used in (location for source in inputs for location in source.locations):
            if self.location.holds(used) or used.holds(self.location):
                raise InputError(
                    f"{self.location} is, holds or lies inside the input {used}: write elsewhere"
                )
        self._check_destination()

    def __enter__(self) -> Self:
        try:
            self._group = zarr.create_group(
                self.staging.store(read_only=False), zarr_format=3, attributes=self._mark(False)
            )
        except OSError as error:
            raise InputError(f"cannot write {self.location}: {error.strerror or error}") from None
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is None:
                self._group.update_attributes({**self.attrs, **self._mark(True)})
                with warnings.catch_warnings():
                    # xarray looks for this summary, which is not yet in Zarr's specification.
                    warnings.filterwarnings("ignore", "Consolidated metadata")
                    zarr.consolidate_metadata(self._group.store)
                self._publish()
        finally:
            with suppress(OSError):
                _remove(self.staging)

    def create(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunk_rows: int,
        dims: tuple[str, ...] | None = None,
    ) -> zarr.Array:
        """Add an array whose chunks are whole rows, each with a checksum."""
        self._arrays.append(name)
        chunks = tuple(max(1, length) for length in (min(chunk_rows, shape[0]), *shape[1:]))
        return self._group.create_array(
            name,
            shape=shape,
            dtype=str if np.dtype(dtype).kind in "OUT" else np.dtype(dtype),
            chunks=chunks,
            compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
            dimension_names=dims,
            attributes={MARK: self._run},
            config=_WRITE_EVERY_CHUNK,
        )

    def writer(self, columns: Mapping[str, Column], n_rows: int, block_rows: int) -> Writer:
        """Add an array for each column, chunked so that no two blocks share a chunk."""
        for name, (dtype, axes) in columns.items():
            self.create(name, (n_rows, *axes.values()), dtype, block_rows, ("sample", *axes))
        return Writer(self._group.store_path, str(self.location))

    def published(self, name: str) -> Source:
        """One of the arrays, once the group is in place."""
        return open_source(self.location.suffixed(f"/{name}"), sample_axis=0)

    def _mark(self, complete: bool) -> dict[str, Any]:
        mark = {"kind": self.kind, "format_version": FORMAT_VERSION, "complete": complete}
        return {MARK: {**mark, "written_by": dasksub.__version__, "arrays": self._arrays}}

    def _check_destination(self) -> bool:
        """Whether an earlier result is there to be replaced. Anything else there is an error."""
        filesystem, path = self.location.filesystem()
        if not filesystem.exists(path):
            return False
        entries = {os.path.basename(entry.rstrip("/")) for entry in filesystem.ls(path, False)}
        if not entries:
            return False
        if not self.overwrite:
            raise InputError(
                f"{self.location} exists: pass overwrite=True (--overwrite) or write elsewhere"
            )
        mark: Any = None
        with suppress(InputError):
            mark = open_node(self.location).attrs.get(MARK)
        if not isinstance(mark, dict) or mark.get("kind") != self.kind:
            raise InputError(
                f"{self.location} is not a dasksub {self.kind}, so overwrite will not replace it"
            )
        if foreign := entries - {"zarr.json", *mark.get("arrays", ())}:
            raise InputError(
                f"{self.location} holds {', '.join(sorted(foreign))}, which dasksub did not "
                "write, so overwrite will not replace it"
            )
        return True

    def _publish(self) -> None:
        replacing = self._check_destination()
        if self.location.is_local:
            old = self.location.suffixed(f".replaced-{self._run}")
            if replacing:
                os.rename(self.location.url, old.url)
            # Fails, where a move would nest the folders, if another job has just finished here.
            os.rename(self.staging.url, self.location.url)
            _remove(old)
            return
        # Object stores cannot rename. The group's metadata goes first and comes back last.
        filesystem, path = self.location.filesystem()
        staged = self.staging.filesystem()[1]
        if replacing:
            filesystem.rm_file(f"{path}/zarr.json")
            _remove(self.location)
        files = [name for name in filesystem.find(staged) if name != f"{staged}/zarr.json"]
        if files:
            filesystem.copy(files, [path + name.removeprefix(staged) for name in files])
        filesystem.cp_file(f"{staged}/zarr.json", f"{path}/zarr.json")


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


def _remove(location: Location) -> None:
    filesystem, path = location.filesystem()
    if filesystem.exists(path):
        filesystem.rm(path, recursive=True)
