"""Turn whatever a user passes as data into a `Source`, or say why it cannot be one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypedDict, Unpack

import numpy as np
import pandas as pd
import zarr

from dasksub.data import coordinates, groups
from dasksub.data.annotated import from_column_group, with_names, with_stored_names
from dasksub.data.axes import Axis, first, sample_axes
from dasksub.data.compat import chunk_type_of, origins_of
from dasksub.data.context import Context
from dasksub.data.decoding import FILLS, decode, packing_of
from dasksub.data.grids import as_grid
from dasksub.data.groups import is_a
from dasksub.data.hdf5_source import from_hdf5
from dasksub.data.location import Location
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.data.source import ArraySource, DaskSource, Source
from dasksub.data.sparse_sources import from_scipy, from_sparse_chunks
from dasksub.data.sparse_zarr import from_sparse_group, is_sparse_group
from dasksub.data.zarr_source import from_zarr
from dasksub.errors import InputError

_NUMERIC = "biuf"


class Reading(TypedDict, total=False):
    """How to read an input. Everything that takes data takes these keywords."""

    # One axis or, for a cube, several. Default: those named for samples, or else the first.
    sample_axis: Axis
    allow_missing_chunks: bool  # read what a store never wrote as its fill value
    allow_missing_features: bool  # read as zero the genes of a model that AnnData queries lack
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
    if isinstance(data, Source):
        return data
    axis, options = reading.get("sample_axis"), reading.get("storage_options")
    lenient = reading.get("allow_missing_chunks", False)
    data = as_pandas(groups.opened(data, options))
    if groups.is_group(data):
        data = groups.samples_in(data)
    if isinstance(data, zarr.Array | zarr.Group):
        return _from_node(data, axis, lenient, options)
    if is_a(data, "anndata", "AnnData"):
        return _from_anndata(data, reading)
    if is_a(data, "h5py", "Dataset"):
        return from_hdf5(data, axis, lenient)
    if isinstance(data, pd.DataFrame) or is_a(data, "dask.dataframe", "DataFrame"):
        return _from_table(data, axis)
    if isinstance(data, pd.Series) or is_a(data, "dask.dataframe", "Series"):
        return _with_index(_from_array(_values_of(data), axis), data.index)
    if hasattr(data, "attrs") and hasattr(data, "__array__") and not hasattr(data, "coords"):
        import xarray  # for a bare variable, of xarray or of h5netcdf

        data = xarray.DataArray(
            data if hasattr(data, "dims") else data[...], attrs=dict(data.attrs)
        )
    if is_a(data, "xarray", "DataArray"):
        return _from_xarray(data, axis)
    return _from_array(data, axis)


def open_values(data: Any, **reading: Unpack[Reading]) -> Source:
    """One value for each sample, such as labels: every axis is one of the samples'."""
    reading["sample_axis"] = tuple(range(len(getattr(data, "shape", ())) or 1))
    return open_source(data, **reading)


def as_pandas(data: Any) -> Any:
    """An Arrow or Polars table as a DataFrame. Anything else is given back."""
    if is_a(data, "pyarrow", "Table") or is_a(data, "pyarrow", "RecordBatch"):
        return data.to_pandas()
    if is_a(data, "polars", "DataFrame"):  # its own `to_pandas` needs Arrow
        return pd.DataFrame({column.name: column.to_numpy() for column in data.iter_columns()})
    return data


def _from_node(node: Any, axis: Axis, lenient: bool, options: dict[str, Any] | None) -> Source:
    if isinstance(node, zarr.Array):
        source = from_zarr(node, axis, lenient, options)
        if source.grid or source.dims or node.ndim > 2:
            return source
        along = sample_axes(axis, node.ndim, None)[0]
    elif is_sparse_group(node):
        source = from_sparse_group(node, along := _matrix_axis(axis, 2), lenient)
    else:
        source, along = from_column_group(node, lenient), 0
    return with_stored_names(source, node, along, options)


def _from_anndata(data: Any, reading: Reading) -> Source:
    if (matrix := data.X) is None:
        raise InputError("the AnnData has no X: pass one of its layers or of its obsm")
    if isinstance(stored := getattr(matrix, "group", None), zarr.Group):
        matrix = stored
    elif stored is not None:
        raise InputError(
            "the AnnData's sparse X is still in its HDF5 file: load it with to_memory(), or make "
            "a store of the file with `dasksub convert`"
        )
    axis = _matrix_axis(reading.get("sample_axis"), 2)
    return with_names(open_source(matrix, **reading), data, axis)


