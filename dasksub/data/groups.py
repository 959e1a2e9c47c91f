"""The arrays of a Zarr group, an HDF5 group or an xarray Dataset that are data."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath

from dasksub.data.annotated import is_column_group, numbered_location
from dasksub.data.axes import dims_of
from dasksub.data.context import DATASET
from dasksub.data.location import Location
from dasksub.data.nodes import MARK, encoding_of, open_node
from dasksub.data.retries import is_refusal
from dasksub.data.sparse_zarr import is_sparse_group
from dasksub.errors import InputError

# The attributes by which CF names the arrays that describe another.
_DESCRIBING = ("coordinates", "bounds", "climatology", "grid_mapping")


def is_a(data: Any, module: str, name: str) -> bool:
    """An isinstance check that does not pay for importing a library the user never did."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def opened(data: Any, options: dict[str, Any] | None) -> Any:
    """The array or group at a path or in a store. Anything else is given back."""
    if isinstance(data, str | os.PathLike):
        data = Location.of(data, options)
    if isinstance(data, Location):
        return open_node(numbered_location(data))
    return zarr.open(data, mode="r") if isinstance(data, Store | StorePath) else data


def is_group(data: Any) -> bool:
    """Whether it holds inputs. Those groups that AnnData makes of one matrix or column do not."""
    return (
        (isinstance(data, zarr.Group) and not is_sparse_group(data) and not is_column_group(data))
        or is_a(data, "xarray", "Dataset")
        or is_a(data, "h5py", "Group")
    )


def name_of(group: Any) -> str:
    if isinstance(group, zarr.Group):
        return str(Location.of_store(group.store_path) or "the group")
    return "the Dataset" if hasattr(group, "data_vars") else "the HDF5 group"


def data_in(group: Any) -> dict[str, Any]:
    """Its arrays, less the coordinates, their bounds and the map's projection."""
    if isinstance(group, zarr.Group):
        arrays = dict(sorted(group.arrays()))
    elif hasattr(group, "data_vars"):
        arrays = {str(name): _variable(group, name) for name in group.variables}
    else:
        arrays = {name: node for name, node in group.items() if hasattr(node, "dtype")}
    describing = set(map(str, getattr(group, "coords", ())))
    for holder in group, *arrays.values():
        describing |= _named_by(holder)
    describing.update(dim for array in arrays.values() for dim in dims_of(array) or ())
    return {name: array for name, array in arrays.items() if name not in describing}


def member(group: Any, name: str) -> Any:
    """The array of that name if it is data, and else None."""
    array = group.get(name)
    if array is None and name == "y" and encoding_of(group) == "anndata":
        # `convert` stores labels there. A plain column of that name is more often a position.
        column = group.get("obs/y")
        return column if is_column_group(column) and encoding_of(column) == "categorical" else None
    if is_sparse_group(array) or is_column_group(array):
        return array
    if not hasattr(array, "dtype"):
        return None
    if not isinstance(group, zarr.Group):
        return data_in(group).get(name)
    if MARK in array.attrs or not (dims := dims_of(array)):
        return array
    if name in dims:
        return None
    try:
        listed = dict(group.arrays())
    except OSError as error:
        if not is_refusal(error):
            raise
        listed = {}  # a server may give files by name, and yet not list a folder
    return None if any(name in _named_by(each) for each in (group, *listed.values())) else array


def matrices_in(group: Any) -> dict[str, Any]:
    """The arrays that could be samples. `y` is their labels, even where it is a map."""
    return {
        name: array
        for name, array in data_in(group).items()
        if array.ndim > 1 and array.dtype.kind in "biuf" and name != "y"
    }


def samples_in(group: Any) -> Any:
    """`X`, or else the only array that could be samples."""
    if (named := member(group, "X")) is not None and getattr(named, "ndim", 2) > 1:
        return named
    if encoding_of(group) == "anndata":
        raise InputError(
            f"{name_of(group)} has no dense X: `dasksub convert` reads a sparse one"
            if "X" in group and not isinstance(group, zarr.Group)
            else f"{name_of(group)} has no X: add layers/NAME or obsm/NAME to the path"
        )
    if len(found := matrices_in(group)) == 1:
        return found.popitem()[1]
    if found:
        raise InputError(
            f"{name_of(group)} holds several arrays that could be the samples: "
            f"{', '.join(sorted(found))}. Pass one of them, or add its name to the path"
        )
    unlisted = "none that are listed; if it has one, add the array's name to the path"
    raise InputError(
        f"{name_of(group)} holds no numeric array of two or more dimensions "
        f"(arrays: {', '.join(sorted(data_in(group))) or unlisted})"
    )


def _variable(dataset: Any, name: Any) -> Any:
    array = dataset[name].copy(deep=False)
    array.encoding = {**array.encoding, DATASET: dataset}
    return array


def _named_by(holder: Any) -> set[str]:
    notes: list[Mapping[str, Any]] = [holder.attrs, getattr(holder, "encoding", {})]
    values = (np.ravel(each[key]) for each in notes for key in _DESCRIBING if key in each)
    texts = (v.decode() if isinstance(v, bytes) else str(v) for many in values for v in many)
    return {name.rstrip(":") for text in texts for name in text.split()}
