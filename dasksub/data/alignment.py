"""Labelled data is matched by its labels: put in the same order, or refused."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dasksub.data.coordinates import ID, Coordinates, counts_rows, indexes_along
from dasksub.data.source import Source
from dasksub.errors import InputError

# Coordinates agree if they differ by rounding: this share of their size, and of their least step.
_ROUNDING, _SHARE_OF_STEP = 1e-6, 0.25

_BY_POSITION = "to match them by position, pass the bare values (.values)"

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
    found = given.coordinates() if by_labels else {}
    wanted = samples.coordinates() if found or (by_labels and given.is_table) else {}
    if len(mine) != len(theirs) and 1 in (len(mine), len(theirs)):
        have, need = _stacked(given, found), _stacked(samples, wanted)
        # Flat rows go line by line, unless they are a grid that was stacked.
        same = have is not None and need is not None and set(have.names) == set(need.names)
        order = _order(have, need, what, ", ".join(theirs), False) if same else None
        return Arrangement((given.n_rows,), (0,), (order,))
    # Axes of one name go together, and the others in turn.
    names, shape = list(mine), tuple(mine.values())
    shared = [name for name in names if name in theirs and given.dims and samples.dims]
    others = iter([at for at, name in enumerate(names) if name not in shared])
    axes = tuple(names.index(dim) if dim in shared else next(others, 0) for dim in theirs)
    if len(mine) != len(theirs) or [shape[at] for at in axes] != list(theirs.values()):
        raise InputError(
            f"the samples lie along {theirs}, but {what} along {mine if given.dims else shape}"
        )
    if not by_labels:
        return Arrangement(shape, axes, (None,) * len(axes))
    orders = tuple(
        _order_along(_Axis.of(given, found, names[at]), _Axis.of(samples, wanted, dim), what)
        for at, dim in zip(axes, theirs, strict=True)
    )
    arrangement = Arrangement(shape, axes, orders)
    for name in found.keys() & wanted.keys():  # such as a swath's latitudes, which are no grid
        if len(mine) > 1 and (found[name].dims, wanted[name].dims) == (tuple(mine), tuple(theirs)):
            here, there = arrangement.apply(found[name].decoded()), wanted[name].decoded().ravel()
            if here.dtype.kind == "f" and not np.allclose(here, there, _ROUNDING, 0, True):
                raise InputError(f"{what} and the samples differ in their coordinate {name!r}")
    return arrangement


def labelled_among(views: Sequence[Source]) -> Source:
    """The view to match others with: the first that says which its samples are."""
    if len(views) == 1:
        return views[0]
    named = (view for view in views if view.coordinates())
    return next(named, None) or next((view for view in views if view.is_table), views[0])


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
                f"{what} has the samples in another order along {dim!r}: their number "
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


class _Axis(NamedTuple):
    dim: str
    own: pd.Index | None
    others: dict[str, pd.Index]
    is_table: bool

    @classmethod
    def of(cls, source: Source, found: Coordinates, dim: str) -> _Axis:
        others = indexes_along(found, dim)
        index = others.pop(dim, others.get(ID))
        if index is None and source.is_table:
            index = pd.RangeIndex(source.n_rows)
        return cls(dim, index, others, source.is_table)

    @property
    def keys(self) -> list[pd.Index]:
        """The coordinates that could tell the samples apart."""
        indexes = [index for index in (self.own, *self.others.values()) if index is not None]
        return [index for index in indexes if index.is_unique and not counts_rows(index)]


def _stacked(source: Source, found: Coordinates) -> Any:
    """The samples' places as a MultiIndex, if they have that or lie on a labelled grid."""
    indexes = [indexes_along(found, dim).get(dim) for dim in source.sample_axes]
    if any(index is None for index in indexes):
        return None
    if len(indexes) == 1:
        return indexes[0] if isinstance(indexes[0], pd.MultiIndex) else None
    return pd.MultiIndex.from_product(indexes, names=list(source.sample_axes))


def _order_along(given: _Axis, wanted: _Axis, what: str) -> np.ndarray | None:
    """By any two keys that hold the same labels, or else by the axes' own indexes."""
    pairs = (_comparable(have, need) for have in given.keys for need in wanted.keys)
    order = next((at for pair in pairs if (at := _positions(*pair)) is not None), None)
    if order is not None:
        order = None if (order == np.arange(len(order))).all() else order
    elif given.own is not None and wanted.own is not None:
        tables = given.is_table or wanted.is_table
        order = _order(given.own, wanted.own, what, wanted.dim, tables)
    for name in given.others.keys() & wanted.others.keys():
        have, need = _comparable(given.others[name], wanted.others[name])
        if not _equal(have if order is None else have[order], need).all():
            raise InputError(
                f"{what} and the samples differ in their coordinate {name!r}: {_BY_POSITION}"
            )
    return order


def _order(have: pd.Index, need: pd.Index, what: str, dim: str, tables: bool) -> np.ndarray | None:
    """Where each of `need` is in `have`, or None if they go by position."""
    have, need = _comparable(have, need)
    if (same := _equal(have, need)).all():
        return None
    order = _positions(have, need)
    counting = tables and (counts_rows(have) or counts_rows(need))
    if order is not None and counting:
        # One of them was shuffled, or both were and one was numbered afresh.
        raise InputError(
            f"the index of {what} and that of the samples are in different orders, and one only "
            f"counts the rows: to match them by index, sort both by it; {_BY_POSITION}"
        )
    # A table's count of its rows names none of them, and nor does a fold of that count.
    rising = [each.dtype.kind in "iu" and each.is_monotonic_increasing for each in (have, need)]
    renumbered = tables and sum(rising) == 1 and have.is_unique and need.is_unique
    if order is None and not counting and not renumbered:
        absent = np.flatnonzero(~same & ~need.to_flat_index().isin(have.to_flat_index()))
        cause = (
            f"the samples have {_shown(need[absent[0]])}, which is not in {what}"
            if len(absent)
            else "they are in different orders, and some repeat"
        )
        raise InputError(f"{what} and the samples differ along {dim!r}: {cause}; {_BY_POSITION}")
    return order


def _comparable(one: pd.Index, other: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Levels go by their names, and a file may spell as text what an array holds as numbers."""

    def like(text: pd.Index, numbers: pd.Index) -> pd.Index:
        if text.nlevels > 1 or text.dtype.kind != "O" or numbers.dtype.kind not in "iuf":
            return text
        parsed = pd.to_numeric(text, errors="coerce")
        return text if parsed.hasnans else parsed

    if one.nlevels == other.nlevels > 1:
        one = one.reorder_levels(other.names) if set(one.names) == set(other.names) else one
        levels = [[each.get_level_values(at) for each in (one, other)] for at in range(one.nlevels)]
        for pair in levels:
            if any(level.dtype == np.float32 for level in pair) and _tolerance(*pair):
                pair[:] = (level.astype(np.float32) for level in pair)
        one, other = map(pd.MultiIndex.from_arrays, zip(*levels, strict=True))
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
    if (have.dtype.kind == "M") != (need.dtype.kind == "M"):
        return None
    order = have.get_indexer(need)
    return order if (order >= 0).all() else None


def _shown(label: object) -> str:
    return repr(label) if isinstance(label, str) else str(label)
