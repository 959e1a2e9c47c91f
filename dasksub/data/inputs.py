"""Turn whatever a user passes as data into a `Source`, or say why it cannot be one."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np
import scipy.sparse
import zarr
from dask.task_spec import DataNode
from zarr.abc.store import Store
from zarr.storage import LocalStore, StorePath

from dasksub.data import coordinates
from dasksub.data.grids import as_grid, grid_dims
from dasksub.data.location import Location
from dasksub.data.nodes import MARK, open_node
from dasksub.data.retries import is_refusal
from dasksub.data.source import ArraySource, DaskSource, Source
from dasksub.data.zarr_source import ZarrSource, packing_of, unpack
from dasksub.errors import InputError

_NUMERIC = "biuf"

Axis = int | str | Sequence[int | str] | None


class Reading(TypedDict, total=False):
    """How to read an input. Everything that takes data takes these keywords."""

    # One axis or, for a cube, several. Default: those named for samples, or else the first.
    sample_axis: Axis
    allow_missing_chunks: bool  # accept whole samples that a Zarr store never wrote
    storage_options: dict[str, Any] | None  # for fsspec, when the input is a URL
    output_options: dict[str, Any] | None  # the same for `out`. Default: `storage_options`


def open_samples(data: Any, **reading: Unpack[Reading]) -> Source:
    """A non-empty source of real numbers with samples along one axis and features on the rest."""
    source = open_source(data, **reading)
    if source.dtype.kind == "c":
        raise InputError(f"Complex data not supported: {source.name} holds {source.dtype}")
    if isinstance(data, list | tuple) and source.dtype.kind == "U" and len(source.shape) == 1:
        raise InputError(f"this takes one input, but was given {len(data)}")
    if source.dtype.kind not in _NUMERIC:
        raise InputError(f"{source.name} holds {source.dtype}, not real numbers")
    if len(source.shape) < 2:
        raise InputError(
            f"{source.name} has shape {source.shape}, but needs an axis of samples and one of "
            "features. Reshape your data with reshape(1, -1) if it is one sample"
        )
    for count, what in (source.n_rows, "sample"), (source.n_features, "feature"):
        if count == 0:
            raise InputError(
                f"{source.name} is empty: 0 {what}(s) (shape={source.shape}) while a minimum of 1 "
                "is required."
            )
    return source


def open_source(data: Any, **reading: Unpack[Reading]) -> Source:
    """Any array as a source, one-dimensional or of text too."""
    if unknown := reading.keys() - Reading.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    axis = reading.get("sample_axis")
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        data = Location.of(data, reading.get("storage_options"))
    if isinstance(data, Location):
        data = open_node(data)
    elif isinstance(data, Store | StorePath):
        data = zarr.open(data, mode="r")
    if isinstance(data, zarr.Group):
        data = _array_in(data)
    if isinstance(data, zarr.Array):
        return _from_zarr(data, axis, reading)
    if _is(data, "xarray", "Dataset"):
        data = data[_choose(dict(data.data_vars), "the Dataset")]
    if _is(data, "xarray", "DataArray"):
        return _from_xarray(data, axis)
    if _is(data, "pandas", "DataFrame") or _is(data, "dask.dataframe", "DataFrame"):
        return _from_table(data, axis)
    return _from_array(data, axis)


def _is(data: Any, module: str, name: str) -> bool:
    """An isinstance check that does not pay for importing a library the user never did."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _array_in(group: zarr.Group) -> zarr.Array:
    # Asking for X by name also works on servers that cannot list a folder.
    if isinstance(named := group.get("X"), zarr.Array) and named.ndim > 1:
        return named
    arrays = dict(group.arrays())
    return arrays[_choose(arrays, str(Location.of_store(group.store_path) or "the group"))]


def _choose(arrays: Mapping[Any, Any], holder: str) -> Any:
    """The name of the array that holds the samples."""
    names = sorted(
        (name for name, a in arrays.items() if a.ndim > 1 and a.dtype.kind in _NUMERIC), key=str
    )
    if "X" in names or len(names) == 1:
        return "X" if "X" in names else names[0]
    if names:
        raise InputError(
            f"{holder} holds several arrays that could be the samples: "
            f"{', '.join(map(str, names))}. Pass one of them, or add its name to the path"
        )
    found = ", ".join(sorted(map(str, arrays))) or "none"
    raise InputError(f"{holder} holds no numeric array of two or more dimensions (arrays: {found})")


def _sample_axes(axis: Axis, ndim: int, dims: tuple[str, ...] | None) -> tuple[int, ...]:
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


