"""Samples of any origin, seen as runs of flat rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np
from dask.task_spec import GraphNode, Task, TaskRef
from dask.tokenize import normalize_token

from dasksub.data.compat import stored_roots
from dasksub.data.context import Context
from dasksub.data.coordinates import Coordinates
from dasksub.data.identity import digest, files_digest
from dasksub.data.location import Location
from dasksub.data.matrices import Matrix, as_dense

Graph = dict[Any, Any]

# Entries are counted in runs of this many rows, of which a block has several.
_COUNTED_ROWS = 1024
_INDEX_BYTES = 4


class Entries(NamedTuple):
    """How many values a sparse source holds."""

    total: int
    per_row: float  # in its fullest run of rows

    @classmethod
    def of(cls, pointers: np.ndarray) -> Entries:
        counts = np.diff(np.append(pointers[:-1:_COUNTED_ROWS], pointers[-1:]))
        rows = min(max(len(pointers) - 1, 1), _COUNTED_ROWS)
        return cls(int(pointers[-1]), int(counts.max(initial=0)) / rows)


@dataclass(frozen=True, kw_only=True)
class Source(ABC):
    """`shape` has the samples first, whichever axis they are stored along."""

    shape: tuple[int, ...]
    dtype: np.dtype
    name: str = "the data"
    dims: tuple[str, ...] | None = None
    # For each axis of one sample, its names or positions if it has any. They stay on the driver.
    feature_labels: tuple[np.ndarray | None, ...] = ()
    matched_by_name: bool = False  # whether its features are put in a model's order, as genes are
    entries: Entries | None = None  # if its rows are sparse
    masked_dtype: np.dtype | None = None  # as stored, if NaN stands for a fill value
    is_table: bool = False  # so it has an index, if only one that counts the rows
    locations: tuple[Location, ...] = ()  # the stores that it reads
    grid: tuple[tuple[str, int], ...] = ()  # the samples' axes and their lengths, if several
    # Finds the samples' coordinates when an output wants them. It stays on the driver.
    coordinates: Callable[[], Coordinates] = field(default=dict, repr=False, compare=False)
    # The same for all else that its results may keep.
    context: Callable[[], Context] = field(default=Context, repr=False, compare=False)

    # Whether the rows sit in this process, so that workers must be sent them.
    on_driver: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "coordinates": dict, "context": Context, "feature_labels": ()}

    def __dask_tokenize__(self) -> Any:
        return type(self).__name__, normalize_token(self.__getstate__())

    def fingerprint(self) -> str | None:
        """A name for the values that changes when any is rewritten; None if there is none."""
        stores = [files_digest(location) for location in self.locations]
        if not stores or None in stores:
            return None
        # A zip file holds many arrays, and a square array can be read along either axis.
        within = getattr(getattr(self, "path", None), "path", None), getattr(self, "axis", 0)
        return digest(stores, within, self.shape)

    @property
    def sample_axes(self) -> dict[str, int]:
        """The name and length of each axis along which the samples lie."""
        return dict(self.grid) or {self.dims[0] if self.dims else "sample": self.n_rows}

    def context_along(self, *axes: Collection[str]) -> Context:
        """`Context.along`, for an input of any kind."""
        found, attrs = self.context()
        return Context(found or self.coordinates(), attrs).along(*axes)

    def fold(self, values: Any) -> Any:
        """One value or row for each sample, laid out as the samples are."""
        if not self.grid:
            return values
        return values.reshape((*self.sample_axes.values(), *values.shape[1:]))

    @property
    def n_rows(self) -> int:
        return self.shape[0]

    @property
    def n_features(self) -> int:
        return math.prod(self.shape[1:])

    @property
    def feature_names(self) -> np.ndarray | None:
        """The features' labels if they are text, along one axis."""
        labels = self.feature_labels[0] if len(self.feature_labels) == 1 else None
        return labels if labels is not None and labels.dtype == object else None

    @property
    def feature_axes(self) -> dict[str, int]:
        """The name and length of each axis of one sample."""
        plain = {1: ("feature",), 2: ("height", "width")}.get(len(self.shape) - 1)
        names = self.dims[1:] if self.dims else plain
        if not names or {"sample", "component"} & set(names):
            names = tuple(f"axis_{at}" for at in range(1, len(self.shape)))
        return dict(zip(names, self.shape[1:], strict=True))

    @property
    def is_sparse(self) -> bool:
        return self.entries is not None

    @property
    def dense_row_bytes(self) -> int:
        return self.n_features * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        """Of a row as it is read: for sparse rows, the mean where they are fullest."""
        if self.entries is None:
            return self.dense_row_bytes
        return math.ceil(self.entries.per_row * (self.dtype.itemsize + _INDEX_BYTES)) + _INDEX_BYTES

    @property
    def row_values(self) -> int:
        """How many values would take `row_bytes`."""
        return self.row_bytes // self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        if self.entries is None:
            return self.n_rows * self.dense_row_bytes
        return (
            self.entries.total * (self.dtype.itemsize + _INDEX_BYTES) + self.n_rows * _INDEX_BYTES
        )

    @property
    def grain(self) -> int:
        """The rows that are stored together; blocks read fastest as multiples of it."""
        return 1

    @property
    def read_overhead(self) -> int:
        """The bytes that a read needs whatever its length."""
        return 0

    @abstractmethod
    def tasks(self, block_rows: int) -> tuple[Graph, list[GraphNode]]:
        """A node for each block, which gives its rows x features array, and what those need."""


