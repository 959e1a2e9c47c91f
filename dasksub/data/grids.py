"""Samples that lie along several axes, such as the pixels of a hyperspectral cube.

Jobs see them as ordinary rows, in C order. Only results are folded back into the grid.
"""

import math
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from dasksub.data.axes import grid_dims
from dasksub.data.identity import digest
from dasksub.data.source import DaskSource, ReadableSource, Source


@dataclass(frozen=True, kw_only=True)
class GridSource(ReadableSource):
    lines: ReadableSource = field(repr=False)  # the same data, by its first axis of samples
    axes: tuple[int, ...]  # the samples' axes in `lines.shape`

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return self.lines.on_driver

    @property
    def _line_rows(self) -> int:
        return self.n_rows // max(self.lines.n_rows, 1)

    @property
    def grain(self) -> int:
        return self.lines.grain * self._line_rows

    @property
    def read_overhead(self) -> int:
        return self.lines.read_overhead + 2 * self.lines.row_bytes

    def fingerprint(self) -> str | None:
        values = self.lines.fingerprint()
        return values and digest(values, self.axes)

    def read(self, start: int, stop: int) -> np.ndarray:
        first, skipped = divmod(start, self._line_rows)
        lines = self.lines.read(first, -(-stop // self._line_rows))
        lines = lines.reshape(-1, *self.lines.shape[1:])
        rows = np.moveaxis(lines, self.axes, range(len(self.axes))).reshape(-1, self.n_features)
        return np.ascontiguousarray(rows[skipped : skipped + stop - start])


def as_grid(lines: Source, axes: tuple[int, ...]) -> Source:
    """`lines` has the first of the ascending `axes` first, and its other axes in stored order."""
    if len(axes) == 1:
        return lines
    axes, k = (0, *axes[1:]), len(axes)
    order = [*axes, *(axis for axis in range(len(lines.shape)) if axis not in axes)]
    shape = tuple(lines.shape[axis] for axis in order)
    dims = lines.dims and tuple(lines.dims[axis] for axis in order)
    facts: dict[str, Any] = {item.name: getattr(lines, item.name) for item in fields(Source)}
    facts["shape"] = (math.prod(shape[:k]), *shape[k:])
    facts["dims"] = dims and ("sample", *dims[k:])
    facts["grid"] = tuple(zip(dims[:k] if dims else grid_dims(k), shape, strict=False))
    if isinstance(lines, DaskSource):
        array = lines.array.transpose(order)
        if math.prod(array.numblocks[1:k]) > 1:
            array = array.rechunk(("auto", *shape[1:]))
        return DaskSource(**facts, array=array.reshape(facts["shape"]))
    assert isinstance(lines, ReadableSource)
    return GridSource(**facts, lines=lines, axes=axes)
