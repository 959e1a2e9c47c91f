"""Labelled data is matched by its labels: put in the same order, or refused."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dasksub.data.coordinates import ID, Coordinates, counts_rows, index_along
from dasksub.data.source import Source
from dasksub.errors import InputError

# Coordinates agree if they differ by rounding: this share of their size, and of their least step.
_ROUNDING, _SHARE_OF_STEP = 1e-6, 0.25

FeatureLabels = Sequence[np.ndarray | None]


class Arrangement(NamedTuple):
    """How to lay out an array that has the shape `shape` as the samples are."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]  # its axis for each of the samples'
    orders: tuple[np.ndarray | None, ...]  # along each of the samples' axes

    def apply(self, values: np.ndarray) -> np.ndarray:
        """One value for each row of the samples."""
        values = values.reshape(self.shape).transpose(self.axes)
        for axis, order in enumerate(self.orders):
            values = values if order is None else values.take(order, axis)
        return values.ravel()

    def positions(self, rows: np.ndarray) -> np.ndarray:
        """Where in the flat array the values of these rows of the samples are."""
        places = np.unravel_index(rows, [self.shape[axis] for axis in self.axes])
        moved = [at if o is None else o[at] for at, o in zip(places, self.orders, strict=True)]
        return np.ravel_multi_index([moved[at] for at in np.argsort(self.axes)], self.shape)


def arrange(given: Source, samples: Source, what: str, by_labels: bool = True) -> Arrangement:
    """Match the rows of `given`, which errors call `what`, with those of the samples."""
    mine, theirs = given.sample_axes, samples.sample_axes
    shape, names = tuple(mine.values()), list(mine)
    if len(mine) != len(theirs) and 1 in (len(mine), len(theirs)):  # flat rows go line by line
        return Arrangement((given.n_rows,), (0,), (None,))
    named = given.dims and samples.dims and set(mine) == set(theirs)
    axes = tuple(map(names.index, theirs)) if named else tuple(range(len(mine)))
    if [shape[at] for at in axes] != list(theirs.values()):
        raise InputError(
            f"the samples lie along {theirs}, but {what} along {mine if given.dims else shape}"
        )
    orders: list[np.ndarray | None] = [None] * len(axes)
    if not by_labels or not ((found := given.coordinates()) or given.is_table):
        return Arrangement(shape, axes, tuple(orders))
    wanted = samples.coordinates()
    shared = sorted(found.keys() & wanted.keys())
    for at, dim in enumerate(theirs):
        have = _index(given, found, names[axes[at]], shared)
        need = None if have is None else _index(samples, wanted, dim, shared)
        if have is not None and need is not None:
            orders[at] = _order(have, need, what, dim)
    arrangement = Arrangement(shape, axes, tuple(orders))
    for name in shared:  # such as the latitudes of a swath, which is no regular grid
        if len(mine) > 1 and (found[name].dims, wanted[name].dims) == (tuple(mine), tuple(theirs)):
            here, there = arrangement.apply(found[name].decoded()), wanted[name].decoded().ravel()
            if here.dtype.kind == "f" and not np.allclose(here, there, _ROUNDING, 0, True):
                raise InputError(f"{what} and the samples differ in their coordinate {name!r}")
    return arrangement


def require_same_rows(view: Source, first: Source, what: str, by_labels: bool) -> None:
    """Views may be larger than memory, so they are not put in order here."""
    found = arrange(view, first, what, by_labels)
    if found.axes != tuple(sorted(found.axes)):
        raise InputError(
            f"the samples lie along {tuple(first.sample_axes)}, but in {what} along "
            f"{tuple(view.sample_axes)}: transpose it"
        )
    for dim, order in zip(first.sample_axes, found.orders, strict=False):
        if order is not None:
            at = int((order != np.arange(len(order))).argmax())
            raise InputError(
                f"{what} has the samples in another order along {dim!r}: the first view's number "
                f"{at} is its number {order[at]}. Put it in that order with reindex_like or reindex"
            )


