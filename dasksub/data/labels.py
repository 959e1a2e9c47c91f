"""Labels of any kind, as sorted classes and a small integer code for each sample."""

import warnings
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Unpack

import numpy as np
import pandas as pd

from dasksub.data import groups
from dasksub.data.alignment import arrange
from dasksub.data.codes import factorize
from dasksub.data.coordinates import counts_rows
from dasksub.data.decoding import FILLS
from dasksub.data.inputs import Reading, as_pandas, open_source, open_values
from dasksub.data.location import Location
from dasksub.data.matrices import as_dense
from dasksub.data.source import DaskSource, ReadableSource, Source, spans
from dasksub.data.values import HUGE
from dasksub.errors import InputError

# Labels are read in runs, so that only their codes are ever held whole.
_RUN_ROWS = 1 << 20
# The attribute in which stored labels name the value that stands for no class.
UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class Labels:
    """`classes[codes]` are the labels; an unlabelled sample has the code after the last class's.

    A kernel finds a block's codes with `between`.
    """

    classes: np.ndarray
    codes: np.ndarray
    locations: tuple[Location, ...] = ()  # the stores that they were read from

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.classes))[: len(self.classes)]

    @property
    def known(self) -> np.ndarray:
        """Whether each sample has a label."""
        return self.codes < len(self.classes)

    def between(self, start: int, n_rows: int) -> np.ndarray:
        return self.codes[start : start + n_rows]

    def require_two_classes(self) -> None:
        if len(self.classes) < 2:
            raise InputError(
                f"the labels have only 1 class, {self.classes.tolist()[0]!r}, and need two or more"
            )

    def among(self, classes: np.ndarray) -> Labels:
        """The same labels, coded by a sorted array that holds all their classes and maybe more."""
        return self._recoded(classes, np.searchsorted(classes, self.classes))

    def without(self, label: Any) -> Labels:
        """The same labels, with the samples of that one, or of its text, as unlabelled."""
        gone = np.array([label in (name, str(name)) for name in self.classes.tolist()])
        if self.classes.dtype.kind == "f":
            gone |= [label == f"{name:.0f}" for name in self.classes]
        if gone.all():
            raise InputError("every sample is unlabelled")
        return self._of_classes(~gone)

    def only(self, kept: np.ndarray) -> Labels:
        """The same labels, with the other samples as unlabelled. A class left with none goes."""
        labels = replace(self, codes=np.where(kept, self.codes, len(self.classes)))
        return labels._of_classes(labels.counts > 0)

    def _of_classes(self, kept: np.ndarray) -> Labels:
        return self._recoded(self.classes[kept], np.where(kept, np.cumsum(kept) - 1, kept.sum()))

    def _recoded(self, classes: np.ndarray, codes: np.ndarray) -> Labels:
        codes = np.append(codes, len(classes)).astype(np.min_scalar_type(len(classes)))
        return Labels(classes, codes[self.codes], self.locations)


def open_labels(
    y: Any, samples: Source, X: Any = None, *, unlabelled: Any = None, **reading: Unpack[Reading]
) -> Labels:
    """One label for each of `samples`, which was opened from X.

    `y` is an array of any library, a list, or a Zarr array, a group with a `y`, or a path of
    either. Without it, X must be a group or a Dataset with a `y`. `unlabelled` is a label that
    stands for no class.
    """
    if isinstance(y, Labels):
        return y
    options, is_beside = reading.get("storage_options"), y is None
    y = _beside(X, samples, options) if is_beside else _array_of(y, options)
    source = _open(y, samples, reading.get("allow_missing_chunks", False))
    # The store's own marks hold too: they say that those samples have no label.
    attrs = getattr(y, "attrs", {})
    fills = [attrs.get(name) for name in FILLS if source.dtype.kind in "OSTU"]
    blanks = [blank for blank in (attrs.get(UNLABELLED), *fills, unlabelled) if blank is not None]
    if source.n_features != 1:
        raise InputError(f"y should be a 1d array of labels, but has shape {source.shape}")
    if source.n_rows != samples.n_rows and not source.grid:
        raise InputError(
            f"{samples.name} has {samples.n_rows} samples, but there are {source.n_rows} labels"
        )
    if len(source.shape) > 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    arrangement = arrange(source, samples, "the labels", by_labels=not is_beside)
    runs = [
        _encode(_read(source, *span), span[0], source.masked_dtype, "" in blanks)
        for span in spans(source.n_rows, _RUN_ROWS)
    ]
    if not (found := [run.classes for run in runs if len(run.classes)]):
        raise InputError("every sample is unlabelled")
    classes = merge_classes(*found)
    codes = arrangement.apply(np.concatenate([run.among(classes).codes for run in runs]))
    return reduce(Labels.without, blanks, Labels(classes, codes, source.locations))


def values_for(samples: Source, given: Any, what: str) -> np.ndarray:
    """An array in memory with a value for each sample, such as a weight, in the samples' order."""
    source = open_values(given)
    if source.n_rows != samples.n_rows:
        raise InputError(f"there are {samples.n_rows} samples, but {source.n_rows} in {what}")
    return arrange(source, samples, what).apply(values_in(source))


