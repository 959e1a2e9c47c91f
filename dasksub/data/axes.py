"""Which of an array's axes hold the samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dasksub.errors import InputError

Axis = int | str | Sequence[int | str] | None


def grid_dims(count: int) -> tuple[str, ...]:
    """The names that mark axes as those of the samples, so that no option need say so."""
    usual = {1: ("sample",), 2: ("sample_row", "sample_column")}
    return usual.get(count) or tuple(f"sample_{at}" for at in range(count))


def dims_of(array: Any) -> tuple[str, ...] | None:
    """The names of the axes of a Zarr, xarray or HDF5 array, if they all have one."""
    if hasattr(array, "metadata"):
        names = getattr(array.metadata, "dimension_names", array.attrs.get("_ARRAY_DIMENSIONS"))
    elif hasattr(array, "is_scale"):  # netCDF-4 names an axis by the dataset attached to it
        names = [dim[0].name.rpartition("/")[2] if len(dim) else dim.label for dim in array.dims]
    else:
        names = list(map(str, array.dims))
    return tuple(names) if names and all(names) else None


def sample_axes(axis: Axis, ndim: int, dims: tuple[str, ...] | None) -> tuple[int, ...]:
    """Several axes keep their stored order, so that results have the shape of the input."""
    names = dims or ()
    if ndim == 0:
        raise InputError("the data is a single value, not an array of samples")
    if axis is None:
        named = (at for at, name in enumerate(names) if name.lower() in ("sample", "samples"))
        grids = (grid_dims(count) for count in range(ndim - 1, 1, -1))
        axis = next((grid for grid in grids if set(grid) <= set(names)), next(named, 0))
    asked = axis if isinstance(axis, tuple | list) else [axis]
    found = {names.index(one) for one in asked if isinstance(one, str) and one in names}
    numbers = (int(one) for one in asked if isinstance(one, int | np.integer))
    found |= {number % ndim for number in numbers if -ndim <= number < ndim}
    if not found or len(found) < len(asked):
        how_many = "one" if len(asked) == 1 else "different ones"
        raise InputError(
            f"sample_axis={axis!r} is not {how_many} of the data's axes: {dims or ndim}"
        )
    return tuple(sorted(found))


def first(items: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    """The items with that one moved to the front."""
    return (items[axis], *items[:axis], *items[axis + 1 :])