@dataclass(frozen=True, kw_only=True)
class ReadableSource(Source):
    """A source whose blocks can each be read alone."""

    @abstractmethod
    def read(self, start: int, stop: int) -> Matrix:
        """Those rows, flattened."""

    def tasks(self, block_rows: int) -> tuple[Graph, list[GraphNode]]:
        return {}, [Task(None, self.read, *span) for span in spans(self.n_rows, block_rows)]


@dataclass(frozen=True, kw_only=True)
class ArraySource(ReadableSource):
    """A NumPy array or a memory map."""

    array: Any = field(repr=False)
    on_driver: ClassVar[bool] = True

    def fingerprint(self) -> str:
        return digest(self.array)

    def read(self, start: int, stop: int) -> np.ndarray:
        return np.asarray(self.array[start:stop]).reshape(stop - start, self.n_features)


@dataclass(frozen=True, kw_only=True)
class DaskSource(Source):
    """A Dask array with known chunks. Its graph runs on the workers as part of each pass."""

    array: Any = field(repr=False)

    def fingerprint(self) -> str | None:
        # Dask's name for an array covers its steps, but not the files that those steps read.
        if (stored := stored_roots(self.array)) != len(self.locations):
            return None
        files = super().fingerprint() if stored else "in memory"
        return files and digest(files, self.array.name)

    @property
    def grain(self) -> int:
        return max(self.array.chunks[0])

    @property
    def read_overhead(self) -> int:
        return math.prod(self.array.chunksize) * self.dtype.itemsize

    def tasks(self, block_rows: int) -> tuple[Graph, list[GraphNode]]:
        blocks = self.array.rechunk((block_rows, *self.shape[1:])).to_delayed().ravel()
        graph = dict(blocks[0].dask)
        return graph, [Task(None, _flatten, TaskRef(block.key)) for block in blocks]


@dataclass(frozen=True, kw_only=True)
class SpanSource(ReadableSource):
    whole: ReadableSource = field(repr=False)
    first: int

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return self.whole.on_driver

    @property
    def row_bytes(self) -> int:
        return self.whole.row_bytes

    @property
    def grain(self) -> int:
        return self.whole.grain

    @property
    def read_overhead(self) -> int:
        return self.whole.read_overhead

    def fingerprint(self) -> str | None:
        values = self.whole.fingerprint()
        return values and digest(values, self.first, self.n_rows)

    def read(self, start: int, stop: int) -> Matrix:
        return self.whole.read(self.first + start, self.first + stop)


def rows_between(source: Source, start: int, stop: int) -> Source:
    """Those rows alone, numbered from zero."""
    if stop - start == source.n_rows:
        return source
    facts: dict[str, Any] = {"shape": (stop - start, *source.shape[1:]), "dtype": source.dtype}
    facts |= {"name": source.name, "locations": source.locations}
    if entries := source.entries:
        most = math.ceil(entries.per_row * (stop - start))
        facts["entries"] = entries._replace(total=min(entries.total, most))
    if isinstance(source, DaskSource):
        return type(source)(**facts, array=source.array[start:stop])
    assert isinstance(source, ReadableSource)
    return SpanSource(**facts, whole=source, first=start)


def is_stored(sources: Iterable[Source]) -> bool:
    """Whether they are all read straight from stores, and so are cheap to know again."""
    return all(source.locations and isinstance(source, ReadableSource) for source in sources)


def spans(n_rows: int, block_rows: int) -> list[tuple[int, int]]:
    return [(start, min(start + block_rows, n_rows)) for start in range(0, n_rows, block_rows)]


def _flatten(block: np.ndarray) -> np.ndarray:
    if np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(float), np.nan)
    return np.asarray(as_dense(block)).reshape(block.shape[0], -1)
