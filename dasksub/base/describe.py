"""What a store holds, in a few facts."""

from typing import Any, Unpack

from dasksub.data.grids import GridSource
from dasksub.data.inputs import Reading
from dasksub.data.location import Location, PathLike
from dasksub.data.nodes import MARK, open_node
from dasksub.data.outputs import open_result
from dasksub.data.source import Source
from dasksub.data.sparse_zarr import SparseZarrSource
from dasksub.data.views import open_views
from dasksub.data.zarr_source import ZarrSource
from dasksub.report import Bytes, listed, times


def describe(path: PathLike, **reading: Unpack[Reading]) -> dict[str, Any]:
    """The first fact is named "data", "model" or "result"."""
    options = reading.get("storage_options")
    location = Location.of(path, options)
    node = open_node(location)
    mark: Any = node.attrs.get(MARK)
    kind = mark.get("kind", "data set") if isinstance(mark, dict) else "data set"
    if kind == "model":
        from dasksub.base.pipeline import as_model
        from dasksub.base.saving import load

        model = load(path, storage_options=options)
        return {"model": type(model).__name__, **as_model(model).summary()}
    if kind != "data set":
        group = open_result(location, kind)
        arrays = {name: f"{times(a.shape)} {a.dtype}".strip() for name, a in sorted(group.arrays())}
        return {"result": location, **arrays, **{k: v for k, v in group.attrs.items() if k != MARK}}

    views = open_views(node, **reading)
    first, stored = views.sources[0], list(map(_stored, views.sources))
    entries = [source.entries.total for source in views.sources if source.entries]
    return {
        "data": location if views.names else first.name,
        **({"views": listed(views.names)} if views.names else {}),
        "samples": times(first.sample_axes.values()) if first.grid else first.n_rows,
        "features": listed(times(source.shape[1:]) for source in views.sources),
        "dtype": listed(dict.fromkeys(source.dtype for source in stored)),
        "size": Bytes(sum(source.nbytes for source in views.sources)),
        **({"sparse entries": listed(f"{n:,}" for n in entries)} if entries else {}),
        "chunks": listed(times(source.chunks) for source in stored),
        "zarr format": stored[0].zarr_format,
    }


def _stored(source: Source) -> ZarrSource:
    stored = source.lines if isinstance(source, GridSource) else source
    stored = stored.values if isinstance(stored, SparseZarrSource) else stored
    assert isinstance(stored, ZarrSource)
    return stored
