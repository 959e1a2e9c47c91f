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
    no_data: Any = None  # the number that stands for no result, if that is not NaN
    like_data: bool = False  # whether its further axes are the features'

    @property
    def attrs(self) -> dict[str, Any]:
        """rioxarray reads either, and for `_FillValue` xarray would turn integers into floats."""
        if isinstance(self.no_data, int | float):
            return {NO_DATA: self.no_data}
        return {"_FillValue": np.nan} if np.dtype(self.dtype).kind == "f" else {}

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