def _first(items: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    return (items[axis], *items[:axis], *items[axis + 1 :])


def _feature_dim(dims: tuple[str, ...] | None, axes: tuple[int, ...]) -> str | None:
    """The name of the features' axis, if they have just one."""
    others = [dim for at, dim in enumerate(dims or ()) if at not in axes]
    return others[0] if len(others) == 1 else None


def _names_along(found: coordinates.Coordinates, dim: str) -> np.ndarray | None:
    """The features' names, if the coordinates of their axis give them as text."""
    for values in (found[name].values for name in (dim, coordinates.FEATURE_NAME) if name in found):
        if values.dtype.kind not in "OUTS":
            continue
        if isinstance(values, zarr.Array):
            stored = _from_zarr(values, 0, {"allow_missing_chunks": MARK not in values.attrs})
            assert isinstance(stored, ZarrSource)
            values = stored.read(0, stored.n_rows)
        texts = np.asarray(values).ravel().tolist()
        names = [text.decode() if isinstance(text, bytes) else text for text in texts]
        if all(isinstance(name, str) for name in names):
            return np.array(names, object)
    return None


def _from_zarr(array: zarr.Array, axis: Axis, reading: Reading) -> Source:
    path, location = array.store_path, Location.of_store(array.store_path)
    if location and isinstance(path.store, LocalStore):
        path = location.store()
    dims = coordinates.dims_of(array)
    axes, options = _sample_axes(axis, array.ndim, dims), reading.get("storage_options")
    axis = axes[0]
    packing = packing_of(array) if array.dtype.kind in _NUMERIC else {}
    names = None
    may_be_named = MARK not in array.attrs or "coordinates" in array.attrs
    if may_be_named and (dim := _feature_dim(dims, axes)):
        names = _names_along(_zarr_coordinates(array, (dim,), options), dim)
    source = ZarrSource(
        shape=_first(array.shape, axis),
        dtype=unpack(np.zeros((1, 1), array.dtype), packing).dtype,
        name=str(location or "the Zarr array"),
        dims=dims and _first(dims, axis),
        feature_names=names,
        locations=(location,) if location else (),
        coordinates=partial(_zarr_coordinates, array, tuple(dims[at] for at in axes), options)
        if dims
        else dict,
        path=path,
        zarr_format=array.metadata.zarr_format,
        axis=axis,
        chunks=_first(array.chunks, axis),
        packing=packing,
        allow_missing_chunks=reading.get("allow_missing_chunks", False),
        mark=array.attrs.get(MARK),
    )
    return as_grid(source, axes)


def _zarr_coordinates(
    array: zarr.Array, dims: tuple[str, ...], options: dict[str, Any] | None
) -> coordinates.Coordinates:
    path = array.store_path
    if path.path:
        path = StorePath(path.store, path.path.rpartition("/")[0])
    elif location := Location.of_store(path):
        path = Location(os.path.dirname(location.url), options or location.options).store()
    try:
        group = zarr.open_group(path, mode="r", use_consolidated=False)
    except Exception as error:
        if isinstance(error, ValueError) or is_refusal(error):  # the array stands alone
            return {}
        raise
    return coordinates.beside(array, group, dims)


def _from_xarray(array: Any, axis: Axis) -> Source:
    dims = tuple(map(str, array.dims))
    axes = _sample_axes(axis, array.ndim, dims)
    if array.chunks is None and "preferred_chunks" in array.encoding:
        array = array.chunk({})  # still on disk: `.data` would load it all
    found = partial(coordinates.of_xarray, array, tuple(dims[at] for at in axes))
    lines = _from_array(array.data, axes[0])
    if dim := _feature_dim(dims, axes):
        names = _names_along(coordinates.of_xarray(array, (dim,)), dim)
        lines = replace(lines, feature_names=names)
    return as_grid(replace(lines, dims=_first(dims, axes[0]), coordinates=found), axes)


def _from_table(table: Any, axis: Axis) -> Source:
    if text := [name for name, dtype in table.dtypes.items() if dtype.kind not in _NUMERIC]:
        raise InputError(f"these columns are not numeric: {', '.join(map(str, text))}")
    if not all(isinstance(dtype, np.dtype) for dtype in table.dtypes) or table.dtypes.nunique() > 1:
        table = table.astype(np.float64)
    lazy = hasattr(table, "to_dask_array")
    source = _from_array(table.to_dask_array(lengths=True) if lazy else table.to_numpy(), axis)
    if axis not in (None, 0, -2):
        return source
    if not lazy:
        source = replace(source, coordinates=partial(coordinates.of_table, table))
    if all(isinstance(name, str) for name in table.columns):
        return replace(source, feature_names=np.asarray(table.columns, object))
    return source


def _from_array(array: Any, axis: Axis) -> Source:
    if _is(array, "dask.array", "Array"):
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        axes = _sample_axes(axis, array.ndim, None)
        array = np.moveaxis(array, axes[0], 0)
        locations = tuple(filter(None, _stores_of(array)))
        lazy = DaskSource(shape=array.shape, dtype=array.dtype, array=array, locations=locations)
        return as_grid(lazy, axes)
    if scipy.sparse.issparse(array):
        axes = _sample_axes(axis, array.ndim, None)
        array = scipy.sparse.csr_array(array.T if axes[0] else array)
        return as_grid(ArraySource(shape=array.shape, dtype=array.dtype, array=array), axes)
    if np.ma.is_masked(array):
        array = np.ma.filled(array.astype(float), np.nan)
    try:
        array = np.asarray(array)
        if array.dtype in (object, np.longdouble) and array.ndim > 1:
            array = array.astype(np.float64)
    except ValueError as error:
        raise InputError(f"the data is not an array of numbers: {error}") from None
    axes = _sample_axes(axis, array.ndim, None)
    if axes[0]:
        array = np.moveaxis(array, axes[0], 0)
    return as_grid(ArraySource(shape=array.shape, dtype=array.dtype, array=array), axes)


def _stores_of(array: Any) -> list[Location | None]:
    """The stores that `dask.array.from_zarr`, xarray or dasksub put into a Dask array's graph."""
    found = []
    for name, layer in array.dask.layers.items():
        inlined = [value for value, index in getattr(layer, "indices", ()) if index is None]
        for value in layer.values() if name.startswith("original-") else inlined:
            value = value.value if isinstance(value, DataNode) else value
            # xarray wraps its backend array in several layers of lazy indexing.
            while not isinstance(value, zarr.Array) and hasattr(value, "array"):
                value = value.array
            value = value.get_array() if hasattr(value, "get_array") else value
            if isinstance(value, zarr.Array):
                found.append(Location.of_store(value.store_path))
            elif isinstance(value, Location):
                found.append(value)
    return found
