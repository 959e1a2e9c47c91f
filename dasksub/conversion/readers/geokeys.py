"""A GeoTIFF's place on the map, as the coordinates that rioxarray would give it."""

from typing import Any

import numpy as np

PROJECTION = "spatial_ref"
# For each kind of model, the key that holds its EPSG code.
_CODE_KEYS = {1: "ProjectedCSTypeGeoKey", 2: "GeographicTypeGeoKey"}
_USER_DEFINED, _PIXEL_IS_POINT = 32767, 2
_ADVICE = "convert what rioxarray.open_rasterio gives to keep it"


def place_of(page: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Coordinates for xarray, and what only GDAL could have read, with the reason."""
    tags = page.geotiff_tags or {}
    if (transform := _transform(tags)) is None:
        unread = {"its place on the map": f"it is not a grid that lies square: {_ADVICE}"}
        return {}, unread if {"ModelTiepoint", "ModelTransformation"} & tags.keys() else {}
    left, width, top, height = transform
    if tags.get("GTRasterTypeGeoKey") == _PIXEL_IS_POINT:
        left, top = left - width / 2, top - height / 2
    model = tags.get("GTModelTypeGeoKey", 0)
    east, north = ({"units": f"degrees_{way}"} if model == 2 else {} for way in ("east", "north"))
    attrs = {"GeoTransform": " ".join(map(str, (left, width, 0.0, top, 0.0, height)))}
    place = {
        "y": ("y", top + height * (np.arange(page.imagelength) + 0.5), north),
        "x": ("x", left + width * (np.arange(page.imagewidth) + 0.5), east),
    }
    if not 0 < (code := int(tags.get(_CODE_KEYS.get(model), 0))) < _USER_DEFINED:
        return place, {"its coordinate system": f"it has no EPSG code: {_ADVICE}"}
    return place | {PROJECTION: ((), 0, attrs | {PROJECTION: f"EPSG:{code}"})}, {}


def _transform(tags: dict[str, Any]) -> tuple[float, float, float, float] | None:
    """The first pixel's x, the step in x, and the same for y."""
    if "ModelPixelScale" in tags and np.shape(tags.get("ModelTiepoint", ())) == (6,):
        (width, height, *_), (i, j, _, x, y, _) = tags["ModelPixelScale"], tags["ModelTiepoint"]
        return x - i * width, width, y + j * height, -height
    if "ModelTransformation" in tags:
        (width, skew, _, x), (shear, height, _, y), *_ = tags["ModelTransformation"]
        return None if skew or shear else (x, width, y, height)
    return None
