"""From a file's named arrays to samples: which way they lie, and reading them by slabs."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dasksub.conversion.contents import BATCH_BYTES, Batch, Contents, view_keys
from dasksub.conversion.limits import require_room
from dasksub.conversion.options import NONE, Options, option, position
from dasksub.conversion.roles import Field, doubts, refuse_hidden_labels
from dasksub.conversion.variables import Variable, Variables, read_rows
from dasksub.data.coordinates import Coordinate
from dasksub.data.source import Source, spans
from dasksub.errors import InputError
from dasksub.report import listed, times

# A batch grows up to this size so as not to decompress a file's chunks more than once.
_MAX_BATCH_BYTES = 256 << 20
_ROWS_EXAMINED, _COLUMNS_EXAMINED = 2000, 200
ARRAY_OPTIONS = ("variable", "sample_axis", "image_shape", "allow_missing_chunks")

Axes = tuple[int, ...]


def array_contents(found: Variables, options: Options) -> Contents:
    options.allow_only("a file of arrays", *ARRAY_OPTIONS, "ids", "ignore")
    found.reading = {"allow_missing_chunks": bool(options.allow_missing_chunks)}
    chosen = found.samples(options.variable, options.labels)
    views = [found.arrays[name] for name in chosen]
    for name, view in zip(chosen, views, strict=True):
        if view.dtype.kind not in "biuf" or len(view.shape) < 2 or not view.size:
            raise InputError(f"{name} is {times(view.shape)} {view.dtype}, not a real matrix")
        require_room(options.out, view.size, view.dtype, sparse=view.is_sparse)
    is_matrix = len(views) == 1 and len(views[0].shape) == 2
    if not is_matrix:
        options.allow_only("several views, or an array of more than two axes", *ARRAY_OPTIONS)
    elif options.ids not in (None, NONE):
        raise InputError(f"a matrix has no ids: leave a column out with {option('ignore')}")
    in_a_column = is_matrix and position(options.label_key, views[0].size) is not None
    origin, labels = "", options.given_labels
    if labels is not None:
        labels = np.asarray(labels)
    elif not in_a_column:
        origin, labels = found.labels(options.labels, chosen) or ("", None)
    given = options.sample_axis or ((0,) if in_a_column else None)
    axes, reason = _orient(found, chosen, labels, given)
    shape = tuple(views[0].shape[axis] for axis in axes)
    if labels is not None and labels.shape == (math.prod(shape),):
        labels = labels.reshape(shape, order="F" if found.from_matlab else "C")

    facts = {"read": found.inventory(chosen), "orientation": f"{_in_words(axes, views)}, {reason}"}
    batches = _batches(found, views, axes, options, facts)
    contents = Contents(batches, facts, shape[0], len(axes), labels, origin)
    used = {*chosen, origin, *_add_names(contents, found, chosen, origin)}
    left = [name for name in found.arrays if name not in used]
    if left := left + [f"{name} ({why})" for name, why in found.unread.items()]:
        facts["left out"] = listed(left)
    if is_matrix:
        take_columns(contents, views[0].shape[1 - axes[0]], options, in_a_column)
    return contents


def batch_spans(sources: Sequence[Source], line: int = 1) -> list[tuple[int, int]]:
    """Runs of whole lines of so many samples, and of whole chunks if those are not too large."""
    line_bytes = line * sum(source.row_bytes for source in sources)
    lines, grain = max(1, BATCH_BYTES // line_bytes), max(1, max(s.grain for s in sources) // line)
    lines = min(max(1, lines // grain) * grain, max(lines, _MAX_BATCH_BYTES // line_bytes))
    return spans(sources[0].n_rows, lines * line)


def shaped(values: np.ndarray, n_axes: int, image_shape: Any, order: Any = "C") -> np.ndarray:
    """Samples along the first so many axes, as images if asked, and without axes of length one."""
    features = [length for length in values.shape[n_axes:] if length > 1] or [1]
    if image_shape and math.prod(image_shape) != math.prod(features):
        raise InputError(f"{times(features)} features are not {times(image_shape)} pixels")
    return values.reshape(*values.shape[:n_axes], *(image_shape or features), order=order)


def take_columns(contents: Contents, width: int, options: Options, labelled: bool) -> None:
    """Take the labels, if `labelled`, and the ignored columns out of a matrix."""
    keys = [*(options.ignore or ()), *[options.labels] * labelled]
    if None in (places := [position(key, width) for key in keys]):
        key = keys[places.index(None)]
        raise InputError(f"{key!r} is not the number of one of the {width} columns")
    if places and options.image_shape:
        raise InputError(f"{option('image_shape')} cannot go with a column that is not a pixel")
    if not len(kept := np.delete(np.arange(width), np.array(places, int))):
        raise InputError("no column is left to be a feature")

    def without_them(batches: Iterable[Batch]) -> Iterator[Batch]:
        for at, rows in enumerate(batch["X"] for batch in batches):
            if at == 0 and rows.ndim == 2:
                some = kept[np.unique(np.linspace(0, len(kept) - 1, _COLUMNS_EXAMINED).astype(int))]
                head = rows[:: -(-len(rows) // _ROWS_EXAMINED), some].T.astype(float)
                columns = list(map(Field, some.tolist(), [None] * len(some), head))
                if options.labels is None and contents.labels is None:
                    refuse_hidden_labels(columns)
                contents.facts.update(doubts(columns))
            batch = {"X": rows.take(kept, 1) if places else rows}
            yield batch | ({"y": rows[:, places[-1]]} if labelled else {})

    contents.batches = without_them(contents.batches)
    if contents.feature_names:
        contents.feature_names = [contents.feature_names[at] for at in kept]
    if places and (found := contents.coordinates.get("feature")):
        contents.coordinates["feature"] = found._replace(values=found.values[kept])
    if labelled:
        contents.label_origin = f"column {places[-1]}"
    if options.ignore:
        contents.facts["columns left out"] = listed(places[: len(options.ignore)])


def _orient(
    found: Variables, chosen: list[str], labels: np.ndarray | None, given: Axes | None
) -> tuple[Axes, str]:
    """The axes along which the samples lie, and how that is known."""
    shapes = [found.arrays[name].shape for name in chosen]
    held, ndim = found.inventory(chosen), min(map(len, shapes))

    def lengths(axes: Axes) -> tuple[int, ...] | None:
        sizes = {tuple(shape[axis] for axis in axes) for shape in shapes}
        return sizes.pop() if len(sizes) == 1 else None

    if given is not None:
        axes = tuple(a % ndim for a in given if isinstance(a, int) and -ndim <= a < ndim)
        if not len(given) == len(set(axes)) < ndim:
            raise InputError(f"sample_axis={listed(given)} does not fit {held}")
        if not lengths(axes):
            raise InputError(f"the views differ in length along axis {listed(given)}: {held}")
        return axes, "as asked"
    choices: list[Axes] = [(axis,) for axis in range(ndim) if lengths((axis,))]
    reason = "the only axis that the views share"
    if labels is not None:
        ways = itertools.combinations(range(ndim), labels.ndim) if labels.ndim < ndim else ()
        choices = [axes for axes in ways if lengths(axes) == labels.shape]
        reason = "which matches the labels"
    if not choices:
        what = "one another" if labels is None else f"the {times(labels.shape)} labels"
        if labels is not None and labels.size - 1 in shapes[0]:
            what += ": if the first is a header, delete it"
        raise InputError(f"no axis of {held} matches {what}")
    if len(choices) == 1:
        return choices[0], reason
    if (usual := found.usual_axes) and (usual in choices or (labels is None and usual[1:])):
        return usual, f"as is usual; otherwise pass {option('sample_axis')}"
    raise InputError(f"nothing says which way the samples lie in {held}: {_advice(ndim)}")


def _advice(ndim: int) -> str:
    if ndim == 2:
        return (
            f"pass {option('sample_axis', 0)} for rows or 1 for columns; if it is a map of "
            f"classes, give it as {option('labels')} when converting its cube"
        )
    return (
        f"for a cube of pixels pass {option('sample_axis', (0, 1))} if its bands are last, "
        f"{option('sample_axis', (1, 2))} if first, or its map as {option('labels')}; for a stack "
        "of images pass one axis"
    )


def _in_words(axes: Axes, views: list[Variable]) -> str:
    if len(views[0].shape) == 2:
        return "samples are " + ("rows", "columns")[axes[0]]
    return f"samples lie along {'axis' if len(axes) == 1 else 'axes'} {listed(axes)}"


def _batches(
    found: Variables, views: list[Variable], axes: Axes, options: Options, facts: dict[str, str]
) -> Iterator[Batch]:
    sources = [view.along(axes[0], found.reading) for view in views]
    for view, source in zip(views, sources, strict=True):
        require_room(options.out, view.size, source.dtype, source.n_rows, view.is_sparse)
    # Trackers store trajectories as (x, y, 1) by point by frame.
    shape = views[0].shape
    homogeneous = len(views) == 1 and len(shape) == 3 and shape[0] == 3 and axes == (1,)
    if homogeneous := homogeneous and bool((views[0].whole(found.reading)[2] == 1).all()):
        facts["coordinates"] = "homogeneous; each sample is x1, y1, x2, y2, ... without the ones"
    order = "F" if found.from_matlab and options.image_shape else "C"

    def samples(view: Variable, source: Source, start: int, stop: int) -> np.ndarray:
        values = read_rows(source, start, stop)
        if view.is_transposed:
            values = values.transpose(0, *range(values.ndim - 1, 0, -1))
        values = np.moveaxis(np.moveaxis(values, 0, axes[0]), axes, range(len(axes)))
        if homogeneous:
            return values[:, :2].mT.reshape(len(values), -1)
        return shaped(values, len(axes), options.image_shape, order)

    for span in batch_spans(sources):
        parts = (samples(*view, *span) for view in zip(views, sources, strict=True))
        yield dict(zip(view_keys(len(views)), parts, strict=True))


def _add_names(contents: Contents, found: Variables, chosen: list[str], origin: str) -> list[str]:
    """Keep the names of views, classes, features and samples. Returns where they came from."""
    used = []

    def texts(length: int, *cues: str) -> list[str] | None:
        name, values = found.texts(length, *cues) or (origin, None)
        used.append(name)
        return None if name == origin else values

    n = contents.n_samples or 1
    if len(chosen) > 1:
        contents.attrs["view_names"] = texts(len(chosen), "view", "views") or chosen
    else:
        width = found.arrays[chosen[0]].size // n
        contents.feature_names = texts(width, "feature", "features", "columns")
    if contents.labels is not None and contents.labels.dtype.kind in "iuf":
        count = len(np.unique(contents.labels[contents.labels >= 0]))
        if classes := texts(count, "class", "classes", "target", "label"):
            contents.attrs["class_names"] = classes
    if contents.sample_ndim == 1 and (ids := texts(n, "id", "ids", "names", "files", "filenames")):
        contents.coordinates = {"id": Coordinate(("sample",), np.array(ids))}
    return used
