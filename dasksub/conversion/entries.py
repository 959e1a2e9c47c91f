"""Sparse matrices in files, read as rows in bounded memory whatever the order of their entries."""

import io
import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import IO, Any

import numpy as np
import scipy.sparse

from dasksub.conversion.limits import folder_above
from dasksub.data.location import Location
from dasksub.data.matrices import Matrix, canonical, require_pointers, sparse_dtype, sparse_rows
from dasksub.data.source import Entries, ReadableSource, Source, spans
from dasksub.errors import InputError

# About this many entries are sorted at a time.
RUN_ENTRIES = 1 << 20
# Of a sorted run, the row of one entry in so many stays in memory, to find the others by.
_FENCE = 512
_COUNTED_ROWS = 1024

# Some entries' rows, columns and values. The indices are in range.
type Piece = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, kw_only=True)
class _Compressed(ReadableSource):
    values: ReadableSource
    indices: ReadableSource
    pointers: np.ndarray

    def read(self, start: int, stop: int) -> Matrix:
        pointers = self.pointers[start : stop + 1]
        values, indices = (_run(part, *pointers[[0, -1]]) for part in (self.values, self.indices))
        return sparse_rows(values, indices, pointers - pointers[0], self.shape[1], self.name, start)


@dataclass(frozen=True, kw_only=True)
class Scattered(ReadableSource):
    """Entries in any order. A read goes through them all, which `gathered` does once for all."""

    pieces: Callable[[], Iterable[Piece]] = field(repr=False)

    def read(self, start: int, stop: int) -> Matrix:
        rows = Spilled.of(self.pieces(), self.dtype, io.BytesIO())
        return replace(rows, shape=self.shape).read(start, stop)


@dataclass(frozen=True, kw_only=True)
class Spilled(ReadableSource):
    """Entries in a scratch file, in runs that are each sorted by row."""

    file: IO[bytes]
    runs: list[tuple[int, int, np.ndarray]] = field(repr=False)  # start, stop and fences
    first_column: int = 0

    @classmethod
    def of(cls, pieces: Iterable[Piece], dtype: np.dtype, file: IO[bytes]) -> Spilled:
        """Its shape is the least that holds them."""
        runs, total, height, width = [], 0, 0, 0
        counts: Counter[int] = Counter()
        for piece in (piece for piece in pieces if len(piece[0])):
            order = np.argsort(piece[0], stable=True)
            run = np.empty(len(order), _record(dtype))
            run["row"], run["column"], run["value"] = (part[order] for part in piece)
            try:
                file.write(run.data)
                file.flush()
            except OSError as error:
                raise InputError(f"cannot sort its entries in a scratch file: {error}") from None
            runs.append((total, total := total + len(run), run["row"][::_FENCE].copy()))
            counts.update(dict(zip(*np.unique_counts(run["row"] // _COUNTED_ROWS), strict=True)))
            height, width = max(height, run["row"][-1] + 1), max(width, piece[1].max() + 1)
        shape = int(height), int(width)
        per_row = int(max(counts.values(), default=0)) / min(max(shape[0], 1), _COUNTED_ROWS)
        return cls(shape=shape, dtype=dtype, entries=Entries(total, per_row), file=file, runs=runs)

    def read(self, start: int, stop: int) -> Matrix:
        record, content = _record(self.dtype), bytearray()
        for begin, end, fences in self.runs:
            first, last = begin + np.searchsorted(fences, [start, stop]) * _FENCE
            first, last = max(first - _FENCE, begin), min(last, end)
            self.file.seek(first * record.itemsize)
            near = np.frombuffer(self.file.read((last - first) * record.itemsize), record)
            content += near[slice(*np.searchsorted(near["row"], [start, stop]))].tobytes()
        found = np.frombuffer(content, record)
        places = found["row"] - start, found["column"] - self.first_column
        shape = stop - start, self.n_features
        return canonical(scipy.sparse.coo_array((found["value"], places), shape))


def compressed(parts: Iterable[Any], shape: Iterable[int], name: str) -> Source:
    """CSR, from sources of its data, indices and indptr."""
    (values, indices, pointers), (n_rows, width) = parts, map(int, shape)
    if {indices.dtype.kind, pointers.dtype.kind} - set("iu") or values.dtype.kind not in "biuf":
        raise InputError(f"{name} must have real numbers, and whole numbers for their indices")
    if values.shape != indices.shape:
        raise InputError(f"{name} has {values.n_rows} values, but {indices.n_rows} indices")
    starts = _run(pointers, 0, pointers.n_rows).astype(np.int64)
    require_pointers(starts, n_rows, values.n_rows, name)
    return _Compressed(
        shape=(n_rows, width),
        dtype=sparse_dtype(values.dtype),
        name=name,
        entries=Entries.of(starts),
        locations=(*values.locations, *indices.locations),
        values=values,
        indices=indices,
        pointers=starts,
    )


def scattered(
    pieces: Callable[[], Iterable[Piece]], shape: tuple[int, ...], dtype: Any, total: int
) -> Source:
    entries = Entries(total, total / max(shape[0], 1))
    return Scattered(shape=shape, dtype=sparse_dtype(dtype), entries=entries, pieces=pieces)


def turned(source: Any) -> Source:
    """The transpose of sparse rows."""

    def pieces() -> Iterator[Piece]:
        if isinstance(source, Scattered):
            yield from ((columns, rows, values) for rows, columns, values in source.pieces())
            return
        for start, stop in _spans_of(source):
            part = source.read(start, stop).tocoo()
            yield part.col, start + part.row, part.data

    rows = scattered(pieces, source.shape[::-1], source.dtype, source.entries.total)
    return replace(rows, locations=source.locations)


def gathered(source: Source, out: Location, stack: ExitStack) -> Source:
    """The same rows, in a form from which any run of them is quickly read."""
    if not isinstance(source, Scattered):
        return source
    rows = Spilled.of(source.pieces(), source.dtype, stack.enter_context(scratch_file(out)))
    return replace(rows, shape=source.shape)


def scratch_file(out: Location) -> IO[bytes]:
    """On the output's disk if it has one, since the temporary folder may be in memory."""
    return tempfile.TemporaryFile(dir=folder_above(out) if out.is_local else None)


def _spans_of(source: Any) -> Iterable[tuple[int, int]]:
    """Of about a run each. A few columns may hold most of the entries."""
    if not isinstance(source, _Compressed):
        return spans(source.n_rows, max(1, int(RUN_ENTRIES / max(source.entries.per_row, 1))))
    cuts = np.searchsorted(source.pointers, np.arange(0, source.pointers[-1], RUN_ENTRIES))
    return itertools.pairwise(np.unique([*cuts, source.n_rows]).tolist())


def _record(dtype: np.dtype) -> np.dtype:
    return np.dtype([("row", np.int32), ("column", np.int32), ("value", dtype)])


def _run(part: ReadableSource, start: int, stop: int) -> np.ndarray:
    return part.read(int(start), int(stop)).ravel() if stop > start else np.zeros(0, part.dtype)
