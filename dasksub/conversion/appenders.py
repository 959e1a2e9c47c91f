"""Matrices that are written a batch of rows at a time, dense or in AnnData's sparse layout."""

from typing import Any

import numpy as np
import zarr

from dasksub.data.outputs import Output


class Appender:
    """An array that grows by whole chunks, so that each is written once."""

    def __init__(
        self, output: Output, name: str, chunk_rows: int, dims: tuple[str, ...] | None = None
    ) -> None:
        self._output, self._name, self._chunk_rows, self._dims = output, name, chunk_rows, dims
        self._array: zarr.Array | None = None
        self._held: list[np.ndarray] = []
        self._written = 0

    def add(self, values: np.ndarray) -> None:
        # Only the chunk that straddles two batches is copied.
        room = -sum(map(len, self._held)) % self._chunk_rows
        if room:
            self._held.append(values[:room].copy())
            if len(values) < room:
                return
            self._write(np.concatenate(self._held))
        whole = room + (len(values) - room) // self._chunk_rows * self._chunk_rows
        if whole > room:
            self._write(values[room:whole])
        self._held = [values[whole:].copy()]

    def close(self) -> zarr.Array:
        self._write(np.concatenate(self._held))
        assert self._array is not None
        self._array.resize((self._written, *self._array.shape[1:]))
        return self._array

    def _write(self, values: np.ndarray) -> None:
        if self._array is None:
            self._array = self._output.create(
                self._name, values.shape, values.dtype, self._chunk_rows, self._dims
            )
        stop = self._written + len(values)
        if stop > self._array.shape[0]:
            self._array.resize((2 * stop, *values.shape[1:]))
        self._array[self._written : stop] = values
        self._written = stop


class SparseAppender:
    """A group of `data`, `indices` and `indptr`. It has the shape and type of what it holds."""

    def __init__(self, output: Output, name: str, chunk_entries: int) -> None:
        self._group = output.create_group(name, encoding("csr_matrix", "0.1.0"))
        self._values, self._indices, self._pointers = (
            Appender(output, f"{name}/{part}", chunk_entries)
            for part in ("data", "indices", "indptr")
        )
        self._pointers.add(np.zeros(1, np.int64))
        self.shape, self.n_entries = (0, 0), 0

    def add(self, rows: Any) -> None:
        self._values.add(rows.data)
        self._indices.add(rows.indices.astype(np.int32, copy=False))
        self._pointers.add(rows.indptr[1:].astype(np.int64) + self.n_entries)
        self.shape, self.dtype = (self.shape[0] + rows.shape[0], int(rows.shape[1])), rows.dtype
        self.n_entries += rows.nnz

    def close(self) -> SparseAppender:
        for part in self._values, self._indices, self._pointers:
            part.close()
        self._group.attrs["shape"] = list(self.shape)
        return self


def encoding(kind: str, version: str = "0.2.0") -> dict[str, Any]:
    """The attributes by which AnnData knows an element."""
    return {"encoding-type": kind, "encoding-version": version}
