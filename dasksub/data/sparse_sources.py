"""SciPy's sparse matrices, and Dask arrays of them, as rows that stay sparse."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from dask.task_spec import GraphNode, List, Task, TaskRef

from dasksub.data.identity import digest
from dasksub.data.location import Location
from dasksub.data.matrices import Matrix, canonical, side_by_side, sparse_dtype, stacked
from dasksub.data.source import DaskSource, Entries, Graph, ReadableSource, Source, spans

# The entries of a Dask array are estimated from this many of its chunks.
_COUNTED_CHUNKS = 3


@dataclass(frozen=True, kw_only=True)
class SparseArraySource(ReadableSource):
    array: Any = field(repr=False)
    on_driver: ClassVar[bool] = True

    def fingerprint(self) -> str:
        return digest(self.array)

    def read(self, start: int, stop: int) -> Matrix:
        return self.array if stop - start == self.n_rows else self.array[start:stop]


@dataclass(frozen=True, kw_only=True)
class SparseDaskSource(DaskSource):
    """Its chunks are canonical rows."""

    @property
    def read_overhead(self) -> int:
        return self.grain * self.row_bytes

    def tasks(self, block_rows: int) -> tuple[Graph, list[GraphNode]]:
        chunks, tops = self.array.to_delayed(), np.cumsum([0, *self.array.chunks[0]]).tolist()

        def block(start: int, stop: int) -> Task:
            first, last = np.searchsorted(tops, [start, stop - 1], "right") - 1
            lines = (
                Task(
                    None,
                    _part,
                    List(*(TaskRef(chunk.key) for chunk in chunks[at])),
                    max(start - tops[at], 0),
                    stop - tops[at],
                )
                for at in range(first, last + 1)
            )
            return Task(None, stacked, List(*lines))

        return dict(chunks[0, 0].dask), [block(*span) for span in spans(self.n_rows, block_rows)]


def from_scipy(matrix: Any, axis: int) -> Source:
    rows = canonical(matrix.T if axis else matrix)
    entries = Entries.of(rows.indptr)
    return SparseArraySource(shape=rows.shape, dtype=rows.dtype, array=rows, entries=entries)


def from_sparse_chunks(array: Any, axis: int, locations: tuple[Location, ...]) -> Source:
    from dask.array import blockwise  # slow to import

    dtype = sparse_dtype(array.dtype)
    meta = scipy.sparse.csr_array((0, 0), dtype=dtype)
    rows = blockwise(_as_rows, "ji" if axis else "ij", array, "ij", meta=meta, axis=axis)
    return SparseDaskSource(
        shape=rows.shape, dtype=dtype, array=rows, locations=locations, entries=_estimate(rows)
    )


def _estimate(rows: Any) -> Entries:
    """Counting them all would cost as much as a pass."""
    filled = np.flatnonzero(rows.chunks[0])
    if not len(filled):
        return Entries(0, 0)
    chosen = np.unique(filled[np.linspace(0, len(filled) - 1, _COUNTED_CHUNKS).astype(int)])
    some = rows.blocks[chosen.tolist()]
    sizes = some.map_blocks(_count, chunks=(1, 1), meta=np.zeros((0, 0), int)).compute().sum(axis=1)
    total = sizes.sum() * rows.shape[0] / some.shape[0]
    return Entries(int(total), float((sizes / some.chunks[0]).max()))


def _count(chunk: Any) -> np.ndarray:
    return np.full((1, 1), chunk.nnz)


def _as_rows(chunk: Any, axis: int) -> Matrix:
    return canonical(chunk.T if axis else chunk, "a chunk of the Dask array")


def _part(chunks: list[Any], start: int, stop: int) -> Matrix:
    return side_by_side([chunk[start:stop] for chunk in chunks])
