"""Stored results, read back as runs of rows."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
import zarr

from dasksub.data.inputs import open_source


class ResultRows(Protocol):
    @property
    def n_rows(self) -> int: ...

    def read(self, start: int, stop: int, names: Collection[str]) -> dict[str, np.ndarray]:
        """Those samples' values in each of these columns."""


class ArrayRows:
    """A Zarr array for each column, with the samples along its first `n_axes`."""

    def __init__(self, arrays: Mapping[str, zarr.Array], n_axes: int = 1) -> None:
        axes = tuple(range(n_axes))
        self._sources: dict[str, Any] = {
            name: open_source(array, sample_axis=axes) for name, array in arrays.items()
        }

    @property
    def n_rows(self) -> int:
        return next(iter(self._sources.values())).n_rows

    def read(self, start: int, stop: int, names: Collection[str]) -> dict[str, np.ndarray]:
        sources = ((name, self._sources[name]) for name in names)
        return {name: s.read(start, stop).reshape(-1, *s.shape[1:]) for name, s in sources}


class JoinedRows(NamedTuple):
    first: ResultRows
    second: ResultRows

    @property
    def n_rows(self) -> int:
        return self.first.n_rows + self.second.n_rows

    def read(self, start: int, stop: int, names: Collection[str]) -> dict[str, np.ndarray]:
        seam = self.first.n_rows
        cuts = (
            (self.first, start, min(stop, seam)),
            (self.second, max(start - seam, 0), stop - seam),
        )
        parts = [rows.read(begin, end, names) for rows, begin, end in cuts if begin < end]
        return {name: np.concatenate([part[name] for part in parts]) for name in names}
