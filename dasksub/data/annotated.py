"""AnnData, in Zarr or in memory: its matrices, the names of their rows and columns, its labels."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import zarr

from dasksub.data.coordinates import Coordinate, Coordinates, labels_of
from dasksub.data.location import Location
from dasksub.data.nodes import encoding_of, open_node, parent_of
from dasksub.data.source import ReadableSource, Source
from dasksub.data.zarr_source import CheckedCoordinate, from_zarr
from dasksub.errors import InputError

_NULLABLE = ("nullable-boolean", "nullable-integer", "nullable-string-array")
# Within these, the tables that name the rows and the columns of an array.
_TABLES = {"layers": ("obs", "var"), "obsm": ("obs", None), "varm": ("var", None)}
# Where a table or a mapping whose members are numbered keeps their names, and how it keys them.
_NUMBERED = {
    ("dataframe", "0.3.0"): ("df:columns", "columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "keys", "item"),
}


@dataclass(frozen=True, kw_only=True)
class ColumnSource(ReadableSource):
    """A column that is stored as codes of `categories`, or with a `mask`. Its gaps are None."""

    values: Any = field(repr=False)
    categories: np.ndarray | None = field(default=None, repr=False)
    mask: Any = field(default=None, repr=False)

    def read(self, start: int, stop: int) -> np.ndarray:
        values = self.values.read(start, stop)
        if self.categories is None:
            values = values.astype(object)
            values[self.mask.read(start, stop)] = None
            return values
        if len(wrong := values[(values < -1) | (values >= len(self.categories))]):
            raise InputError(
                f"{self.name} has the code {wrong[0]}, but {len(self.categories)} categories"
            )
        return np.array([*self.categories.tolist(), None], object)[values]


def numbered_location(location: Location) -> Location:
    """Where a path such as `obs/kind` leads, in the layout that stores members by number."""
    above = location.parent
    if above.name not in ("obs", "var", *_TABLES) or location.exists():
        return location
    try:
        holder: Any = open_node(above)
    except InputError:
        return location
    if (keys := _NUMBERED.get((encoding_of(holder), holder.attrs.get("encoding-version")))) is None:
        return location
    attribute, array, prefix = keys
    names = list(holder.attrs[attribute] if attribute in holder.attrs else holder[array][:])
    return above / f"{prefix}_{names.index(location.name)}" if location.name in names else location


def is_column_group(node: Any) -> bool:
    return isinstance(node, zarr.Group) and encoding_of(node) in ("categorical", *_NULLABLE)


def from_column_group(group: zarr.Group, allow_missing_chunks: bool) -> Source:
    location = Location.of_store(group.store_path)
    name = str(location or "the column")

    def part(key: str, lenient: bool = allow_missing_chunks) -> Any:
        if not isinstance(array := group.get(key), zarr.Array):
            raise InputError(f"{name} is a column of the type {encoding_of(group)} without {key}")
        # Zarr leaves out a chunk of zeros, and a column of one chunk has no other to judge by.
        return from_zarr(array, 0, lenient or (key == "categories" and array.size == 1), None)

    parts: dict[str, Any]
    if encoding_of(group) == "categorical":
        known = part("categories")
        categories = known.read(0, known.n_rows).ravel() if known.n_rows else np.zeros(0)
        codes = part("codes", allow_missing_chunks or known.n_rows == 1)
        parts = {"values": codes, "categories": categories}
    else:  # a mask with no gaps is never written
        parts = {"values": part("values"), "mask": part("mask", True)}
    return ColumnSource(
        shape=parts["values"].shape,
        dtype=np.dtype(object),
        masked_dtype=np.dtype(object),
        name=name,
        locations=(location,) if location else (),
        **parts,
    )


def with_stored_names(source: Source, node: Any, axis: int, options: Any) -> Source:
    """The source of a node, with the names that the AnnData store around it gives, if any."""
    tables = _tables_of(node, options) if encoding_of(node) else (None, None)
    samples, features = tables[::-1] if axis else tables
    if samples is not None:
        source = replace(source, coordinates=partial(_stored_names, samples, source.n_rows))
    names = _index_of(features, source.n_features) if features is not None else None
    return source if names is None else _with_features(source, pd.Index(names[:]))


def with_names(source: Source, data: Any, axis: int) -> Source:
    """The source of an AnnData object's X, with that object's names."""
    samples, features = (
        (data.var_names, data.obs_names) if axis else (data.obs_names, data.var_names)
    )
    named = replace(source, coordinates=partial(_as_coordinates, samples.to_numpy()))
    return _with_features(named, features)


def _with_features(source: Source, names: pd.Index) -> Source:
    labels = labels_of(names)
    # AnnData numbers the columns that it is given no names for.
    if all(str(name) == str(at) for at, name in enumerate(labels)):
        return source
    return replace(source, feature_labels=(labels,), matched_by_name=True)


def _tables_of(node: Any, options: Any) -> tuple[Any, Any]:
    """The groups whose indexes name a node's rows and columns."""
    if (holder := parent_of(node, options)) is None:
        return None, None
    if encoding_of(holder) == "dataframe":
        return holder, None
    if _name_of(node) == "X" and encoding_of(holder) not in ("raw", "dict"):
        return holder.get("obs"), holder.get("var")
    if (root := parent_of(holder, options)) is None:
        return None, None
    if encoding_of(holder) == "raw":
        return root.get("obs"), holder.get("var")
    rows, columns = _TABLES.get(_name_of(holder), (None, None))
    return rows and root.get(rows), columns and root.get(columns)


def _name_of(node: Any) -> str:
    location = Location.of_store(node.store_path)
    return node.basename or (location.name if location else "")


def _index_of(table: Any, length: int) -> CheckedCoordinate | None:
    if encoding_of(table) != "dataframe":
        return None
    place = table.attrs.get("df:index")  # in a later layout, whose columns are numbered
    key = table.attrs.get("_index") if place is None else f"column_{place}"
    index = table.get(key) if key else None
    if isinstance(index, zarr.Group) and encoding_of(index) in _NULLABLE:
        index = index.get("values")
    if not isinstance(index, zarr.Array):
        return None
    if index.shape != (length,):
        where = Location.of_store(table.store_path) or table.name
        raise InputError(f"{where} has {index.size} names, but the matrix has {length}")
    return CheckedCoordinate(index)


def _stored_names(table: Any, length: int) -> Coordinates:
    return {} if (index := _index_of(table, length)) is None else _as_coordinates(index)


def _as_coordinates(names: Any) -> Coordinates:
    return {"sample": Coordinate(("sample",), names)}
