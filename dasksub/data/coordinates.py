"""What an input says about its samples, such as their names or times, to pass on to results."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import zarr

# The coordinate that holds the names of a converted table's columns.
FEATURE_NAME = "feature_name"


class Coordinate(NamedTuple):
    """Values as they are stored, with the attributes that xarray needs to decode them."""

    dims: tuple[str, ...]
    values: Any  # a NumPy, Dask or Zarr array
    attrs: Mapping[str, Any] = {}


Coordinates = Mapping[str, Coordinate]


def dims_of(array: zarr.Array) -> tuple[str, ...] | None:
    names: Any = getattr(array.metadata, "dimension_names", array.attrs.get("_ARRAY_DIMENSIONS"))
    return tuple(names) if names and all(names) else None


def of_xarray(array: Any, dims: tuple[str, ...]) -> Coordinates:
    """The coordinates that lie along `dims` alone. A MultiIndex is given by its levels."""
    stacked = {dim for dim in dims if getattr(array.indexes.get(dim), "nlevels", 1) > 1}
    return {
        str(name): Coordinate(found.dims, found.data, _plain(found.attrs))
        for name, found in array.coords.items()
        if found.dims and set(found.dims) <= set(dims) and name not in stacked
    }


def of_table(table: Any) -> Coordinates:
    """A DataFrame's index, unless it only counts the rows."""
    import pandas as pd

    index = table.index
    if index.equals(pd.RangeIndex(len(index))):
        return {}
    if index.nlevels == 1:
        return {"sample": Coordinate(("sample",), index.to_numpy())}
    return {
        str(name or f"level_{at}"): Coordinate(("sample",), index.get_level_values(at).to_numpy())
        for at, name in enumerate(index.names)
    }


def beside(array: zarr.Array, group: zarr.Group, dims: tuple[str, ...]) -> Coordinates:
    """The arrays of the same group that xarray would open as the coordinates along `dims`."""
    listed = f"{array.attrs.get('coordinates', '')} {group.attrs.get('coordinates', '')}".split()
    lengths = dict(zip(dims_of(array) or (), array.shape, strict=False))
    found = {}
    for name in dict.fromkeys([*dims, *listed]):
        values = group.get(name)
        along = dims_of(values) if isinstance(values, zarr.Array) else None
        if along and isinstance(values, zarr.Array) and set(along) <= set(dims):
            attrs = _plain(values.attrs)
            if values.metadata.zarr_format == 2 and values.dtype.kind in "iu" and values.fill_value:
                attrs["_FillValue"] = int(values.fill_value)
            if values.shape == tuple(lengths[dim] for dim in along):
                found[name] = Coordinate(along, values, attrs)
    return found


def storable(values: Any) -> np.ndarray:
    """A run of a coordinate's values, with anything that is not a number or a time as text."""
    values = np.asarray(values)
    return values.astype(str) if values.dtype.kind in "OS" else values


def _plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that are one word or one number, such as units and scale factors."""
    values = {str(k): v.item() if isinstance(v, np.generic) else v for k, v in attrs.items()}
    return {k: v for k, v in values.items() if isinstance(v, str | int | float) and v == v}
