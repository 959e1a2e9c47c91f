"""`dasksub.clustering_accuracy`, and the accuracy of batch scoring, for labels of any kind."""

from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment

from dasksub.data.codes import factorize
from dasksub.data.inputs import open_values
from dasksub.data.labels import Labels, values_for, values_in
from dasksub.data.source import spans
from dasksub.errors import InputError
from dasksub.graph.metrics import matched_share
from dasksub.report import listed

_RUN_ROWS = 1 << 20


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


def shared_classes(truth: Labels, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places, among the truth's classes and among a model's, of those that both have."""
    if (truth.classes.dtype.kind == "M") == (classes.dtype.kind == "M"):
        shared, in_truth, in_model = np.intersect1d(truth.classes, classes, return_indices=True)
        if len(shared):
            return in_truth, in_model
    raise InputError(
        f"none of the labels ({listed(truth.classes, 3)}) is one of the model's classes "
        f"({listed(classes, 3)})"
    )


def accuracies(
    truth: Labels,
    given: Any,
    valid: Any,
    labels: np.ndarray,
    pairs: tuple[np.ndarray, np.ndarray] | None,
) -> dict[str, Any]:
    """Of the valid, labelled samples. `given` holds one of `labels` for each; the last is none.

    `pairs` are from `shared_classes`. Without them, clusters are matched to classes at their best.
    """
    shape, width = (len(truth.classes) + 1, len(labels)), given.size // len(given)
    table, places = scipy.sparse.csr_array(shape, dtype=np.int64), pd.Index(labels)
    for start, stop in spans(len(given), max(1, _RUN_ROWS // width)):
        found, distinct = factorize(np.asarray(given[start:stop]), keep_missing=True)
        cells = truth.codes[start * width : stop * width], places.get_indexer(distinct)[found]
        table += scipy.sparse.csr_array(
            (np.ravel(np.asarray(valid[start:stop], np.int64)), cells), shape
        )
    rows, columns = pairs or linear_sum_assignment(table[:-1, :-1].toarray(), maximize=True)
    hits, counts = table[rows, columns], table.sum(axis=1)[:-1]
    if not counts.any():
        return {"labelled": 0, "accuracy": np.nan, "balanced_accuracy": np.nan}
    return {
        "labelled": int(counts.sum()),
        "accuracy": float(hits.sum() / counts.sum()),
        "balanced_accuracy": float(
            (hits / np.maximum(counts[rows], 1)).sum() / np.count_nonzero(counts)
        ),
    }


def _decoded(values: Any) -> np.ndarray:
    if hasattr(values, "attrs") or np.ma.is_masked(values):
        source = open_values(values)
        return values_in(source).reshape(values.shape)
    # In an array of text, a list's NaN would become the class "nan".
    return np.asarray(values, object if isinstance(values, list) else None)
