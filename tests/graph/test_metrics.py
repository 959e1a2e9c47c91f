import numpy as np
import pandas as pd
import pytest
import xarray

from dasksub.base.accuracy import clustering_accuracy
from dasksub.errors import InputError


def test_the_names_of_the_clusters_do_not_matter():
    assert clustering_accuracy([0, 0, 1, 2], ["c", "c", "a", "b"]) == 1
    assert clustering_accuracy(["x", "x", "y"], [10**12, 10**12, 7]) == 1


def test_a_class_is_matched_with_only_one_cluster():
    assert clustering_accuracy([0, 0, 0, 0], [0, 0, 1, 2]) == 0.5


def test_the_matching_is_optimal_where_a_greedy_one_is_not():
    assert clustering_accuracy([0, 0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, 0, 0]) == 4 / 7


def test_unlabelled_samples_are_skipped_and_unclustered_ones_are_wrong():
    assert clustering_accuracy([0, 1, -1, np.nan], [0, 1, 0, 1]) == 1
    assert clustering_accuracy([0, 0, 1, 1], [-1, -1, 0, 0]) == 0.5
    assert clustering_accuracy([0, 1], [-1, -1]) == 0


@pytest.mark.parametrize(
    ("truth", "labels", "message"), [([0, 1], [0], "shapes"), ([-1, -1], [0, 1], "no labelled")]
)
def test_unusable_input_is_refused(truth, labels, message):
    with pytest.raises(InputError, match=message):
        clustering_accuracy(truth, labels)


def test_minus_one_beside_one_alone_is_a_class():
    assert clustering_accuracy([-1, -1, 1, 1], [0, 0, 0, 0]) == 0.5
    assert clustering_accuracy([-1, -1, 1, 1], [1, 1, -1, -1]) == 1


@pytest.mark.parametrize("holder", [list, pd.Series, pd.Categorical])
@pytest.mark.parametrize("gap", [None, np.nan, ""])
def test_gaps_among_text_are_skipped(holder, gap):
    assert clustering_accuracy(holder(["a", "a", gap, "b"]), [0, 0, 1, 1]) == 1


def test_only_minus_one_stands_for_no_class():
    assert clustering_accuracy([-2, -2, 0, 0, 1, 1], [0, 1, 0, 1, 2, 2]) == 4 / 6


def test_labelled_arrays_are_matched_by_their_labels():
    scene = xarray.DataArray([[0, 0, 0], [0, 1, 1], [2, 1, 1]], {"y": [3, 2, 1]}, ("y", "x"))
    assert clustering_accuracy(scene.sortby("y").T, scene) == 1
    assert clustering_accuracy(scene.sortby("y").T.values, scene) < 1
    series = pd.Series([0, 0, 0, 1, 2], list("abcde"))
    assert clustering_accuracy(series[::-1], series) == 1


def test_either_byte_order_is_read():
    assert clustering_accuracy(np.array([0, 0, 1, -1], ">i4"), [1, 1, 0, 1]) == 1
