"""How much each training sample, and each class, counts."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

from dasksub.data.labels import Labels, values_for
from dasksub.data.source import Source
from dasksub.errors import InputError
from dasksub.options import require_positive

_SMALL_GALLERY, _SLIGHT_RATIO = 1000, 2


def check_class_weight(option: Any) -> None:
    if isinstance(option, Mapping):
        for label, weight in option.items():
            require_positive(f"the class_weight of {label!r}", weight)
    elif option is not None and not (isinstance(option, str) and option in ("auto", "balanced")):
        raise InputError(
            "class_weight must be 'auto', 'balanced', None or a mapping from labels to weights, "
            f"not {option!r}"
        )


def codes_of(labels: Iterable[Any], classes: np.ndarray) -> np.ndarray:
    """Each label's place among the classes, or -1. The command line knows one only as text."""
    are_dates = classes.dtype.kind == "M"
    known = {key: code for code, label in enumerate(classes.tolist()) for key in _names(label)}

    def code_of(label: Any) -> int:
        if not are_dates:
            return known.get(label, -1) if isinstance(label, Hashable) else -1
        try:
            return next(iter(np.flatnonzero(classes == np.datetime64(label)).tolist()), -1)
        except ValueError:
            return -1

    return np.array([code_of(label) for label in labels], int)


def _names(label: Any) -> tuple[Any, ...]:
    text = str(label)
    return label, text, text.removesuffix(".0") if isinstance(label, float) else text.encode()


def class_weights(
    option: Any, classes: np.ndarray, masses: np.ndarray, totals: np.ndarray | None = None
) -> np.ndarray:
    """One for each class. Balancing brings their masses to the mean, or to earlier `totals`."""
    if isinstance(option, str):
        # "auto" may have left them a little uneven.
        if option == "auto" and totals is not None and totals.max() <= _SLIGHT_RATIO * totals.min():
            return np.clip(masses, totals.min(), totals.max()) / masses
        return (masses if totals is None else totals).mean() / masses
    given, weights = option or {}, np.ones(len(classes) + 1)
    weights[codes_of(given, classes)] = list(given.values())
    return weights[:-1]


def is_slightly_uneven(masses: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether balancing may do no more than move a few samples, by chance, either way."""
    return bool(sizes.sum() <= _SMALL_GALLERY and 1 < masses.max() / masses.min() <= _SLIGHT_RATIO)


def require_weighted_classes(option: Any, classes: np.ndarray) -> None:
    """A mapping that leaves out a class, and names something else, has probably misspelt it."""
    if not isinstance(option, Mapping):
        return
    codes = codes_of(option, classes)
    if (codes < 0).any() and np.count_nonzero(codes >= 0) < len(classes):
        stray = list(option)[codes.argmin()]
        raise InputError(f"class_weight names {stray!r}, which is not one of the labels")


def weighed(labels: Labels, samples: Source, given: Any) -> tuple[Labels, np.ndarray | None]:
    """The labels, with the samples of no weight as unlabelled, and each sample's weight."""
    if given is None:
        return labels, None
    weights = values_for(samples, given, "sample_weight")
    if weights.dtype.kind not in "biuf":
        raise InputError(f"sample_weight must hold numbers, not {weights.tolist()[0]!r}")
    weights = weights.astype(float)
    if (bad := ~((weights >= 0) & (weights < np.inf)) & labels.known).any():
        raise InputError(
            f"sample_weight is {weights[bad][0]} in row {bad.argmax()}, but must be finite and "
            "not negative"
        )
    if not len((labels := labels.only(weights > 0)).classes):
        raise InputError("sample_weight is zero for every labelled sample")
    return labels, weights
