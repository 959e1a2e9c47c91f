"""The shapes of per-sample results, and the axes that they share with the samples."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from dasksub.data.context import Context
from dasksub.data.source import Source

NO_DATA = "nodata"


class Column(NamedTuple):
    """One per-sample result: its dtype, and the names and lengths of its further axes."""

    dtype: DTypeLike
    axes: Mapping[str, int] = {}
    no_label: Any = None  # if it holds a classifier's labels
    like_data: bool = False  # whether its further axes are the features'

    @property
    def blank(self) -> Any:
        """What a sample that is passed over gets."""
        if self.no_label is not None:
            return self.no_label
        return {"f": np.nan, "i": -1}.get(np.dtype(self.dtype).kind, 0)

    @property
    def attrs(self) -> dict[str, Any]:
        """The blank, for rioxarray. With a `_FillValue`, xarray would make integers floats."""
        kind, is_label = np.dtype(self.dtype).kind, self.no_label is not None
        if kind == "i" or (is_label and kind in "uf"):
            return {NO_DATA: np.asarray(self.blank).item()}
        return {"_FillValue": np.nan} if kind == "f" else {}

    @property
    def row_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.axes.values())


class SampleAxes(NamedTuple):
    """The samples' axes and their context, renamed where a result has taken the name."""

    dims: tuple[str, ...]
    context: Context

    @classmethod
    def of(cls, source: Source, columns: Mapping[str, Column]) -> SampleAxes:
        like_data = any(column.like_data for column in columns.values())
        kept = (
            dict(zip(source.dims[1:], source.feature_axes, strict=True))
            if like_data and source.dims
            else {}
        )
        taken = {*columns, *(axis for column in columns.values() for axis in column.axes)}

        def free(name: str) -> str:
            if name in kept:
                return kept[name]
            # A name is also a path, and one word in a list of coordinates.
            return f"input_{name}" if name in taken else re.sub(r"[/\\\s]|^\.+", "_", name)

        context = source.context_along(source.sample_axes, kept)
        return cls(tuple(map(free, source.sample_axes)), context.renamed(free))
