"""One TIFF or GeoTIFF, whose pixels are the samples and whose bands are the features."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import xarray as xr

from dasksub.conversion.limits import require_memory
from dasksub.conversion.readers.geokeys import PROJECTION, place_of
from dasksub.conversion.variables import Variable, Variables
from dasksub.extras import needing

with needing("convert", "reading TIFF"):
    import tifffile


def open_tiff(path: Path, stack: ExitStack) -> Variables:
    series = stack.enter_context(tifffile.TiffFile(path)).series[0]
    require_memory(series.shape, series.dtype)
    n_bands = series.size // (series.keyframe.imagelength * series.keyframe.imagewidth)
    dims = [axis.lower() if axis in "YX" else f"dim_{at}" for at, axis in enumerate(series.axes)]
    place, unread = place_of(series.keyframe)
    attrs = gdal_attrs(series.keyframe, n_bands)
    values = xr.DataArray(series.asarray(), dims=dims, attrs=attrs)
    values = values.assign_coords({k: v for k, v in place.items() if k in (*dims, PROJECTION)})
    # Several pages may be bands or separate images, so only a pixel's own samples are sure.
    pixels = tuple(map(series.axes.index, "YX")) if set(series.axes) == set("YXS") else None
    return Variables({path.stem: Variable(values)}, unread, usual_axes=pixels)


def gdal_attrs(page: Any, n_bands: int) -> dict[str, Any]:
    """A GeoTIFF's no-data value, and its bands' scales and offsets, under their CF names."""
    attrs: dict[str, Any] = {}
    if (nodata := page.tags.valueof("GDAL_NODATA")) is not None:
        attrs["_FillValue"] = float(nodata)
    notes = ElementTree.fromstring(page.tags.valueof("GDAL_METADATA") or "<none/>")
    for role, name, plain in ("scale", "scale_factor", 1.0), ("offset", "add_offset", 0.0):
        for item in notes.iterfind(f"Item[@role='{role}'][@sample]"):
            if (value := float(item.text or plain)) != plain:
                attrs.setdefault(name, np.full(n_bands, plain))[int(item.attrib["sample"])] = value
    return attrs
