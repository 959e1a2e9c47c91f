"""All that places an input in space and time, and that its results keep.

Beyond the coordinates that name the samples, these are scalars such as a map's projection, the
features' coordinates, and the bounds of cells. They follow the CF conventions.
"""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from dasksub.data.coordinates import BOUNDS, Coordinate, Coordinates, of_xarray, plain, storable

MAPPING = "grid_mapping"
# A DataArray cannot hold bounds, so one that is taken from a Dataset has that in its encoding.
DATASET = "dasksub_dataset"
# A name within `grid_mapping`, which is one name or of the form "crs: x y other: lat lon".
_NAME = re.compile(r"[^\s:]+")
_PROJECTION_ATTRS = {"crs_wkt", "spatial_ref", "grid_mapping_name"}
# Zarr's own conventions keep the same facts in the array's attributes.
_CONVENTIONS, _DECLARED, _SPATIAL_DIMS = (
    ("proj", "spatial"),
    "zarr_conventions",
    "spatial:dimensions",
)


class Context(NamedTuple):
    coordinates: Mapping[str, Coordinate] = {}
    attrs: Mapping[str, Any] = {}  # for each array that lies on them

    @classmethod
    def of(
        cls, attrs: Mapping[str, Any], listed: Coordinates, find: Callable[[str], Coordinate | None]
    ) -> Context:
        """That of an array with those coordinates. `find` gives the others that lie beside it."""
        found, mapping = dict(listed), str(attrs.get(MAPPING) or "")
        for name in _NAME.findall(mapping):
            if name not in found and (projection := find(name)) and not projection.dims:
                found[name] = projection
        found = {name: loaded for name in found if (loaded := _usable(found[name]))}
        for cells in list(found.values()):
            for name in _bounds_of(cells):
                if (bounds := find(name)) and bounds.dims and bounds.dims[:-1] == cells.dims:
                    found[name] = bounds
        # xarray's arithmetic drops the attribute, but keeps the coordinate.
        projections = [name for name in found if _PROJECTION_ATTRS & found[name].attrs.keys()]
        mapping = mapping or (projections[0] if len(projections) == 1 else "")
        return cls(found, _conventional(attrs) | ({MAPPING: mapping} if mapping else {}))

    @classmethod
    def of_xarray(cls, array: Any) -> Context:
        beside = getattr(array.encoding.get(DATASET), "variables", {})

        def find(name: str) -> Coordinate | None:
            found = beside.get(name)
            return None if found is None else Coordinate(found.dims, found.data, plain(found.attrs))

        listed = of_xarray(array, array.dims, scalars=True)
        return cls.of({MAPPING: array.encoding.get(MAPPING), **array.attrs}, listed, find)

    @property
    def bounds(self) -> list[str]:
        named = {name for cells in self.coordinates.values() for name in _bounds_of(cells)}
        return sorted(named & self.coordinates.keys())

    @property
    def array_attrs(self) -> dict[str, Any]:
        """With the list by which a stored array names its coordinates."""
        own = {name for name, found in self.coordinates.items() if found.dims == (name,)}
        apart = own.union(self.bounds)
        listed = " ".join(name for name in self.coordinates if name not in apart)
        return {**self.attrs, "coordinates": listed} if listed else dict(self.attrs)

    def along(self, *axes: Collection[str]) -> Context:
        """What lies within one of these sets of axes, with no mention of the rest.

        A coordinate that spans the samples' axes and the features' may be as large as the data.
        """
        kept = {
            name: found
            for name, found in self.coordinates.items()
            if any(set(found.dims) <= set(dims) for dims in axes)
        }
        named = {name for cells in kept.values() for name in _bounds_of(cells)}
        kept |= {name: at for name, at in self.coordinates.items() if name in named}
        for name, found in kept.items():
            attrs = {k: v for k, v in found.attrs.items() if k not in BOUNDS or str(v) in kept}
            kept[name] = found._replace(attrs=attrs)
        is_whole = set(_NAME.findall(self.attrs.get(MAPPING, ""))) <= set(kept).union(*axes)
        return Context(kept, {k: v for k, v in self.attrs.items() if k != MAPPING or is_whole})

    def renamed(self, new: Callable[[str], str]) -> Context:
        """With each name of a coordinate or an axis changed, wherever it stands."""

        def within(attrs: Mapping[str, Any]) -> dict[str, Any]:
            changed = {
                key: _NAME.sub(lambda name: new(name[0]), str(attrs[key]))
                for key in (MAPPING, *BOUNDS)
                if key in attrs
            }
            spatial = {_SPATIAL_DIMS: [*map(new, attrs.get(_SPATIAL_DIMS) or ())]}
            return {**attrs, **changed, **(spatial if _SPATIAL_DIMS in attrs else {})}

        found = {
            new(name): Coordinate(tuple(map(new, dims)), values, within(attrs))
            for name, (dims, values, attrs) in self.coordinates.items()
        }
        return Context(found, within(self.attrs))


def _bounds_of(cells: Coordinate) -> list[str]:
    return [str(cells.attrs[key]) for key in BOUNDS if key in cells.attrs]


def _usable(found: Coordinate) -> Coordinate | None:
    """A scalar is read at once. A date that xarray cannot decode would keep a result shut."""
    if found.dims:
        return found
    values = found.values[...]
    try:
        scalar = found._replace(values=storable(values))
        scalar._replace(dims=("one",), values=np.ravel(scalar.values)).decoded()
    except ValueError:
        return None
    return scalar


def _conventional(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    listed = attrs.get(_DECLARED)
    declared = [
        each
        for each in (listed if isinstance(listed, list) else ())
        if isinstance(each, dict) and str(each.get("name")).rstrip(":") in _CONVENTIONS
    ]
    own = {k: v for k, v in attrs.items() if str(k).partition(":")[0] in _CONVENTIONS}
    nested = {k: v for k, v in own.items() if isinstance(v, dict)}
    return plain(own) | nested | {_DECLARED: declared} if declared else {}
