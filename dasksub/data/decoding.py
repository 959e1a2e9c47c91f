"""Stored numbers as the values that they stand for, by the CF conventions and through xarray."""

import base64
import struct
import warnings
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from dasksub.errors import InputError

FILLS = ("_FillValue", "missing_value")
SCALES = ("scale_factor", "add_offset")
PACKING = (*FILLS, *SCALES, "_Unsigned")
# In Zarr format 3, xarray writes a fill value that is a float as its eight bytes in base 64.
NAN_AS_TEXT = base64.b64encode(struct.pack("<d", np.nan)).decode()

Packing = Mapping[str, Any]


def packing_of(
    attrs: Mapping[Any, Any], shape: tuple[int, ...], dtype: np.dtype, sample_axes: Collection[int]
) -> Packing:
    """The attributes that change an array's values. Scales for each band lie along their axis."""
    if dtype.kind not in "iuf":
        return {}
    packing: dict[str, Any] = {}
    if _text(attrs.get("_Unsigned", "")).lower() == {"i": "true", "u": "false"}.get(dtype.kind):
        packing["_Unsigned"] = "true" if dtype.kind == "i" else "false"
    for name in (name for name in FILLS if attrs.get(name) is not None):
        fills = _numbers(name, attrs[name])
        if dtype.kind == "f":  # JSON's 1e20 is not float32's
            with np.errstate(over="ignore"):
                fills = fills.astype(dtype)
        if len(fills := fills[fills == fills]):
            packing[name] = fills[0] if len(fills) == 1 else fills
    for name in (name for name in SCALES if attrs.get(name) is not None):
        values = _numbers(name, attrs[name])
        values = values if values.dtype.kind == "f" else values.astype(float)
        alike = len(set(values.tolist())) == 1
        packing[name] = values[0] if alike else _along_bands(name, values, shape, sample_axes)
    return packing


def decode(stored: Any, packing: Packing) -> Any:
    """A NumPy or Dask array's values, with NaN where there are none."""
    if not packing:
        return stored
    import xarray

    # xarray takes one scale for the whole array.
    banded = any(np.ndim(packing.get(name, 1)) for name in SCALES)
    attrs = {name: value for name, value in packing.items() if not (banded and name in SCALES)}
    dims = [f"axis_{at}" for at in range(stored.ndim)]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "variable .* has multiple fill values")
        values = xarray.decode_cf(xarray.Dataset({"values": (dims, stored, attrs)}))["values"].data
    if banded:
        values = values * packing.get("scale_factor", 1) + packing.get("add_offset", 0)
    return values


def decoded_dtype(dtype: np.dtype, ndim: int, packing: Packing) -> np.dtype:
    return decode(np.zeros((1,) * ndim, dtype), packing).dtype


def _text(value: Any) -> str:
    value = np.ravel(value)[0]
    return value.decode() if isinstance(value, bytes) else str(value)


def _numbers(name: str, value: Any) -> np.ndarray:
    values = np.ravel(value)
    if values.dtype.kind in "iuf":
        return values
    try:
        return np.array([_number(_text(item)) for item in values])
    except ValueError, struct.error:
        raise InputError(f"the attribute {name} is {value!r}, which is not a number") from None


def _number(text: str) -> float:
    return struct.unpack("<d", base64.b64decode(text))[0] if text.endswith("=") else float(text)


def _along_bands(
    name: str, values: np.ndarray, shape: tuple[int, ...], sample_axes: Collection[int]
) -> np.ndarray:
    axes = [at for at, n in enumerate(shape) if n == len(values) and at not in sample_axes]
    if len(axes) != 1:
        raise InputError(
            f"the attribute {name} has {len(values)} values, which fit {len(axes)} of the "
            f"features' axes in the shape {shape}, and must fit one: check sample_axis"
        )
    return values.reshape([-1 if at == axes[0] else 1 for at in range(len(shape))])
