"""What a reader hands to the writer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from dasksub.conversion.classes import MISSING

# About this much is read at a time.
BATCH_BYTES = 32 << 20

Batch = Mapping[str, np.ndarray]


@dataclass
class Contents:
    """A data set, read as it is written.

    Each batch holds the next samples of `X`, or of `view0`, `view1`, ..., and perhaps of `y` and
    `id`. Labels that are known from the start are in `labels` instead.
    """

    batches: Iterable[Batch]
    facts: dict[str, str]  # how the file was understood; a reader may add more as it goes
    n_samples: int | None = (
        None  # along the first axis; for text, only an estimate to show progress
    )
    sample_ndim: int = 1
    labels: np.ndarray | None = None
    label_origin: str = ""
    label_gaps: tuple[str, ...] = MISSING  # the words that stand for no label
    ids: np.ndarray | None = None
    feature_names: list[str] | None = None
    attrs: dict[str, list[str]] = field(default_factory=dict)


def view_keys(count: int) -> list[str]:
    return ["X"] if count == 1 else [f"view{at}" for at in range(count)]
