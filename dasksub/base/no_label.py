"""The label of a query that gets no class."""

from typing import Any

import numpy as np

from dasksub.data.columns import Column
from dasksub.errors import InputError


def with_no_label(classes: np.ndarray) -> np.ndarray:
    """The classes, and after them a value of their kind that is not one of them."""
    kind = classes.dtype.kind
    if kind in "UO":
        return np.append(classes.astype(str), "")
    if kind == "M":
        return np.append(classes, np.array("NaT", classes.dtype))
    if kind == "u" and classes.max() >= 2**63:
        spare = min(set(range(len(classes) + 1)) - set(classes.tolist()))
        return np.append(classes, np.uint64(spare))
    if kind != "f":  # a flag or an unsigned number has no value to spare
        classes = classes.astype(np.int64 if classes.itemsize > 4 or kind == "u" else np.int32)
    spare = max(set(range(-len(classes) - 1, 0)) - set(classes.tolist()))
    return np.append(classes, np.array(spare, classes.dtype))


def label_column(classes: np.ndarray) -> Column:
    """Of the classes' own type, unless that cannot hold the value for none."""
    names = with_no_label(classes)
    dtype = names.dtype if classes.dtype.kind in "bu" else classes.dtype
    return Column(dtype, no_label=names[-1])


def narrowed(labels: Any, classes: np.ndarray) -> Any:
    """The labels of a `label_column` in the classes' own type, if every query has one."""
    if labels.dtype == classes.dtype:
        return labels
    if not isinstance(labels, np.ndarray):  # a lazy array's type cannot wait for its values
        return labels.map_blocks(_narrow_block, classes.dtype, dtype=classes.dtype)
    return labels if (labels < 0).any() else labels.astype(classes.dtype)


def _narrow_block(labels: np.ndarray, kind: np.dtype) -> np.ndarray:
    if (labels < 0).any():
        raise InputError(
            f"a query was passed over, and lazy labels of type {kind} cannot hold its -1: use "
            "dasksub.score, or fit on labels of a signed type"
        )
    return labels.astype(kind)
