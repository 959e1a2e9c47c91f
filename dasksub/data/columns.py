"""The shapes of per-sample results, and the axes that they share with the samples."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dasksub.data.coordinates import Coordinates
from dasksub.data.source import Source


class Column(NamedTuple):
    """One per-sample result: its dtype, and the names and lengths of its further axes."""

    dtype: DTypeLike
    axes: Mapping[str, int] = {}
    no_label: Any = None  # if it holds a classifier's labels

    @property
    def blank(self) -> Any:
        """What a sample that is passed over gets."""
        if self.no_label is not None:
            return self.no_label
        return {"f": np.nan, "i": -1}.get(np.dtype(self.dtype).kind, 0)

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.axes.values())


class SampleAxes(NamedTuple):
    """The samples' axes and coordinates, renamed where a result has taken the name."""

    dims: tuple[str, ...]
    coordinates: Coordinates

    @classmethod
    def of(cls, source: Source, columns: Mapping[str, Column]) -> SampleAxes:
        taken = {*columns, *(axis for column in columns.values() for axis in column.axes)}

        def free(name: str) -> str:
            # A name is also a path, and one word in a list of coordinates.
            return f"input_{name}" if name in taken else re.sub(r"[/\\\s]|^\.+", "_", name)

        found = {
            free(name): found._replace(dims=tuple(map(free, found.dims)))
            for name, found in source.coordinates().items()
        }
        return cls(tuple(map(free, source.sample_axes)), found)
