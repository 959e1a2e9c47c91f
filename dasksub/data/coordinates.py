"""What an input says about its samples and features, such as their names, times or wavelengths."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dasksub.data.decoding import decode, packing_of

# The coordinates that hold a converted table's ids, and the names of its columns.
ID, FEATURE_NAME = "id", "feature_name"
# The attribute that gives a coordinate's place among the levels of a MultiIndex.
LEVEL = "index_level"
# The attributes by which a coordinate names the edges of its cells.
BOUNDS = ("bounds", "climatology")


class Coordinate(NamedTuple):
    """Values as they are stored, with the attributes that xarray needs to decode them."""

    dims: tuple[str, ...]
    values: Any  # a NumPy, Dask, Zarr or HDF5 array
    attrs: Mapping[str, Any] = {}

    def decoded(self) -> np.ndarray:
        values = np.asarray(self.values[:])
        if " since " in str(self.attrs.get("units")):
            import xarray

            dates = xarray.Dataset({"dates": (self.dims, values, self.attrs)})
            return xarray.decode_cf(dates)["dates"].to_numpy()
        return decode(values, packing_of(self.attrs, values.shape, values.dtype, ()))


Coordinates = Mapping[str, Coordinate]


def of_xarray(array: Any, dims: Sequence[str], scalars: bool = False) -> Coordinates:
    """The coordinates that lie along `dims` alone. A MultiIndex is given by its levels."""
    stacked = {
        dim: index for dim in dims if getattr(index := array.indexes.get(dim), "nlevels", 1) > 1
    }
    levels = {
        name: {LEVEL: at} for index in stacked.values() for at, name in enumerate(index.names)
    }

    def attrs_of(found: Any) -> dict[str, Any]:
        return plain({key: found.encoding.get(key) for key in BOUNDS} | found.attrs)

    return {
        str(name): Coordinate(found.dims, found.data, attrs_of(found) | levels.get(name, {}))
        for name, found in array.coords.items()
        if (found.dims or scalars) and set(found.dims) <= set(dims) and name not in stacked
    }


def of_index(index: Any) -> Coordinates:
    """A pandas or Dask index, unless it only counts the rows."""
    index = index.compute() if hasattr(index, "compute") else index
    if counts_rows(index):
        return {}
    if index.nlevels == 1:
        return {"sample": Coordinate(("sample",), index.to_numpy())}
    return {
        str(name or f"level_{at}"): Coordinate(
            ("sample",), index.get_level_values(at).to_numpy(), {LEVEL: at}
        )
        for at, name in enumerate(index.names)
    }


def counts_rows(index: pd.Index) -> bool:
    return index.dtype.kind in "iu" and index.equals(pd.RangeIndex(len(index)))


def levels_of(attrs_by_name: Mapping[Any, Mapping[str, Any]]) -> list[Any]:
    """The names of those coordinates that are a MultiIndex's levels, in order."""
    names = [name for name, attrs in attrs_by_name.items() if LEVEL in attrs]
    return sorted(names, key=lambda name: attrs_by_name[name][LEVEL])


def indexes_along(found: Coordinates, dim: str) -> dict[str, pd.Index]:
    """All that names the places along an axis. Its own index, if it has one, is under its name."""
    along = {name: coordinate for name, coordinate in found.items() if coordinate.dims == (dim,)}
    indexes = {name: _index_of(coordinate.decoded()) for name, coordinate in along.items()}
    if len(levels := levels_of({name: along[name].attrs for name in along})) > 1:
        indexes[dim] = pd.MultiIndex.from_arrays([indexes.pop(n) for n in levels], names=levels)
    return indexes


def _index_of(values: np.ndarray) -> pd.Index:
    if values.dtype == object and pd.api.types.infer_dtype(values) in ("date", "datetime"):
        return pd.to_datetime(values, utc=True).tz_localize(None)
    return pd.Index(storable(values))


def labels_along(found: Coordinates, dims: Sequence[str]) -> tuple[np.ndarray | None, ...]:
    """For each of the features' axes, its labels if it has any. Text is of dtype object."""
    own = {
        name: found[name]
        for name in found
        if name in (*dims, FEATURE_NAME) or LEVEL in found[name].attrs
    }
    each = ((dim, indexes_along(own, dim)) for dim in dims)
    indexes = (named.get(dim, named.get(FEATURE_NAME)) for dim, named in each)
    return tuple(None if index is None else labels_of(index) for index in indexes)


def labels_of(index: pd.Index) -> np.ndarray:
    values = storable(index.to_flat_index().to_numpy())
    return values.astype(object) if values.dtype.kind == "U" else values


def storable(values: Any) -> np.ndarray:
    """A run of a coordinate's values, with anything that is not a number or a time as text."""
    values = np.asarray(values)
    if not values.dtype.isnative:
        return values.astype(values.dtype.newbyteorder())
    if values.dtype.kind == "T":
        return values.astype(f"U{np.strings.str_len(values).max(initial=1)}")
    if values.dtype.kind not in "OS":
        return values
    texts = [v.decode() if isinstance(v, bytes) else str(v) for v in values.ravel().tolist()]
    return np.array(texts, str).reshape(values.shape)


def plain(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """The attributes that are words or numbers, such as units and a projection's parallels."""
    values = {str(key): _plain(value) for key, value in attrs.items()}
    return {key: value for key, value in values.items() if value is not None}


def _plain(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.generic | np.ndarray) else value
    if isinstance(value, list | tuple):
        return None if None in (items := [_plain(item) for item in value]) else items
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    return value if isinstance(value, str | int | float) and value == value else None
