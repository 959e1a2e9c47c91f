"""Per-sample results as xarray Datasets."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from dasksub.data.columns import Column, SampleAxes
from dasksub.data.coordinates import LEVEL, levels_of
from dasksub.data.finished import FinishedStore
from dasksub.data.nodes import MARK
from dasksub.data.outputs import Output
from dasksub.data.source import Source

if TYPE_CHECKING:
    import xarray


def in_memory(
    source: Source,
    columns: Mapping[str, Column],
    results: Mapping[str, Any],
    attrs: Mapping[str, Any],
    opened: Callable[[Any], Any] = lambda values: np.asarray(values[:]),
) -> xarray.Dataset:
    """What `open_dataset` would give if the results had been written to a group.

    `opened` gives the array that holds a coordinate's values.
    """
    import xarray

    dims, context = SampleAxes.of(source, columns)
    arrays = {
        name: ((*dims, *column.axes), source.fold(results[name]), {**context.attrs, **column.attrs})
        for name, column in columns.items()
    }
    coords = {
        name: (along, opened(values) if along else values, notes)
        for name, (along, values, notes) in context.coordinates.items()
    }
    return _with_levels(xarray.decode_cf(xarray.Dataset(arrays, coords, attrs)))


def open_dataset(output: Output) -> xarray.Dataset:
    """A published group, read lazily. It raises once the group is moved, replaced or damaged."""
    import xarray

    dataset = xarray.open_zarr(FinishedStore(output.location, output.folder), consolidated=True)
    for attrs in (dataset.attrs, *(each.attrs for each in dataset.variables.values())):
        attrs.pop(MARK, None)
    return _with_levels(dataset)


def _with_levels(dataset: xarray.Dataset) -> xarray.Dataset:
    """A MultiIndex is stored as its levels. Made again from them, it lets the result unstack."""
    for dim in dataset.dims:
        along = {
            name: found.attrs for name, found in dataset.coords.items() if found.dims == (dim,)
        }
        if len(levels := levels_of(along)) > 1 and dim not in dataset.coords:
            stacked: Any = {dim: levels}
            dataset = dataset.set_index(stacked)
    for found in dataset.coords.values():
        found.attrs.pop(LEVEL, None)
    return dataset
