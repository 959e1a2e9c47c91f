"""Zarr groups that are either whole or absent.

A group is built beside its destination, marked complete, and only then moved into place, so a
failed job neither looks finished nor costs the result that it was to replace. A job that states
its identity builds under a name derived from it, where the same job, and no other, finds the
chunks again. Those are the same whoever writes them, so two such jobs at once cannot mix.
"""

import itertools
import json
import math
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Self

import numpy as np
import zarr
from numpy.typing import DTypeLike
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.errors import ContainsArrayError

import dasksub
from dasksub.data import folders, permissions, staging
from dasksub.data.columns import Column, SampleAxes
from dasksub.data.context import Context
from dasksub.data.coordinates import storable
from dasksub.data.decoding import NAN_AS_TEXT
from dasksub.data.destination import WORKING, check_destination, mark_of, nodes_of, require_apart
from dasksub.data.identity import code_digest, digest, digest_if_known
from dasksub.data.inputs import Reading, open_source
from dasksub.data.location import Location, PathLike
from dasksub.data.nodes import MARK, open_node
from dasksub.data.result_rows import ArrayRows, ResultRows
from dasksub.data.retries import is_full
from dasksub.data.source import Source, spans
from dasksub.data.writer import WRITE_EVERY_CHUNK, Writer
from dasksub.errors import BadValueError, InputError

FORMAT_VERSION = 2
_COORDINATE_ROWS, _RUN_VALUES = 1 << 18, 1 << 19
# Results are written here first, as rows, if the blocks are not to be their chunks.
_UNFOLDED = f"{WORKING}unfolded"

_signature: ContextVar[str | None] = ContextVar("dasksub-signature", default=None)


