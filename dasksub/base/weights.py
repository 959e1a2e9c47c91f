"""How much each training sample, and each class, counts."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from dasksub.data.labels import Labels, values_for
from dasksub.data.source import Source
from dasksub.errors import InputError
from dasksub.options import require_positive


def check_class_weight(option: Any) -> None:
    if isinstance(option, Mapping):
        for label, weight in option.items():
            require_positive(f"the class_weight of {label!r}", weight)
    elif option is not None and not (isinstance(option, str) and option in ("auto", "balanced")):
        raise InputError(
            "class_weight must be 'auto', 'balanced', None or a mapping from labels to weights, "
            f"not {option!r}"
        )


def class_weights(
    option: Any, classes: np.ndarray, masses: np.ndarray, usual_mass: float | None = None
) -> np.ndarray:
    """One for each class. "balanced" brings all their masses to the usual one, or to the mean."""
    if isinstance(option, str):
        return (usual_mass or masses.mean()) / masses
    given = option or {}
    # The command line knows a label only as text.
    return np.array([given.get(c, given.get(str(c), 1)) for c in classes.tolist()], float)


def require_weighted_classes(option: Any, classes: np.ndarray) -> None:
    """A mapping that leaves out a class, and names something else, has probably misspelt it."""
    if not isinstance(option, Mapping):
        return
    labels = classes.tolist()
    known = {*labels, *map(str, labels)}
    stray = [label for label in option if label not in known]
    if stray and len(option) - len(stray) < len(labels):
        raise InputError(f"class_weight names {stray[0]!r}, which is not one of the labels")


def weighed(labels: Labels, samples: Source, given: Any) -> tuple[Labels, np.ndarray | None]:
    """The labels, with the samples of no weight as unlabelled, and each sample's weight."""
    if given is None:
        return labels, None
    weights = values_for(samples, given, "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise InputError(f"sample_weight must hold numbers, not {weights.tolist()[0]!r}")
    weights, n_classes = weights.astype(float), len(labels.classes)
    if (bad := ~((weights >= 0) & (weights < np.inf)) & (labels.codes < n_classes)).any():
        raise InputError(
            f"sample_weight is {weights[bad][0]} in row {bad.argmax()}, but must be finite and "
            "not negative"
        )
    codes = np.where(weights > 0, labels.codes, n_classes)
    if not (present := np.bincount(codes, minlength=n_classes)[:n_classes] > 0).any():
        raise InputError("sample_weight is zero for every labelled sample")
    recoded = np.append(np.cumsum(present) - 1, present.sum()).astype(labels.codes.dtype)
    return replace(labels, classes=labels.classes[present], codes=recoded[codes]), weights
