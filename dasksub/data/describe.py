"""What a store holds, in a few facts."""

from typing import Any, Unpack

from dask.utils import format_bytes

from dasksub.data.inputs import Reading, open_node, open_samples
from dasksub.data.location import Location, PathLike
from dasksub.data.models import load
from dasksub.data.outputs import open_result
from dasksub.data.zarr_source import MARK, ZarrSource


def describe(path: PathLike, **reading: Unpack[Reading]) -> dict[str, Any]:
    options = reading.get("storage_options")
    location = Location.of(path, options)
    node = open_node(location)
    mark: Any = node.attrs.get(MARK)
    kind = mark.get("kind") if isinstance(mark, dict) else None
    if kind == "model":
        model = load(path, storage_options=options)
        return {"model": type(model).__name__, **model.summary()}
    if kind == "result":
        group = open_result(location, kind)
        arrays = {name: f"{_times(a.shape)} {a.dtype}" for name, a in sorted(group.arrays())}
        return {"result": location, **arrays, **{k: v for k, v in group.attrs.items() if k != MARK}}
    source = open_samples(node, **reading)
    assert isinstance(source, ZarrSource)
    return {
        "data": source.name,
        "samples": source.n_rows,
        "features": _times(source.shape[1:]),
        "dtype": source.dtype,
        "size": format_bytes(source.n_rows * source.row_bytes),
        "chunks": _times(source.chunks),
        "zarr format": source.zarr_format,
    }


def _times(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape))
