"""Which way the axes of a grid of samples run on a map."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dasksub.data.context import Context
from dasksub.data.source import Source

# By each axis's name, None or its positions with their `axis`, `units` and `long_name`.
MapAxes = dict[str, tuple[np.ndarray, dict[str, str]] | None]

_DEGREES = {
    "X": {"lon", "longitude", "degrees_east", "degree_east", "degrees_e", "degree_e"},
    "Y": {"lat", "latitude", "degrees_north", "degree_north", "degrees_n", "degree_n"},
}
_OTHERS = {
    "X": {"x", "east", "easting", "projection_x_coordinate", "grid_longitude"},
    "Y": {"y", "north", "northing", "projection_y_coordinate", "grid_latitude"},
}
EAST, NORTH = "degrees_east", "degrees_north"


def direction_of(name: str, attrs: Mapping[str, Any]) -> dict[str, str]:
    """CF's attribute `axis` for a coordinate that runs east or north, and else nothing.

    >>> direction_of("j", {"units": "degrees_north"}), direction_of("time", {})
    ({'axis': 'Y'}, {})
    """
    for word in _words(name, attrs):
        for axis in "XY":
            if word in _DEGREES[axis] | _OTHERS[axis]:
                return {"axis": axis}
    return {}


def map_axes(source: Source) -> MapAxes | None:
    """None unless the samples lie along several named axes."""
    if not source.grid or not source.dims:
        return None
    context = source.context()
    return {dim: _positions(dim, context) for dim in source.sample_axes}


def _positions(dim: str, context: Context) -> tuple[np.ndarray, dict[str, str]] | None:
    found = context.coordinates.get(dim)
    if not found or found.dims != (dim,) or (values := found.decoded()).dtype.kind not in "iuf":
        return None
    said = {key: str(found.attrs[key]) for key in ("units", "long_name") if key in found.attrs}
    if direction := direction_of(dim, found.attrs):
        projections = (each.attrs.get("grid_mapping_name") for each in context.coordinates.values())
        named = _DEGREES[direction["axis"]] & {*_words(dim, found.attrs)}
        if named or ("units" not in said and "latitude_longitude" in projections):
            said["units"] = EAST if direction["axis"] == "X" else NORTH
    return values, said | direction


def _words(name: str, attrs: Mapping[str, Any]) -> list[str]:
    said = (attrs.get(key) for key in ("axis", "standard_name", "units"))
    return [str(word).lower() for word in (*said, name)]
