"""What arrays in Zarr and in HDF5 share: chunks that may be missing, and values to decode."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from dasksub.data.decoding import FILLS, Packing, decode
from dasksub.data.holes import ChunkGrid, Index
from dasksub.data.identity import digest
from dasksub.data.source import ReadableSource
from dasksub.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ChunkedSource(ReadableSource):
    axis: int  # where the samples lie in the stored array
    chunks: tuple[int, ...]  # the units of decoding, samples first
    packing: Packing
    allow_missing_chunks: bool
    grid_axes: tuple[int, ...]  # the axes of `shape` along which the samples lie
    written_whole: bool = False  # by dasksub, which leaves out no chunk
    row_word: str = "rows"  # what errors call them

    @property
    def grain(self) -> int:
        return self.chunks[0]

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    @property
    def read_overhead(self) -> int:
        return 2 * self.chunk_bytes

    def fingerprint(self) -> str | None:
        files = super().fingerprint()
        return files and digest(files, self.allow_missing_chunks)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = self._stored_rows(start, stop)
        if self.packing:
            rows = np.moveaxis(decode(np.moveaxis(rows, 0, self.axis), self.packing), self.axis, 0)
        return np.ascontiguousarray(rows).reshape(stop - start, self.n_features)

    @abstractmethod
    def _stored_rows(self, start: int, stop: int) -> np.ndarray:
        """Those samples as they are stored, each of whose holes `_judge` has passed."""

    def _grid(self, array: Any, fill: Any, is_written: Callable[[Index], bool]) -> ChunkGrid:
        # Where "no data" has a value of its own, the fill value is not known to be ordinary.
        margins = self.axis == 0 and not any(name in self.packing for name in FILLS)
        read = partial(self._part, array)
        return ChunkGrid(self.shape, self.chunks, fill, read, is_written, self.grid_axes, margins)

    def _judge(self, grid: ChunkGrid, holes: Sequence[Index]) -> None:
        if self.allow_missing_chunks:
            return
        known = set(holes)
        for hole in holes:
            # Holes that follow each other have the same witnesses.
            if len(self.grid_axes) == 1 and (hole[0] - 1, *hole[1:]) in known:
                continue
            if self.written_whole or not grid.is_ordinary(hole):
                self._refuse(grid, hole)

    def _refuse(self, grid: ChunkGrid, hole: Index) -> NoReturn:
        rows, features = grid.stretch(hole), grid.slices(hole)[1:]
        some = any(span != slice(0, n) for span, n in zip(features, self.shape[1:], strict=True))
        doubt = "If they really are"
        if self.written_whole:
            doubt = "dasksub wrote them all, so it is damaged, unless copied by xarray. If they are"
        raise InputError(
            f"{self.name} has no data for {'part of ' if some else ''}{self.row_word} "
            f"{rows.start} to {rows.stop - 1}, as if half written or half copied. {doubt} all "
            f"{np.asarray(grid.fill).tolist()!r}, pass allow_missing_chunks=True "
            "(--allow-missing-chunks)"
        )

    def _as_stored(self, ours: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*ours[1 : self.axis + 1], ours[0], *ours[self.axis + 1 :])

    def _part(self, array: Any, slices: tuple[slice, ...]) -> np.ndarray:
        """A part of the stored array, asked for and given with the samples first."""
        whole = (slice(None),) * (len(self.shape) - len(slices))
        return np.moveaxis(np.asarray(array[self._as_stored(slices + whole)]), self.axis, 0)
