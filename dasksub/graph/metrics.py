"""How well a clustering agrees with known classes."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from dasksub.data.codes import factorize
from dasksub.errors import InputError


def matched_share(truth: np.ndarray, labels: np.ndarray) -> float:
    """Of the labelled samples, under the best matching of clusters to classes."""
    table = contingency(class_codes(truth)[0], class_codes(labels)[0])
    return float(table[linear_sum_assignment(table[:, :-1], maximize=True)].sum() / table.sum())


def adjusted_rand(first: np.ndarray, second: np.ndarray) -> float:
    """How often two labellings by codes agree on a pair, from 0 by chance to 1 always."""

    def pairs(codes: np.ndarray) -> float:
        sizes = np.bincount(codes)
        return float(sizes @ (sizes - 1)) / (len(codes) * (len(codes) - 1))

    one, other, both = pairs(first), pairs(second), pairs(first * (second.max() + 1) + second)
    most = (one + other) / 2 - one * other
    return (both - one * other) / most if most else 1.0


def class_codes(values: np.ndarray, no_class: Any = None) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the classes, or -1 if it stands for none, and those classes."""
    codes, distinct = factorize(values)
    found = [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()]
    if no_class is None and set(found) != {-1, 1}:  # beside 1 alone, -1 is the other class
        no_class = -1
    blank = ("", no_class)
    named = np.array([value not in blank for value in found], bool)
    places = np.append(np.where(named, np.cumsum(named) - 1, -1), -1)
    return places[codes], [value for value in found if value not in blank]


def contingency(truth: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Counts by class and label, from their codes. The last column is for those with no label."""
    known = truth >= 0
    if not known.any():
        raise InputError("truth holds no labelled sample")
    table = np.zeros((truth.max() + 1, labels[known].max() + 2), int)
    np.add.at(table, (truth[known], labels[known]), 1)
    return table
