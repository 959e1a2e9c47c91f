import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dasksub.graph.neighbors.nearest import MISSING, QUERY_TILE, REFERENCE_TILE, nearest_neighbors

METRICS = ["abs_cosine", "euclidean"]


def points(n, d=7, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


@pytest.mark.parametrize("metric", METRICS)
def test_the_search_is_exact_across_tiles(metric):
    queries, references = points(QUERY_TILE + 9), points(REFERENCE_TILE + 45, seed=1)
    if metric == "euclidean":
        distances = cdist(queries, references)
    else:
        distances = 1 - np.abs(1 - cdist(queries, references, "cosine"))
    found = nearest_neighbors(queries, references, 6, metric)
    np.testing.assert_array_equal(found.indices, distances.argsort(axis=1)[:, :6])
    np.testing.assert_allclose(found.distances, np.sort(distances, axis=1)[:, :6], atol=1e-10)


@pytest.mark.parametrize("metric", METRICS)
def test_blocks_merge_to_the_whole_search(metric):
    X = points(120)
    whole = nearest_neighbors(X, X, 5, metric, query_start=0)
    last, first, middle = (
        nearest_neighbors(X[40:90], X[a:b], 5, metric, reference_start=a, query_start=40)
        for a, b in [(70, 120), (0, 3), (3, 70)]
    )
    np.testing.assert_array_equal(last.merge(first).merge(middle).indices, whole.indices[40:90])


def test_a_copy_is_a_neighbour_but_the_row_itself_is_not():
    X = np.ones((4, 2))
    found = nearest_neighbors(X, X, 2, "euclidean", query_start=0)
    assert found.indices.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1]]


@pytest.mark.parametrize("metric", METRICS)
def test_missing_neighbours_are_marked(metric):
    found = nearest_neighbors(points(3), points(2), 4, metric)
    assert (found.indices[:, 2:] == MISSING).all()
    assert np.isinf(found.distances[:, 2:]).all()


def test_single_precision_survives_a_large_offset():
    X = (points(200) + 1e4).astype(np.float32)
    found = nearest_neighbors(X, X, 1, "euclidean", query_start=0)
    np.testing.assert_array_equal(found.indices[:, 0], cdist(X, X).argsort(axis=1)[:, 1])


def test_a_zero_row_is_orthogonal_to_everything():
    assert (nearest_neighbors(np.zeros((1, 7)), points(5), 3, "abs_cosine").distances == 1).all()
