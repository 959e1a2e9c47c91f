"""How well a clustering agrees with known classes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from sklearn.metrics.cluster import contingency_matrix

from dasksub.errors import InputError


def clustering_accuracy(truth: ArrayLike, labels: ArrayLike) -> float:
    """Share of the labelled samples that are right under the best matching of clusters to classes.

    Parameters
    ----------
    truth : array with a value for each sample
        Classes, of any dtype. A sample with a negative, NaN or empty class is not counted.
        Where the only values are -1 and 1, both are classes.
    labels : array of the same shape
        Clusters, of any dtype. A sample with a negative or NaN cluster is counted as wrong.

    Examples
    --------
    >>> clustering_accuracy([0, 0, 1, 1, -1], ["b", "b", "a", "b", "a"])
    0.75
    """
    truth, labels = np.asarray(truth), np.asarray(labels)
    if truth.shape != labels.shape:
        raise InputError(
            "truth and labels must each hold one value per sample, "
            f"but their shapes are {truth.shape} and {labels.shape}"
        )
    counted = _is_labelled(truth)
    if not counted.any():
        raise InputError("truth holds no labelled sample")
    paired = counted & _is_labelled(labels)
    table = contingency_matrix(truth[paired], labels[paired])
    return float(table[linear_sum_assignment(table, maximize=True)].sum() / counted.sum())


def _is_labelled(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "OUT":
        return values != ""
    if values.dtype.kind not in "if":
        return np.ones(values.shape, bool)
    signs = np.abs(values) == 1
    two_sided = (values == 1).any() and (signs | np.isnan(values)).all()
    return signs if two_sided else values >= 0
