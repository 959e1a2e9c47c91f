"""How well a clustering agrees with known classes."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from dasksub.data.codes import factorize
from dasksub.data.inputs import open_values
from dasksub.data.labels import values_for
from dasksub.errors import InputError


def clustering_accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """Share of the labelled samples that are right under the best matching of clusters to classes.

    Parameters
    ----------
    truth : array with a value for each sample
        Classes, of any dtype. A sample whose class is -1, NaN, None or empty is not counted.
        Where the only values are -1 and 1, both are classes.
    labels : array of the same shape
        Clusters, of any dtype. A sample with no cluster, by the same rule, is counted as wrong.

    Examples
    --------
    >>> clustering_accuracy([0, 0, 1, 1, -1], ["b", "b", "a", "b", "a"])
    0.75
    """
    if all(hasattr(v, "dims") or isinstance(v, pd.Series) for v in (truth, labels)):
        found = open_values(labels)
        truth, labels = values_for(found, truth, "the truth"), values_for(found, labels, "labels")
    # In an array of text, a list's NaN would become the class "nan".
    truth, labels = (
        np.asarray(v, object if isinstance(v, list) else None) for v in (truth, labels)
    )
    if truth.shape != labels.shape:
        raise InputError(
            "truth and labels must each hold one value per sample, "
            f"but their shapes are {truth.shape} and {labels.shape}"
        )
    table = contingency(class_codes(truth)[0], class_codes(labels)[0])
    return float(table[linear_sum_assignment(table[:, :-1], maximize=True)].sum() / table.sum())


def class_codes(values: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """Each value's place among the classes, or -1 if it stands for none, and those classes."""
    codes, distinct = factorize(values)
    found = [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()]
    # Beside 1 alone, -1 is the other class.
    blank = ("",) if set(found) == {-1, 1} else ("", -1)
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
