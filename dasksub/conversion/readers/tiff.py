"""One TIFF or GeoTIFF, whose pixels are the samples and whose bands are the features."""

from contextlib import ExitStack
from pathlib import Path

import xarray as xr

from dasksub.conversion.limits import require_memory
from dasksub.conversion.variables import Variable, Variables
from dasksub.extras import needing

with needing("convert", "reading TIFF"):
    import tifffile


def open_tiff(path: Path, stack: ExitStack) -> Variables:
    series = stack.enter_context(tifffile.TiffFile(path)).series[0]
    require_memory(series.shape, series.dtype)
    values = xr.DataArray(series.asarray(), dims=list(series.axes))
    if (nodata := series.keyframe.tags.valueof("GDAL_NODATA")) is not None:
        values.attrs["_FillValue"] = float(nodata)
    # Several pages may be bands or separate images, so only a pixel's own samples are sure.
    pixels = tuple(map(series.axes.index, "YX")) if set(series.axes) == set("YXS") else None
    return Variables({path.stem: Variable.of(values)}, usual_axes=pixels)
