"""A worker's end of an output: it writes blocks of results, and checks those of an earlier run."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from dasksub.data.result_rows import ArrayRows
from dasksub.data.retries import retrying
from dasksub.errors import InputError

# Without this an all-zero chunk is left out, and cannot be told from a lost one.
WRITE_EVERY_CHUNK: Any = {"write_empty_chunks": True}


@dataclass(frozen=True)
class Writer:
    """Writes blocks of results from any process. Each block is exactly one chunk of each array."""

    path: StorePath
    name: str
    chunk_rows: int

    def __call__(self, start: int, results: Mapping[str, np.ndarray]) -> None:
        for name, values in results.items():
            retrying(partial(self._write, name, start, values))

    def _write(self, name: str, start: int, values: np.ndarray) -> None:
        array = self._open(name).with_config(WRITE_EVERY_CHUNK)
        # Zarr stores text in the order of its memory, and reads it back as if that were C's.
        array[start : start + len(values)] = np.ascontiguousarray(values)

    def read_back(self, start: int, names: Collection[str]) -> dict[str, np.ndarray] | None:
        """The block that an earlier run wrote, or None if any of it is missing or damaged."""
        rows = ArrayRows({name: self._open(name) for name in names})
        try:
            return rows.read(start, min(start + self.chunk_rows, rows.n_rows), names)
        except InputError:
            return None

    def _open(self, name: str) -> zarr.Array:
        try:
            array = zarr.open_array(self.path / name, mode="r+", zarr_format=3)
        except FileNotFoundError:
            raise InputError(
                f"a worker cannot see {self.name}: write to storage that all workers share, and "
                "where no other job does"
            ) from None
        if array.chunks[0] != self.chunk_rows:
            raise InputError(f"another job is writing {self.name}")
        return array
