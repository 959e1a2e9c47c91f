"""What a reader hands to the writer."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dasksub.conversion.classes import MISSING
from dasksub.conversion.roles import Field
from dasksub.data.coordinates import Coordinate
from dasksub.data.location import Location
from dasksub.errors import InputError
from dasksub.report import times

# About this much is read at a time.
BATCH_BYTES = 32 << 20
# Ids are held until the end, and this type takes least room for words.
TEXT = np.dtypes.StringDType()
_FEATURE_DIMS = {1: ("feature",), 2: ("height", "width"), 3: ("height", "width", "channel")}

Batch = Mapping[str, Any]  # of NumPy arrays, or for samples perhaps sparse rows


@dataclass
class Contents:
    """A data set, read as it is written.

    Each batch holds the next samples of `X`, or of `view0`, `view1`, ..., and perhaps of `y` and
    `id`. Labels that are known from the start are in `labels` instead.
    """

    batches: Iterable[Batch]
    facts: dict[str, str]  # how the source was understood; a reader may add more as it goes
    n_samples: int | None = None  # along the first axis; for text, an estimate to show progress
    sample_ndim: int = 1
    labels: Any = None  # an array, or a Series to be matched with the ids
    label_origin: str = ""
    label_gaps: tuple[str, ...] = MISSING  # the words that stand for no label
    labels_may_be_mistyped: bool = False
    coordinates: dict[str, Coordinate] = field(default_factory=dict)  # along the stored axes' names
    array_attrs: Mapping[str, Any] = field(default_factory=dict)  # which name the map's projection
    feature_names: list[str] | None = None
    is_annotated: bool = False  # to be stored as AnnData
    # The columns that the user did not call features, by their places in X.
    unsettled: dict[int, Field] = field(default_factory=dict)
    attrs: dict[str, list[str]] = field(default_factory=dict)
    locations: list[Location] = field(default_factory=list)  # the stores that it reads


def view_keys(count: int) -> list[str]:
    return ["X"] if count == 1 else [f"view{at}" for at in range(count)]


def feature_dims(key: str, count: int) -> tuple[str, ...]:
    """The names of one sample's axes. xarray wants axes of one name to be of one length."""
    names = _FEATURE_DIMS.get(count) or tuple(f"axis_{at + 1}" for at in range(count))
    return tuple(name if key == "X" else f"{key}_{name}" for name in names)


def shaped(values: np.ndarray, n_axes: int, image_shape: Any, order: Any = "C") -> np.ndarray:
    """Samples along the first so many axes, as images if asked, and without axes of length one."""
    features = [length for length in values.shape[n_axes:] if length > 1] or [1]
    if image_shape and math.prod(image_shape) != math.prod(features):
        raise InputError(f"{times(features)} features are not {times(image_shape)} pixels")
    return values.reshape(*values.shape[:n_axes], *(image_shape or features), order=order)