class Output:
    """A group under construction. Leaving the `with` block publishes it.

    Per-sample arrays take their axes and coordinates from the first of the `inputs`. On an error
    the group is removed, unless `identify` has made it resumable.
    """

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
        self._inputs = tuple(inputs)
        self._arrays: dict[str, zarr.Array] = {}
        self._grid = dict(self._inputs[0].grid) if self._inputs else {}
        self._unfolded: dict[str, tuple[str, ...]] = {}  # with the axes that each will have
        self.first_row = 0  # of the inputs' rows, the first whose results this job gives
        require_apart(self.location, (used for source in self._inputs for used in source.locations))
        self._signature = _signature.get() if kind == "result" else None
        self._check_destination()
        self.resumable = self.resumed = self._ends_a_fit = False
        self.folder, self._job = "", staging.new_job_name()

    @property
    def staging(self) -> Location:
        return self.location.suffixed(f".partial-{self._job}")

    def identify(self, identity: Any) -> None:
        """State what, with the inputs, decides every value to come. Nothing may be written yet."""
        fingerprints = [source.fingerprint() for source in self._inputs]
        frame = [_frame_of(source) for source in self._inputs]
        job = digest_if_known(code_digest(), self.kind, identity, fingerprints, frame)
        if job and all(fingerprints):
            self._ends_a_fit = bool(self.folder)
            if self._ends_a_fit:
                staging.discard(self.staging)
            self._job, self.resumable = job, True
            if self._ends_a_fit:
                self.__enter__()

    @classmethod
    def if_wanted(
        cls,
        out: PathLike | None,
        kind: str,
        overwrite: bool,
        inputs: Iterable[Source],
        reading: Reading,
        **more: Any,
    ) -> Self | None:
        """The output of a call that has an optional `out`, reached by default as its inputs are."""
        if out is None:
            return None
        if (options := reading.get("output_options")) is None:
            options = reading.get("storage_options")
        return cls(out, kind, overwrite=overwrite, inputs=inputs, storage_options=options, **more)

    def __enter__(self) -> Self:
        with self.location.blamed("write"):
            staging.sweep_abandoned(self.location)
            permissions.make_working_folder(self.staging, self.location)
            earlier = mark_of(self.staging).get("folder")
            # Names this folder's lifetime: one that was removed and made again has lost chunks.
            self.folder, self.resumed = earlier or uuid.uuid4().hex, bool(earlier)
            if not self.resumed:
                self._describe(attributes={MARK: self._mark(False)})
            store = self.staging.store(read_only=False)
            self._group = zarr.open_group(store, mode="r+", zarr_format=3, use_consolidated=False)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        try:
            if error is not None:
                raise error
            self._publish()
        except BaseException as failure:
            worth_keeping = self.resumable and (self.resumed or self._arrays)
            if isinstance(failure, OSError) and is_full(failure):
                failure.filename = failure.filename or str(self.location)
                # A fit's work is in its checkpoint, which needs the room more.
                worth_keeping = worth_keeping and not self._ends_a_fit
            if not worth_keeping or isinstance(failure, BadValueError):
                staging.discard(self.staging)
            elif isinstance(failure, Exception) and self._twin_has_finished():
                staging.discard(self.staging)
                raise staging.overtaken(self.location) from failure
            if failure is not error:
                raise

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
        rows = [min(chunk_rows, length) for length in shape[:1]]
        chunks = tuple(max(1, int(length)) for length in (*rows, *shape[1:]))
        try:
            array = self._group.create_array(
                name,
                shape=shape,
                dtype=str if np.dtype(dtype).kind in "OUT" else np.dtype(dtype),
                chunks=chunks,
                compressors=[BloscCodec(cname="lz4", clevel=3, shuffle="shuffle"), Crc32cCodec()],
                dimension_names=dims,
                attributes={**attrs, MARK: f"{self._job} {chunks}"},
                config=WRITE_EVERY_CHUNK,
            )
        except ContainsArrayError:
            if not self.resumable:
                raise
            begun = zarr.open_array(self._group.store_path / name, mode="r+", zarr_format=3)
            array = begun.with_config(WRITE_EVERY_CHUNK)
        self._arrays[name] = array
        return array

    def create_group(self, name: str, attrs: Mapping[str, Any]) -> zarr.Group:
        """Add a group, to hold the arrays that are then created as `name/member`."""
        return self._group.create_group(name, attributes=dict(attrs))

    @property
    def begun_rows(self) -> int | None:
        """The rows in each block of an earlier run, whose results only the same blocks can join."""
        return mark_of(self.staging).get("block_rows") if self.resumed else None

    def writer(self, columns: Mapping[str, Column], block_rows: int) -> Writer:
        """Add an array for each column, chunked so that no two blocks share a chunk."""
        n_rows = self._inputs[0].n_rows - self.first_row
        if (begun := self.begun_rows) not in (None, block_rows):
            folders.remove(self.staging)
            self.__enter__()
        if self.resumable and begun != block_rows:
            self._describe(attributes={MARK: self._mark(False) | {"block_rows": block_rows}})
        dims, context = SampleAxes.of(self._inputs[0], columns)
        for name, column in columns.items():
            shape, names = (n_rows, *column.axes.values()), (*dims, *column.axes)
            if self._gathers:
                self._unfolded[name] = names
            flat_names = None if self._gathers else names
            attrs = context.array_attrs | column.attrs
            if "_FillValue" in attrs:
                attrs["_FillValue"] = NAN_AS_TEXT
            self.create(self._flat(name), shape, column.dtype, block_rows, flat_names, attrs)
        self.add_coordinates(context)
        path = self._group.store_path / _UNFOLDED if self._gathers else self._group.store_path
        return Writer(path, str(self.location), max(1, min(block_rows, n_rows)))

    def add_coordinates(self, context: Context) -> None:
        if context.bounds:  # which lie along an axis that no other array has
            self.attrs["coordinates"] = " ".join(context.bounds)
        for name, (along, values, notes) in context.coordinates.items():
            if name in self._arrays:
                continue
            if not along:
                self.create(name, (), values.dtype, 1, along, notes)[()] = values[()]
                continue
            rows = max(1, _COORDINATE_ROWS // math.prod(values.shape[1:]))
            copy = self.create(name, values.shape, storable(values[:1]).dtype, rows, along, notes)
            for start, stop in spans(values.shape[0], rows):
                run = np.asarray(values[start:stop])
                copy[start:stop] = run if run.dtype.kind == "T" else storable(run)

    def published(self, name: str) -> Source:
        """One of the arrays as rows, once the group is in place."""
        axes = tuple(range(len(self._grid) or 1))
        return open_source(self.location / name, sample_axis=axes)

    def _check_destination(self) -> bool:
        return check_destination(self.location, self.kind, self.overwrite)

    @property
    def _gathers(self) -> bool:
        """Whether the driver lays the results out afresh. Blocks end anywhere in a grid's lines."""
        return bool(self._grid)

    def _flat(self, name: str) -> str:
        return f"{_UNFOLDED}/{name}" if self._gathers else name

    def _gathered(self) -> ResultRows:
        """Every sample's results, once the workers have written theirs."""
        return ArrayRows({name: self._arrays[self._flat(name)] for name in self._unfolded})

    def _run_rows(self) -> int:
        """How many of those to handle at a time: whole lines, and about a block or more."""
        arrays = [self._arrays[self._flat(name)] for name in self._unfolded]
        n_values = sum(math.prod(array.shape[1:]) for array in arrays)
        width = math.prod(list(self._grid.values())[1:])
        return max(1, max(arrays[0].chunks[0], _RUN_VALUES // n_values) // width) * width

    def _fold(self) -> None:
        """Give each result the shape of the samples, a few whole lines at a time."""
        n_lines, *line = self._inputs[0].sample_axes.values()
        rows, width = self._gathered(), math.prod(line)
        step = self._run_rows() // width
        for name, dims in self._unfolded.items():
            flat = self._arrays.pop(self._flat(name))
            shape = (*line, *flat.shape[1:])
            folded = self.create(name, (n_lines, *shape), flat.dtype, step, dims, dict(flat.attrs))
            for start, stop in spans(n_lines, step):
                values = rows.read(start * width, stop * width, [name])[name]
                folded[start:stop] = values.reshape(-1, *shape)

    def _mark(self, complete: bool) -> dict[str, Any]:
        mark = {"kind": self.kind, "format_version": FORMAT_VERSION, "complete": complete}
        mark |= {"written_by": dasksub.__version__, "job": self._job, "folder": self.folder}
        mark |= {"signature": self._signature} if self._signature else {}
        return {**mark, "arrays": list(self._arrays)}

    def _twin_has_finished(self) -> bool:
        """Whether the same job, run at the same time, has put their folder in place."""
        return mark_of(self.location).get("folder") == self.folder

    def _publish(self) -> None:
        if self._unfolded:
            self._fold()
        replacing = self._check_destination()
        if mark_of(self.staging).get("folder") != self.folder:
            raise staging.overtaken(self.location)
        self._seal()
        staging.move_in(self.staging, self.location, self._arrays, replacing)

    def _seal(self) -> None:
        """Mark the group complete, with the summary of its arrays that xarray looks for.

        `zarr.consolidate_metadata` would be a second write, and an identical job could move the
        folder in between the two.
        """
        nodes = {
            name: json.loads((self.staging / name / "zarr.json").read())
            for name in sorted(nodes_of(self._arrays))
        }
        written = {"": self.attrs} | {name: node["attributes"] for name, node in nodes.items()}
        listed = {node: [name for name in names if name != MARK] for node, names in written.items()}
        shapes = {name: node["shape"] for name, node in nodes.items() if name in self._arrays}
        mark = self._mark(True) | {"attributes": listed, "shapes": shapes}
        self._describe(
            attributes={**self.attrs, MARK: mark},
            consolidated_metadata={"kind": "inline", "must_understand": False, "metadata": nodes},
        )

    def _describe(self, **fields: Any) -> None:
        text = json.dumps({"zarr_format": 3, "node_type": "group", **fields}, indent=2)
        (self.staging / "zarr.json").write(text.encode())


def _frame_of(source: Source) -> Any:
    """What an input puts into a result's metadata, which a resumed job does not write again."""
    found, attrs = source.context_along(source.sample_axes)
    notes = {name: (each.dims, dict(each.attrs)) for name, each in found.items()}
    return [*source.sample_axes], notes, attrs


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
    # A result is begun before the work, but a model only after it.
    for model in (output for output in outputs if output.kind == "model"):
        staging.discard(model.__enter__().staging)


@contextmanager
def result_and_model(
    out: PathLike | None,
    model: PathLike | None,
    overwrite: bool,
    inputs: Sequence[Source],
    settings: Any,
) -> Iterator[PathLike | None]:
    """Check both places for a job that writes them in turn, and give the `out` that it is to use.

    A job that was killed between the two finds its own result, by its signature. That stays as it
    is: the job goes on for the model's sake, and its second result is thrown away.
    """
    prints = [source.fingerprint() for source in inputs] if out and model else [None]
    signature = digest(dasksub.__version__, str(model), settings, prints) if all(prints) else None
    finished = None
    if out and signature and not overwrite:
        location = Location.of(out)
        with location.blamed("write"):
            finished = location if mark_of(location).get("signature") == signature else None
    if finished:
        out = finished.suffixed(f".partial-{staging.new_job_name()}").url
    check_destinations({"result": out, "model": model}, overwrite, inputs)
    token = _signature.set(signature)
    try:
        yield out
    finally:
        _signature.reset(token)
        for leftover in staging.leftovers(finished) if finished else ():
            staging.discard(leftover)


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
