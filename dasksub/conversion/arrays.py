"""From a file's named arrays to samples: which way they lie, and reading them by slabs."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from dasksub.conversion.contents import BATCH_BYTES, Batch, Contents, view_keys
from dasksub.conversion.matrices import names_a_column, sort_out_columns
from dasksub.conversion.request import NONE, Request, option
from dasksub.conversion.stored import Stored
from dasksub.conversion.variables import Variables
from dasksub.data.source import spans
from dasksub.errors import InputError
from dasksub.report import listed, times

# A batch grows up to this size so as not to decompress a file's chunks more than once.
_MAX_BATCH_BYTES = 256 << 20

Axes = tuple[int, ...]


def read_arrays(found: Variables, request: Request) -> Contents:
    options = "variable", "sample_axis", "image_shape"
    request.allow_only("a file of arrays", *options, "ids", "ignore")
    chosen = found.samples(request.variable, request.labels)
    views = [found.arrays[name] for name in chosen]
    for name, view in zip(chosen, views, strict=True):
        if view.dtype.kind not in "biuf" or len(view.shape) < 2 or not view.size:
            raise InputError(f"{name} is {times(view.shape)} {view.dtype}, not a real matrix")
    is_table = len(views) == 1 and len(views[0].shape) == 2
    if not is_table:
        request.allow_only("several views, or an array of more than two axes", *options)
    elif request.ids not in (None, NONE):
        raise InputError(f"a matrix has no ids: leave a column out with {option('ignore')}")
    in_a_column = is_table and names_a_column(request.labels)
    labelled = ("", request.labels) if request.labels_given else None
    if not (labelled or in_a_column):
        labelled = found.labels(request.labels, chosen)
    origin, labels = labelled or ("", None)
    given = request.sample_axis or ((0,) if in_a_column else None)
    axes, reason = _orient(found, chosen, labels, given)
    shape = tuple(views[0].shape[axis] for axis in axes)
    if labels is not None and labels.shape == (math.prod(shape),):
        labels = labels.reshape(shape, order="F" if found.from_matlab else "C")

    facts = {"read": found.inventory(chosen), "orientation": f"{_in_words(axes, views)}, {reason}"}
    projective = len(views) == 1 and _is_projective(views[0], axes)
    if projective:
        facts["coordinates"] = "homogeneous; each sample is x1, y1, x2, y2, ... without the ones"
    contents = Contents(
        _batches(views, axes, projective, found.from_matlab, request.image_shape),
        facts,
        n_samples=shape[0],
        sample_ndim=len(axes),
        labels=labels,
        label_origin=origin,
    )
    used = {*chosen, origin, *_add_names(contents, found, chosen, origin)}
    left = [name for name in found.arrays if name not in used]
    if left := left + [f"{name} ({why})" for name, why in found.unread.items()]:
        facts["left out"] = listed(left)
    if is_table:
        sort_out_columns(contents, views[0], axes[0], request)
    return contents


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
    other = option("sample_axis", (0, 1) if ndim == 3 and labels is None else choices[1][0])
    if choices[0] == (0,) and not found.from_matlab:
        return (0,), f"as is usual; otherwise pass, say, {other}"
    raise InputError(f"nothing says which way the samples lie in {held}: {_advice(ndim)}")


def _advice(ndim: int) -> str:
    if ndim == 2:
        return (
            f"pass {option('sample_axis', 0)} for rows or 1 for columns; if it is a map of "
            f"classes, give it as {option('labels')} when converting its cube"
        )
    return (
        f"pass {option('sample_axis', (0, 1))} for a cube of pixels, one axis for a stack of "
        f"images, or the file of labels as {option('labels')}"
    )


def _in_words(axes: Axes, views: list[Stored]) -> str:
    if len(views[0].shape) == 2:
        return "samples are " + ("rows", "columns")[axes[0]]
    return f"samples lie along {'axis' if len(axes) == 1 else 'axes'} {listed(axes)}"


def _is_projective(view: Stored, axes: Axes) -> bool:
    """Whether it is (x, y, 1) by point by frame, as trackers store trajectories."""
    fits = len(view.shape) == 3 and view.shape[0] == 3 and axes == (1,)
    return fits and bool((view.slab(0, 2, 3) == 1).all())


def _batches(
    views: list[Stored],
    axes: Axes,
    projective: bool,
    from_matlab: bool,
    image_shape: tuple[int, int] | None,
) -> Iterator[Batch]:
    lead, k = axes[0], len(axes)
    n = views[0].shape[lead]
    row_bytes = sum(view.size * view.dtype.itemsize for view in views) // n
    rows = max(1, BATCH_BYTES // row_bytes)
    grain = max(view.chunks[lead] if view.chunks else 1 for view in views)
    rows = min(max(1, rows // grain) * grain, max(rows, _MAX_BATCH_BYTES // row_bytes))

    def samples(view: Stored, start: int, stop: int) -> np.ndarray:
        values = np.moveaxis(view.slab(lead, start, stop), axes, range(k))
        if projective:
            return values[:, :2].mT.reshape(len(values), -1)
        features = [length for length in values.shape[k:] if length > 1] or [1]
        if image_shape and math.prod(image_shape) != math.prod(features):
            raise InputError(f"{times(features)} features are not {times(image_shape)} pixels")
        # MATLAB flattens an image column by column.
        order: Any = "F" if from_matlab and image_shape else "C"
        return values.reshape(*values.shape[:k], *(image_shape or features), order=order)

    for span in spans(n, rows):
        yield dict(zip(view_keys(len(views)), (samples(v, *span) for v in views), strict=True))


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
        contents.ids = np.array(ids, object)
    return used
