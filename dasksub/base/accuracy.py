"""`dasksub.clustering_accuracy`, for labels of any kind."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dasksub.data.inputs import open_values
from dasksub.data.labels import values_for, values_in
from dasksub.errors import InputError
from dasksub.graph.metrics import matched_share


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
        truth, labels = values_for(found, truth, "the truth"), values_in(found)
    truth, labels = _decoded(truth), _decoded(labels)
    if truth.shape != labels.shape:
        raise InputError(
            "truth and labels must each hold one value per sample, "
            f"but their shapes are {truth.shape} and {labels.shape}"
        )
    return matched_share(truth, labels)


def _decoded(values: Any) -> np.ndarray:
    if hasattr(values, "attrs") or np.ma.is_masked(values):
        source = open_values(values)
        return values_in(source).reshape(values.shape)
    # In an array of text, a list's NaN would become the class "nan".
    return np.asarray(values, object if isinstance(values, list) else None)