def values_in(source: Source) -> np.ndarray:
    return _read(source, 0, source.n_rows)


def merge_classes(*parts: np.ndarray) -> np.ndarray:
    """The sorted union. NumPy alone would turn numbers into text to join them to text."""
    if len({isinstance(part[0], str) for part in parts}) > 1:
        examples = " and ".join(sorted({repr(part.tolist()[0]) for part in parts})[:2])
        raise InputError(f"the labels mix text with numbers, such as {examples}")
    return np.unique(np.concatenate(parts))


def _beside(X: Any, samples: Source, options: dict[str, Any] | None) -> Any:
    X = groups.opened(X, options)
    if not groups.is_group(X) or (found := groups.member(X, "y")) is None:
        is_coordinate = groups.is_group(X) and "y" in X
        raise InputError(
            f"fit requires y to be passed, but the target y is None: {samples.name} has no array "
            f"of labels named y beside it{' (its y is a coordinate)' * is_coordinate}, so give "
            "the labels (--labels)"
        )
    return found


def _array_of(y: Any, options: dict[str, Any] | None) -> Any:
    y = as_pandas(groups.opened(y, options))
    if groups.is_group(y) and (y := groups.member(y, "y")) is None:
        raise InputError("the labels are a group with no labels named y: add the array's name")
    return y


def _open(y: Any, samples: Source, allow_missing_chunks: bool) -> Source:
    if isinstance(y, list | tuple):
        # In an array of text, a NaN would become the class "nan".
        y = np.array(y, object if any(isinstance(label, str) for label in y) else None)
    if hasattr(y, "coords") and y.ndim > 2:  # such as the one band of a GeoTIFF
        y = y.squeeze(
            [dim for dim in y.dims if y.sizes[dim] == 1 and dim not in samples.sample_axes]
        )
    shape = tuple(getattr(y, "shape", ()))
    if len(shape) == 2 and shape[1] == 1:
        if hasattr(y, "columns") and y.dtypes.iloc[0].kind not in "biuf":
            y = y[y.columns[0]]
        elif isinstance(y, np.ndarray) and y.dtype.kind == "O":
            y = y[:, 0]
    if samples.grid and len(shape) > 1 and shape != (samples.n_rows, 1):
        values = _as_map(y) if isinstance(y, pd.DataFrame) else y
        return open_values(values, allow_missing_chunks=allow_missing_chunks)
    return open_source(y, sample_axis=0, allow_missing_chunks=allow_missing_chunks)


def _as_map(table: pd.DataFrame) -> Any:
    """Its index and columns are the map's coordinates, unless they only count."""
    import xarray

    found = xarray.DataArray(table)
    return found.drop_vars([dim for dim, index in found.indexes.items() if counts_rows(index)])


def _read(source: Source, start: int, stop: int) -> np.ndarray:
    if isinstance(source, DaskSource):
        return np.ma.filled(as_dense(source.array[start:stop].compute()), np.nan).ravel()
    assert isinstance(source, ReadableSource)
    return as_dense(source.read(start, stop)).ravel()


def _encode(
    values: np.ndarray, start: int, masked_dtype: np.dtype | None, may_be_empty: bool
) -> Labels:
    """NaN is a missing label, unless it stands for the fill value of a `masked_dtype`."""
    codes, classes = factorize(values)
    if classes.dtype.kind in "OS":
        names = [name.decode() if isinstance(name, bytes) else name for name in classes]
        if len({isinstance(name, str) for name in names}) > 1:
            raise InputError("the labels mix text with numbers")
        classes = np.array(names)
    gaps = (codes < 0) & (masked_dtype is None)
    if classes.dtype.kind == "U" and not may_be_empty:
        gaps |= np.append(classes == "", False)[codes]
    if gaps.any():
        raise InputError(
            f"the label of row {start + gaps.argmax()} is missing (NaN, masked or empty): give "
            "such samples a label of their own, and pass that as unlabelled= (--unlabelled)"
        )
    if (
        classes.dtype.kind == "f"
        and (huge := np.isfinite(classes) & (abs(classes.astype(float)) >= HUGE)).any()
    ):
        row = start + (codes == huge.argmax()).argmax()
        raise InputError(
            f"the label of row {row} is {classes[huge][0]:g}, a fill value: give such samples a "
            "small label of their own, and pass that as unlabelled= (--unlabelled)"
        )
    if classes.dtype.kind not in "biufUM" or classes.ndim > 1:
        raise InputError(f"Unknown label type: labels are numbers or text, not {classes[0]!r}")
    if (
        classes.dtype.kind == "f"
        and (odd := ~np.isfinite(classes) | (classes != classes.round())).any()
    ):
        raise InputError(f"Unknown label type: continuous. {classes[odd][0]} is not a class")
    if classes.dtype.kind == "f" and masked_dtype is not None and masked_dtype.kind in "iu":
        classes = classes.astype(np.int64)
    return Labels(classes, codes).among(np.sort(classes))
