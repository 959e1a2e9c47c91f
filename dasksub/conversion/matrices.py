"""A bare matrix, which may have been saved with its labels or a counter among its features."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dasksub.conversion import columns
from dasksub.conversion.columns import Column
from dasksub.conversion.contents import Batch, Contents
from dasksub.conversion.request import NONE, Request, option
from dasksub.conversion.stored import Stored
from dasksub.errors import InputError
from dasksub.report import listed

_HEAD_VALUES, _SPREAD_RUNS, _COLUMNS_COMPARED = 1 << 20, 16, 200
_KEEP = f"to keep it, pass {option('ids', NONE)}"


class _Pattern(NamedTuple):
    meaning: str
    values: Callable[[int, int], np.ndarray]  # that it has from one row to another


def names_a_column(labels: Any) -> bool:
    return isinstance(labels, str | int | np.integer) and _is_position(labels)


def sort_out_columns(contents: Contents, matrix: Stored, axis: int, request: Request) -> None:
    """Take the labels and ignored columns out of the samples, and ask about any that may be."""
    width, noun = matrix.shape[1 - axis], ("column", "row")[axis]
    label = _position("labels", request.labels, width) if names_a_column(request.labels) else None
    left = {_position("ignore", key, width): "ignored" for key in request.ignore or ()}
    kept = np.setdiff1d(np.arange(width), [*left, *([] if label is None else [label])])
    patterns = _examine(contents, matrix, axis, kept, request) if len(kept) > 1 else {}
    left |= {at: f"{pattern.meaning}; {_KEEP}" for at, pattern in patterns.items()}
    kept = np.setdiff1d(kept, list(patterns))
    if len(kept) == width:
        return
    if not len(kept):
        raise InputError(f"no {noun} is left to be a feature")
    if request.image_shape:
        raise InputError(f"{option('image_shape')} cannot go with a {noun} that is not a pixel")

    def without_them(batches: Iterable[Batch]) -> Iterator[Batch]:
        done = 0
        for rows in (batch["X"] for batch in batches):
            for at, (meaning, values) in patterns.items():
                if not np.array_equal(rows[:, at], values(done, done + len(rows))):
                    raise InputError(
                        f"{noun} {at} is {meaning} only at first: {_KEEP}, or else "
                        + option("ignore", at)
                    )
            done += len(rows)
            yield {"X": rows.take(kept, 1)} | ({} if label is None else {"y": rows[:, label]})

    contents.batches = without_them(contents.batches)
    if contents.feature_names:
        contents.feature_names = [contents.feature_names[at] for at in kept]
    if label is not None:
        contents.label_origin = f"{noun} {label}"
    if left:
        contents.facts[f"{noun}s left out"] = listed(f"{at} ({why})" for at, why in left.items())


def _examine(
    contents: Contents, matrix: Stored, axis: int, kept: np.ndarray, request: Request
) -> dict[int, _Pattern]:
    """The first or last of the kept columns if, to judge by its first rows, it is no feature."""
    n_rows, noun = matrix.shape[axis], ("column", "row")[axis]
    places = kept[np.unique(np.linspace(0, len(kept) - 1, _COLUMNS_COMPARED).astype(int))]

    def rows(start: int, count: int) -> np.ndarray:
        slab = matrix.slab(axis, start, min(start + count, n_rows))
        return np.moveaxis(slab, axis, 0)[:, places].astype(float)

    count = int(np.clip(_HEAD_VALUES // matrix.shape[1 - axis], 50, 2000))
    head, found = rows(0, count), {}
    labels = contents.labels
    for end in (0, -1) if len(head) >= columns.MIN_ROWS_FOR_IDS and request.ids != NONE else ():
        values, at = head[:, end], int(places[end])
        if columns.is_counter(values):
            found[at] = _Pattern("a counter", partial(_counting, values[0]))
        elif labels is not None and np.ptp(values) and np.array_equal(values, labels[: len(head)]):
            found[at] = _Pattern("the same as the labels", lambda *span: labels[slice(*span)])
    numbers = np.arange(len(head))
    if n_rows > count and not np.ptp(head[:, [0, -1]], axis=0).all():  # it may be sorted by class
        starts, run = (
            np.linspace(count, n_rows - 1, _SPREAD_RUNS).astype(int),
            count // _SPREAD_RUNS,
        )
        head = np.vstack([head, *(rows(int(start), run) for start in starts)])
        numbers = np.hstack([numbers, *(np.arange(at, min(at + run, n_rows)) for at in starts)])
    free = [
        Column(int(at), None, head[:, i], noun) for i, at in enumerate(places) if at not in found
    ]
    if free and labels is None and request.labels is None:
        contents.facts |= columns.refuse_hidden_labels(free)
    elif free and request.ids != NONE:
        if labels is not None and labels.shape == (n_rows,):
            columns.refuse_recoded_labels(free, labels[numbers])
        contents.facts |= columns.doubts(free, unlabelled=False)
    return found


def _counting(first: float, start: int, stop: int) -> np.ndarray:
    return first + np.arange(start, stop)


def _is_position(key: Any) -> bool:
    return str(key).strip().removeprefix("-").isdecimal()


def _position(name: str, key: Any, width: int) -> int:
    if not (_is_position(key) and -width <= int(key) < width):
        raise InputError(f"{name}={key} must be the number of one of the {width} columns")
    return int(key) % width
