"""Several views of the same samples, from a list of inputs, an xarray Dataset or a Zarr group."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, Unpack

import numpy as np
import zarr

from dasksub.data import groups
from dasksub.data.alignment import (
    FeatureLabels,
    labelled_among,
    require_same_features,
    require_same_rows,
)
from dasksub.data.axes import dims_of
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.selection import in_order_of
from dasksub.data.source import Source
from dasksub.data.sparse_zarr import is_sparse_group
from dasksub.errors import InputError


@dataclass(frozen=True)
class Views:
    """Sources with the same rows. `names` are those that a Dataset or a group gave them."""

    sources: tuple[Source, ...]
    names: tuple[str, ...] | None = None

    @property
    def n_rows(self) -> int:
        return self.sources[0].n_rows

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(source.n_features for source in self.sources)

    def label(self, at: int) -> str:
        return f"view {self.names[at]!r}" if self.names else f"view {at}"

    def matching(
        self,
        widths: Sequence[int],
        names: Sequence[str] | None,
        owner: str,
        me: str = "X",
        *,
        features: Sequence[Any] = (),
        allow_missing: bool = False,
    ) -> Views:
        """These views, and their named `features`, in the order of `owner`'s, or an error that
        calls them `me`."""
        if len(self.sources) != len(widths):
            raise InputError(f"{me} has {len(self.sources)} view(s), but {owner} has {len(widths)}")
        views = self
        if names and self.names and tuple(names) != self.names:
            if set(names) != set(self.names):
                mine, theirs = ", ".join(self.names), ", ".join(names)
                raise InputError(f"{me} has the views {mine}, but {owner} has {theirs}")
            views = Views(tuple(self.sources[self.names.index(n)] for n in names), tuple(names))
        pairs = zip_longest(views.sources, features)
        views = Views(tuple(in_order_of(*pair, allow_missing) for pair in pairs), views.names)
        for at, (given, expected) in enumerate(zip(views.widths, widths, strict=True)):
            if given != expected:
                which = me if len(widths) == 1 else f"{views.label(at)} of {me}"
                raise InputError(
                    f"{which} has {given} features, but {owner} is expecting {expected} features "
                    "as input"
                )
        return views

    def require_features(self, expected: Sequence[FeatureLabels], where: str) -> None:
        for at, (source, labels) in enumerate(zip(self.sources, expected, strict=True)):
            require_same_features(source.feature_labels, labels, where, f" of {self.label(at)}")


def open_views(data: Any, what: str = "samples", **reading: Unpack[Reading]) -> Views:
    """One or more views that have equal numbers of rows, which an error calls `what`.

    A list holds views unless its items are rows of numbers. A Zarr group holds `view0`, `view1`
    and so on, or else `X`, or else one view in each numeric array of two or more dimensions, as
    a Dataset does. Anything else is a single view.
    """
    if isinstance(data, Views):
        return data
    data = groups.opened(data, reading.get("storage_options"))
    named = _views_in(data) if groups.is_group(data) else {}
    if len(named) > 1 and reading.get("sample_axis") is None:
        shared = set.intersection(*(set(dims_of(view) or ()) for view in named.values()))
        reading["sample_axis"] = shared.pop() if len(shared) == 1 else None
    if named:
        inputs = list(named.values())
    elif isinstance(data, list | tuple) and data and not _is_row(data[0]):
        inputs = list(data)
    else:
        inputs = [data]
    if len(inputs) == 1:
        return Views((open_samples(inputs[0], **reading),))

    views = Views((), tuple(named) or None)
    sources = [_open_view(view, views.label(at), reading) for at, view in enumerate(inputs)]
    if len({source.n_rows for source in sources}) > 1:
        counts = (f"{views.label(at)} has {source.n_rows}" for at, source in enumerate(sources))
        raise InputError(f"the views have different numbers of {what}: {', '.join(counts)}")
    # The views of one group share its coordinates.
    reference = sources[0] if named else labelled_among(sources)
    for at, source in enumerate(sources):
        if source is not reference:
            require_same_rows(source, reference, views.label(at), by_labels=not named)
    return replace(views, sources=tuple(sources))


def _open_view(data: Any, label: str, reading: Reading) -> Source:
    try:
        source = open_samples(data, **reading)
    except InputError as error:
        raise InputError(f"{label}: {error}") from None
    return source if source.locations else replace(source, name=label)


def _is_row(item: Any) -> bool:
    """Whether the first item of a list is one sample or one number, rather than a whole input."""
    if isinstance(item, list | tuple):
        return not item or np.ndim(item[0]) == 0
    return isinstance(item, int | float | complex | None) or getattr(item, "ndim", 2) < 2


def _views_in(group: Any) -> dict[str, Any]:
    if not isinstance(group, zarr.Group):
        return groups.matrices_in(group)
    # Asking by name also works on servers that cannot list a folder.
    numbered = {}
    for name in map("view{}".format, itertools.count()):
        if not (isinstance(array := group.get(name), zarr.Array) or is_sparse_group(array)):
            break
        numbered[name] = array
    if not numbered:
        return {} if groups.member(group, "X") is not None else groups.matrices_in(group)
    listed = groups.matrices_in(group)
    if later := [name for name in listed.keys() - numbered if re.fullmatch(r"view\d+", name)]:
        raise InputError(f"the group has {min(later)} but no view{len(numbered)}")
    return numbered
