"""What Zarr, Dask and xarray give no public interface for. `test_compat.py` watches each."""

from collections.abc import Iterator
from typing import Any

from dask.task_spec import DataNode
from zarr.core.sync import sync
from zarr.storage import WrapperStore

__all__ = ["ORIGIN_LAYER", "chunk_type_of", "origins_of", "stored_roots", "sync", "unwrapped"]

# How Dask names the layer that holds the array which a Dask array was made from.
ORIGIN_LAYER = "original-"


def unwrapped(store: Any) -> Any:
    while isinstance(store, WrapperStore):
        store = store._store
    return store


def chunk_type_of(array: Any) -> Any:
    """An empty array of the type that a Dask array says its chunks have."""
    return array._meta


def origins_of(array: Any) -> Iterator[Any]:
    """The objects that `from_array`, `from_zarr`, xarray or dasksub put in a Dask array's graph."""
    for name, layer in array.dask.layers.items():
        inlined = [value for value, index in getattr(layer, "indices", ()) if index is None]
        for value in layer.values() if name.startswith(ORIGIN_LAYER) else inlined:
            value = value.value if isinstance(value, DataNode) else value
            # xarray wraps its backend array in several layers of lazy indexing.
            while type(value).__module__.startswith("xarray.") and hasattr(value, "array"):
                value = value.array
            yield value.get_array() if hasattr(value, "get_array") else value


def stored_roots(array: Any) -> int:
    """How many of a Dask array's first steps read something other than a NumPy array."""
    roots = [name for name, needs in array.dask.dependencies.items() if not needs]
    return sum(not name.startswith("array-") for name in roots)
