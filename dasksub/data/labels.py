"""Labels of any kind, as sorted classes and a small integer code for each sample."""

import os
import warnings
from dataclasses import dataclass
from functools import reduce
from typing import Any, Unpack

import numpy as np
import pandas as pd
import zarr

from dasksub.data.codes import factorize
from dasksub.data.grids import as_grid
from dasksub.data.inputs import Reading, open_source
from dasksub.data.location import Location
from dasksub.data.nodes import MARK, open_node
from dasksub.data.source import DaskSource, ReadableSource, Source, spans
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

    def between(self, start: int, n_rows: int) -> np.ndarray:
        return self.codes[start : start + n_rows]

    def require_two_classes(self) -> None:
        if len(self.classes) < 2:
            raise InputError(
                f"the labels have only 1 class, {self.classes.tolist()[0]!r}, and need two or more"
            )

    def among(self, classes: np.ndarray) -> "Labels":
        """The same labels, coded by a sorted array that holds all their classes and maybe more."""
        return self._recoded(classes, np.searchsorted(classes, self.classes))

    def without(self, label: Any) -> "Labels":
        """The same labels, with the samples of that one, or of its text, as unlabelled."""
        gone = np.array([label in (name, str(name)) for name in self.classes.tolist()])
        if self.classes.dtype.kind == "f":
            gone |= [label == f"{name:.0f}" for name in self.classes]
        if gone.all():
            raise InputError("every sample is unlabelled")
        codes = np.where(gone, np.count_nonzero(~gone), np.cumsum(~gone) - 1)
        return self._recoded(self.classes[~gone], codes)

    def _recoded(self, classes: np.ndarray, codes: np.ndarray) -> "Labels":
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
    options = reading.get("storage_options")
    y = _array_of(_beside(X, samples, options) if y is None else y, options)
    source, stated = _open(y), getattr(y, "attrs", {}).get(UNLABELLED)
    # The store's own mark holds too: it says that those samples have no label.
    blanks = [blank for blank in (stated, unlabelled) if blank is not None]
    if samples.grid and len(source.shape) > 1 and source.shape != (samples.n_rows, 1):
        source = _over_grid(source, samples)
    if source.n_features != 1:
        raise InputError(f"y should be a 1d array of labels, but has shape {source.shape}")
    if source.n_rows != samples.n_rows:
        raise InputError(
            f"{samples.name} has {samples.n_rows} samples, but there are {source.n_rows} labels"
        )
    if len(source.shape) > 1:
        from sklearn.exceptions import DataConversionWarning

        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    runs = [
        _encode(_read(source, *span), span[0], "" in blanks)
        for span in spans(source.n_rows, _RUN_ROWS)
    ]
    classes = merge_classes(*(run.classes for run in runs))
    codes = np.concatenate([run.among(classes).codes for run in runs])
    return reduce(Labels.without, blanks, Labels(classes, codes, source.locations))


def _over_grid(labels: Source, samples: Source) -> Source:
    """A map of labels as one for each row of the samples."""
    axes, names = samples.sample_axes, labels.dims or ()
    reordered = set(names) == set(axes) and names != tuple(axes)
    if reordered or labels.shape != tuple(axes.values()):
        given = dict(zip(names, labels.shape, strict=True)) if names else labels.shape
        raise InputError(f"the samples lie along {axes}, but the labels along {given}")
    return as_grid(labels, tuple(range(len(axes))))


def merge_classes(*parts: np.ndarray) -> np.ndarray:
    """The sorted union. NumPy alone would turn numbers into text to join them to text."""
    if len({isinstance(part[0], str) for part in parts}) > 1:
        examples = " and ".join(sorted({repr(part.tolist()[0]) for part in parts})[:2])
        raise InputError(f"the labels mix text with numbers, such as {examples}")
    return np.unique(np.concatenate(parts))


def _beside(X: Any, samples: Source, options: dict[str, Any] | None) -> Any:
    if isinstance(X, str | os.PathLike):
        X = open_node(Location.of(X, options))
    found = X.get("y") if isinstance(X, zarr.Group) or hasattr(X, "data_vars") else None
    if found is None:
        raise InputError(
            f"fit requires y to be passed, but the target y is None: {samples.name} has no array "
            "of labels named y beside it, so give the labels (--labels)"
        )
    return found


def _array_of(y: Any, options: dict[str, Any] | None) -> Any:
    if isinstance(y, str | os.PathLike):
        y = open_node(Location.of(y, options))
    if (isinstance(y, zarr.Group) or hasattr(y, "data_vars")) and (y := y.get("y")) is None:
        raise InputError("the labels are a group with no array named y: add the array's name")
    return y


def _open(y: Any) -> Source:
    if isinstance(y, zarr.Array):
        # Other writers leave a chunk that is all of class 0 unwritten.
        return open_source(y, sample_axis=0, allow_missing_chunks=MARK not in y.attrs)
    if hasattr(y, "to_dask_array"):
        y = y.to_dask_array(lengths=True)
    elif isinstance(y, list | tuple) and any(isinstance(label, str) for label in y):
        y = np.array(y, object)  # or else a NaN among them would become the class "nan"
    elif isinstance(y, pd.Series | pd.DataFrame):
        y = y.to_numpy()
    if isinstance(y, np.ndarray) and y.shape[1:] == (1,) and y.dtype.kind == "O":
        y = y[:, 0]
    return open_source(y, sample_axis=0)


def _read(source: Source, start: int, stop: int) -> np.ndarray:
    if isinstance(source, DaskSource):
        return np.ma.filled(source.array[start:stop].compute(), np.nan).ravel()
    assert isinstance(source, ReadableSource)
    return source.read(start, stop).ravel()


def _encode(values: np.ndarray, start: int, may_be_empty: bool) -> Labels:
    codes, classes = factorize(values)
    if classes.dtype.kind in "OS":
        names = [name.decode() if isinstance(name, bytes) else name for name in classes]
        if len({isinstance(name, str) for name in names}) > 1:
            raise InputError("the labels mix text with numbers")
        classes = np.array(names)
    gaps = codes < 0
    if classes.dtype.kind == "U" and not may_be_empty:
        gaps |= (classes == "")[codes]
    if gaps.any():
        raise InputError(f"the label of row {start + gaps.argmax()} is missing (NaN or empty)")
    if classes.dtype.kind not in "biufUM" or classes.ndim > 1:
        raise InputError(f"Unknown label type: labels are numbers or text, not {classes[0]!r}")
    if (
        classes.dtype.kind == "f"
        and (odd := ~np.isfinite(classes) | (classes != classes.round())).any()
    ):
        raise InputError(f"Unknown label type: continuous. {classes[odd][0]} is not a class")
    return Labels(classes, codes).among(np.sort(classes))