def require_same_features(
    given: FeatureLabels, expected: FeatureLabels, where: str, of: str = ""
) -> None:
    """Features that are labelled on both sides must have the same labels, in the same order."""
    if len(given) != len(expected):  # images, against their flat rows
        return
    for axis, (mine, theirs) in enumerate(zip(given, expected, strict=True)):
        if mine is None or theirs is None or len(mine) != len(theirs):
            continue
        have, need = _comparable(pd.Index(mine), pd.Index(theirs))
        if (same := _equal(have, need)).all():
            continue
        reordered = _positions(have, need) is not None
        if not reordered and (counts_rows(have) or counts_rows(need)):
            continue
        at = int(same.argmin())
        raise InputError(
            f"column {at}{f' along axis {axis + 1}' if len(given) > 1 else ''}{of} is "
            f"{_shown(have[at])}, but was {_shown(need[at])} {where}: "
            + (
                "put the columns or bands in that order"
                if reordered
                else "select the same columns or bands, or pass the bare values if only the "
                "names differ"
            )
        )


def _index(source: Source, found: Coordinates, dim: str, shared: list[str]) -> pd.Index | None:
    index = index_along(found, dim, *shared, ID)
    return pd.RangeIndex(source.n_rows) if index is None and source.is_table else index


def _order(have: pd.Index, need: pd.Index, what: str, dim: str) -> np.ndarray | None:
    """Where each of `need` is in `have`, or None if they go by position."""
    have, need = _comparable(have, need)
    if (same := _equal(have, need)).all():
        return None
    order = _positions(have, need)
    by_position = "to match them by position, pass the bare values (.values)"
    if counts_rows(have) or counts_rows(need):
        if order is None:  # a count of the rows names none of them
            return None
        # One of them was shuffled, or both were and one was numbered afresh.
        raise InputError(
            f"the index of {what} and that of the samples are in different orders, and one only "
            f"counts the rows: to match them by index, sort both by it; {by_position}"
        )
    if order is None:
        absent = np.flatnonzero(~same & ~need.isin(have))
        cause = (
            f"the samples have {_shown(need[absent[0]])}, which is not in {what}"
            if len(absent)
            else "they are in different orders, and some repeat"
        )
        raise InputError(f"{what} and the samples differ along {dim!r}: {cause}; {by_position}")
    return order


def _comparable(one: pd.Index, other: pd.Index) -> tuple[pd.Index, pd.Index]:
    """A file's header or ids may spell as text the numbers that an array's coordinate holds."""

    def like(text: pd.Index, numbers: pd.Index) -> pd.Index:
        if text.nlevels > 1 or text.dtype.kind != "O" or numbers.dtype.kind not in "iuf":
            return text
        parsed = pd.to_numeric(text, errors="coerce")
        return text if parsed.hasnans else parsed

    return like(one, other), like(other, one)


def _tolerance(one: pd.Index, other: pd.Index) -> float:
    """Nothing, unless both are numbers and one is of floats."""
    kinds = {one.dtype.kind, other.dtype.kind}
    if "f" not in kinds or not kinds <= set("iuf") or one.hasnans or other.hasnans:
        return 0.0
    values = np.unique(other.to_numpy(float))
    step = np.diff(values).min(initial=np.inf)
    return float(min(_ROUNDING * np.abs(values).max(), _SHARE_OF_STEP * step))


def _equal(one: pd.Index, other: pd.Index) -> np.ndarray:
    if one.equals(other):
        return np.ones(len(one), bool)
    if tolerance := _tolerance(one, other):
        return np.abs(one.to_numpy(float) - other.to_numpy(float)) <= tolerance
    return one.to_flat_index().astype(object) == other.to_flat_index().astype(object)


def _positions(have: pd.Index, need: pd.Index) -> np.ndarray | None:
    """None unless the one is the other in another order."""
    if not have.is_unique or not need.is_unique or have.nlevels != need.nlevels:
        return None
    if _tolerance(have, need):
        order = have.argsort()[need.argsort().argsort()]
        return order if _equal(have[order], need).all() else None
    order = have.get_indexer(need)
    return order if (order >= 0).all() else None


def _shown(label: object) -> str:
    return repr(label) if isinstance(label, str) else str(label)
