"""From arrays whose axes of samples are known, of whatever origin, to batches."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from dasksub.conversion.contents import (
    BATCH_BYTES,
    Batch,
    Contents,
    feature_dims,
    shaped,
    view_keys,
)
from dasksub.conversion.entries import gathered
from dasksub.conversion.limits import require_room
from dasksub.conversion.options import NONE, Options, option
from dasksub.conversion.roles import Field, find
from dasksub.data.axes import grid_dims
from dasksub.data.context import Context
from dasksub.data.coordinates import ID, Coordinate
from dasksub.data.labels import UNLABELLED, values_for
from dasksub.data.maps import direction_of
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.data.source import DaskSource, ReadableSource, Source, spans
from dasksub.errors import InputError
from dasksub.report import listed

ARRAY_OPTIONS = ("variable", "sample_axis", "image_shape", "allow_missing_chunks")
COLUMN_OPTIONS = ("ids", "ignore", "keep")
# A batch grows up to this size so as not to decompress a file's chunks more than once.
_MAX_BATCH_BYTES = 256 << 20


def sample_contents(
    sources: Sequence[Source], options: Options, facts: dict[str, str], order: Any = "C"
) -> Contents:
    """Each source is a view. Labels not given by now are a column. `order` is a flat image's."""
    first, keys = sources[0], view_keys(len(sources))
    count, *line = first.sample_axes.values()
    dense = options.dense or bool(options.image_shape)
    for source in sources:
        require_room(options.out, source, count, dense)
    columns = _columns(sources, options)
    label = None if options.label_key is None else find(columns, options.label_key)
    ignored = [find(columns, key) for key in options.ignore or ()]
    settled = [find(columns, key) for key in options.keep or ()]
    kept = [column.at for column in columns if column not in (label, *ignored)]
    if columns and not kept:
        raise InputError("no column is left to be a feature")

    def batch_of(views: Sequence[Source], start: int, stop: int) -> Batch:
        batch = {}
        for key, source in zip(keys, views, strict=True):
            batch[key] = read_rows(source, start, stop)
            if dense or not source.is_sparse:
                values = as_dense(batch[key]).reshape(-1, *line, *source.shape[1:])
                batch[key] = shaped(values, 1 + len(line), options.image_shape, order)
        X = batch[keys[0]]
        if label:
            batch["y"] = as_dense(X[..., [label.at]])[..., 0]
        if label or ignored:
            batch["X"] = X[:, kept] if is_sparse(X) else X.take(kept, -1)
        return batch

    def batches() -> Iterator[Batch]:
        with ExitStack() as stack:
            views = [gathered(source, options.out, stack) for source in sources]
            for span in _batch_spans(views, first.n_rows // count, dense):
                yield batch_of(views, *span)

    if ignored:
        facts["features left out"] = listed(ignored)
    contents = Contents(batches(), facts, count, 1 + len(line), options.given_labels, str(label))
    contents.locations = [location for source in sources for location in source.locations]
    found, contents.array_attrs = _sample_context(first, keys)
    contents.coordinates = dict(found)
    contents.is_annotated = first.is_sparse and not dense and len(sources) == 1
    if not first.is_sparse:
        contents.unsettled = {
            i: columns[at] for i, at in enumerate(kept) if columns[at] not in settled
        }
    if first.feature_names is not None and (columns or (first.is_sparse and not keys[1:])):
        contents.feature_names = first.feature_names[kept or slice(None)].tolist()
    elif not (options.image_shape or first.is_table):
        for key, source in zip(keys, sources, strict=True):
            contents.coordinates |= _feature_coordinates(key, source, kept or slice(None))
    return contents


def matched(labels: Any, samples: Source) -> np.ndarray:
    """Labels of any kind, in the samples' order and shape, with None for the unlabelled."""
    values = values_for(samples, labels, "the labels")
    if (blank := getattr(labels, "attrs", {}).get(UNLABELLED)) is not None:
        values = np.where(values == blank, np.array(None), values.astype(object))
    return samples.fold(values.ravel())


def read_rows(source: Source, start: int, stop: int) -> Any:
    if isinstance(source, DaskSource):
        rows = source.array[start:stop].compute()
        return np.ma.filled(rows.astype(float), np.nan) if np.ma.isMaskedArray(rows) else rows
    assert isinstance(source, ReadableSource)
    return source.read(start, stop)


def _columns(sources: Sequence[Source], options: Options) -> list[Field]:
    """Those of a matrix, or the bands of a cube. Images and views have none."""
    first, unread = sources[0], np.empty(0)
    if options.ids not in (None, NONE):
        raise InputError(f"an array has no ids: leave a column out with {option('ignore')}")
    are_named = options.label_key is not None or options.ignore or options.keep
    if len(sources) > 1 or options.image_shape or first.n_features not in first.shape[1:]:
        if are_named:
            raise InputError("images and views have no columns to be labels, left out or kept")
        return []
    if first.is_sparse and not are_named:  # there may be millions
        return []
    names = [None] * first.n_features if first.feature_names is None else first.feature_names
    return [Field(at, name, unread) for at, name in enumerate(names)]


def _batch_spans(sources: Sequence[Source], line: int, dense: bool) -> list[tuple[int, int]]:
    """Runs of whole lines of so many samples, and of whole chunks if those are not too large."""
    line_bytes = line * sum(s.dense_row_bytes if dense else s.row_bytes for s in sources)
    lines, grain = max(1, BATCH_BYTES // line_bytes), max(1, max(s.grain for s in sources) // line)
    lines = min(max(1, lines // grain) * grain, max(lines, _MAX_BATCH_BYTES // line_bytes))
    return spans(sources[0].n_rows, lines * line)


def _sample_context(samples: Source, keys: Sequence[str]) -> Context:
    """An axis's own coordinate takes the axis's new name, and none takes one that is in use."""
    found, attrs = samples.context_along(samples.sample_axes)
    # Once it is renamed, only this attribute tells which way it runs.
    directed = {
        dim: found[dim]._replace(attrs={**direction_of(dim, found[dim].attrs), **found[dim].attrs})
        for dim, _ in samples.grid
        if dim in found
    }
    axes = dict(zip(samples.sample_axes, grid_dims(len(samples.sample_axes)), strict=True))
    features = (dim for key in keys for count in (1, 3) for dim in feature_dims(key, count))
    scalars = {name for name in found if not found[name].dims}
    taken = {"X", "y", *scalars.intersection([ID, *keys, *axes.values(), *features])}
    names = {name: f"{name}_coordinate" for name in taken} | axes
    renamed = Context({**found, **directed}, attrs).renamed(lambda name: names.get(name, name))
    if not samples.is_table:
        return renamed
    return Context({ID if k == "sample" else k: v for k, v in renamed.coordinates.items()})


def _feature_coordinates(key: str, source: Source, kept: Any) -> dict[str, Coordinate]:
    long = [at for at, length in enumerate(source.shape[1:]) if length > 1]
    return {
        dim: Coordinate((dim,), values[kept])
        for at, dim in zip(long, feature_dims(key, len(long)), strict=True)
        if source.feature_labels and (values := source.feature_labels[at]) is not None
    }