def _matrix_axis(axis: Axis, ndim: int) -> int:
    if ndim != 2 or len(axes := sample_axes(axis, ndim, None)) > 1:
        raise InputError(
            "sparse data and AnnData must have one axis of samples and one of features"
        )
    return axes[0]


def _from_xarray(array: Any, axis: Axis) -> Source:
    dims = tuple(map(str, array.dims))
    axes = sample_axes(axis, array.ndim, dims)
    if array.chunks is None and "preferred_chunks" in array.encoding:
        array = array.chunk({})  # still on disk: `.data` would load it all
    values = decode(array.data, packing_of(array.attrs, array.shape, array.dtype, axes))
    features = [dim for at, dim in enumerate(dims) if at not in axes]
    # Decoding, here or when xarray opened it, turns integers with a fill value into floats.
    masked = any(name in array.encoding for name in FILLS) and "dtype" in array.encoding
    lines = replace(
        _from_array(values, axes[0]),
        dims=first(dims, axes[0]),
        masked_dtype=np.dtype(array.encoding["dtype"]) if masked else array.dtype,
        feature_labels=coordinates.labels_along(coordinates.of_xarray(array, features), features),
        coordinates=partial(coordinates.of_xarray, array, [dims[at] for at in axes]),
        context=partial(Context.of_xarray, array),
    )
    return as_grid(lines, axes)


def _from_table(table: Any, axis: Axis) -> Source:
    if text := [name for name, dtype in table.dtypes.items() if dtype.kind not in _NUMERIC]:
        raise InputError(f"these columns are not numeric: {', '.join(map(str, text))}")
    if not all(isinstance(dtype, np.dtype) for dtype in table.dtypes) or table.dtypes.nunique() > 1:
        table = table.astype(np.float64)
    source, axes = _from_array(_values_of(table), axis), sample_axes(axis, 2, None)
    if len(axes) > 1:
        return source
    samples, features = first((table.index, table.columns), axes[0])
    features = features.compute() if hasattr(features, "compute") else features
    return replace(_with_index(source, samples), feature_labels=(coordinates.labels_of(features),))


def _values_of(table: Any) -> Any:
    return (
        table.to_dask_array(lengths=True)
        if hasattr(type(table), "to_dask_array")
        else table.to_numpy()
    )


def _with_index(source: Source, index: Any) -> Source:
    return replace(source, coordinates=partial(coordinates.of_index, index), is_table=True)


def _from_array(array: Any, axis: Axis) -> Source:
    if is_a(array, "dask.array", "Array"):
        if np.isnan(array.shape).any():
            array = array.copy().compute_chunk_sizes()
        locations = tuple(filter(None, _stores_of(array)))
        if is_sparse(chunk_type_of(array)):
            return from_sparse_chunks(array, _matrix_axis(axis, array.ndim), locations)
        axes = sample_axes(axis, array.ndim, None)
        array = np.moveaxis(array, axes[0], 0)
        lazy = DaskSource(shape=array.shape, dtype=array.dtype, array=array, locations=locations)
        return as_grid(lazy, axes)
    if is_sparse(array) and array.ndim > 1:
        return from_scipy(array, _matrix_axis(axis, array.ndim))
    array = as_dense(array)
    # NumPy would go through such a thing item by item, which for some takes for ever.
    if hasattr(array, "__getitem__") and not (
        isinstance(array, Sequence) or hasattr(array, "__array__")
    ):
        raise InputError(f"dasksub does not read data of the type {type(array).__name__}")
    try:
        array = np.asanyarray(array)
        array = np.ma.filled(array.astype(float), np.nan) if np.ma.is_masked(array) else array
        array = np.asarray(array)
        if array.dtype in (object, np.longdouble) and array.ndim > 1:
            array = array.astype(np.float64)
    except ValueError as error:
        raise InputError(f"the data is not an array of numbers: {error}") from None
    axes = sample_axes(axis, array.ndim, None)
    if axes[0]:
        array = np.moveaxis(array, axes[0], 0)
    return as_grid(ArraySource(shape=array.shape, dtype=array.dtype, array=array), axes)


def _stores_of(array: Any) -> list[Location | None]:
    found = (
        Location.of_store(v.store_path) if isinstance(v, zarr.Array) else v
        for v in origins_of(array)
    )
    return [value for value in found if isinstance(value, Location)]
