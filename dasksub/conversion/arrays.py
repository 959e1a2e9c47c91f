"""Which way the samples lie in a file's named arrays."""

import itertools
import math
from dataclasses import replace
from typing import Literal

import numpy as np

from dasksub.conversion.contents import TEXT, Contents
from dasksub.conversion.options import Options, option, position
from dasksub.conversion.samples import ARRAY_OPTIONS, COLUMN_OPTIONS, sample_contents
from dasksub.conversion.variables import Variable, Variables
from dasksub.errors import InputError
from dasksub.report import listed, times

Axes = tuple[int, ...]


def array_contents(found: Variables, options: Options) -> Contents:
    options.allow_only("a file of arrays", *ARRAY_OPTIONS, *COLUMN_OPTIONS)
    found.reading = {"allow_missing_chunks": bool(options.allow_missing_chunks)}
    chosen = found.samples(options.variable, options.labels)
    views = [found.arrays[name] for name in chosen]
    for name, view in zip(chosen, views, strict=True):
        if view.dtype.kind not in "biuf" or len(view.shape) < 2 or not view.size:
            raise InputError(f"{name} is {times(view.shape)} {view.dtype}, not a real matrix")
    origin, labels, given = "", None, options.sample_axis
    if options.given_labels is not None:
        labels = np.asarray(options.given_labels)
    elif position(options.label_key, views[0].size) is None:
        origin, labels = found.labels(options.labels, chosen) or ("", None)
    elif len(views[0].shape) == 2:
        given = given or (0,)  # the labels are a column
    axes, reason = _orient(found, chosen, labels, given)
    order: Literal["C", "F"] = "F" if found.from_matlab else "C"
    shape = tuple(views[0].shape[axis] for axis in axes)
    if labels is not None:
        is_flat = labels.shape == (math.prod(shape),)
        options = replace(options, labels=labels.reshape(shape, order=order) if is_flat else labels)

    facts = {"read": found.inventory(chosen), "orientation": f"{_in_words(axes, views)}, {reason}"}
    # Trackers store trajectories as (x, y, 1) by point by frame.
    is_tracked = len(views) == 1 and len(views[0].shape) == 3 == views[0].shape[0] and axes == (1,)
    if is_tracked and ((points := views[0].whole(found.reading))[2] == 1).all():
        views, axes = [Variable(np.moveaxis(points[:2], 0, -1).reshape(*shape, -1))], (0,)
        facts["coordinates"] = "homogeneous; each sample is x1, y1, x2, y2, ... without the ones"
    sources = [view.along(axes, found.reading) for view in views]
    contents = sample_contents(sources, options, facts, order)
    contents.label_origin, used = origin or contents.label_origin, {*chosen, origin}
    if len(chosen) > 1:
        contents.attrs["view_names"] = chosen
    if labels is not None and labels.dtype.kind in "iuf":
        for name in found.class_names(len(np.unique(labels[labels >= 0])))[:1]:
            words = found.arrays[name].whole({}).ravel().astype(TEXT).tolist()
            contents.attrs["class_names"], used = words, {*used, name}
    left = [name for name in found.arrays if name not in used]
    if left := left + [f"{name} ({why})" for name, why in found.unread.items()]:
        facts["left out"] = listed(left)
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
        if list(axes) != sorted(axes):
            raise InputError(f"give the axes in order: {option('sample_axis', (*sorted(axes),))}")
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
