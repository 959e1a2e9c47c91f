import dask.array as da
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from dasksub import InputError
from dasksub.graph.neighbors import search
from dasksub.graph.neighbors.screen import principal_screen
from dasksub.graph.neighbors.search import NeighborQuery, knn_graph
from dasksub.graph.neighbors.weights import given_graph
from tests.stores import write


def curved(n, d=60, seed=0):
    """Noisy points on a curved surface of three dimensions."""
    rng = np.random.default_rng(seed)
    X = np.sin(rng.random((n, 3)) @ rng.normal(0, 2, (3, d)))
    return X + 0.01 * rng.standard_normal(X.shape)


def brute_force(X, k, labels=None):
    distances = cdist(X, X)
    np.fill_diagonal(distances, np.inf)
    if labels is not None:
        distances[labels[:, None] != labels] = np.inf
    order = distances.argsort(axis=1, kind="stable")[:, :k]
    nearest = np.take_along_axis(distances, order, 1)
    return np.where(np.isfinite(nearest), order, -1), nearest


@pytest.fixture
def as_if_large(monkeypatch, small_blocks):
    """Screens, cells and several waves of panels, on little data."""
    monkeypatch.setattr(search, "_WORTH_SCREENING", 500)
    monkeypatch.setattr("dasksub.graph.neighbors.cells._ROWS_PER_CELL", 40)
    monkeypatch.setattr("dasksub.graph.neighbors.screen._SKETCHINGS", 0)
    monkeypatch.setattr("dasksub.graph.neighbors.screen._READ_COST", 0)
    monkeypatch.setattr("dasksub.engine.plan._BLOCK_BYTES", 128 << 10)
    monkeypatch.setattr("dasksub.engine.pairs._LARGEST_PANEL", 500 << 10)


@given(st.integers(2, 300), st.integers(1, 9), st.integers(1, 12), st.integers(1, 255), st.data())
def test_exact_search_orders_ties_and_duplicates_by_index(n, d, k, top, data):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    X = (rng.integers(0, 3, (n, d)) * top // 2).astype(data.draw(st.sampled_from("Bhfd")))
    labels = rng.integers(0, 4, n) if data.draw(st.booleans()) else None
    graph = knn_graph(X, min(k, n - 1), labels=labels)
    indices, distances = brute_force(X, min(k, n - 1), labels)
    np.testing.assert_array_equal(graph.indices, indices)
    np.testing.assert_allclose(graph.distances, distances, rtol=1e-12)


@pytest.mark.parametrize("kind", ["zarr", "dask", "ties"])
def test_exact_search_over_waves_of_blocks(kind, anywhere, as_if_large, tmp_path):
    X = curved(1300)
    X = (X > 0).astype(np.uint8) * 255 if kind == "ties" else X
    data = da.from_array(X, (170, 30)) if kind == "dask" else write(tmp_path / "x", X)
    graph = knn_graph(data, 4, client=anywhere)
    assert (graph.search, graph.recall) == ("exact", 1)
    np.testing.assert_array_equal(graph.indices, brute_force(X, 4)[0])


@pytest.mark.parametrize("change", ["tiny", "huge", "far", "two far clusters", "outliers"])
def test_float32_screens_lose_no_neighbour(change, as_if_large):
    X = curved(700)
    X *= {"tiny": 1e-90, "huge": 1e90}.get(change, 1)
    X[:: 2 if change == "two far clusters" else 1] += 1e7 * ("far" in change)
    if change == "outliers":
        X[[5, 400, 401]] = 1e60 * (1 + X[[5, 400, 401]] / 100)
    np.testing.assert_allclose(knn_graph(X, 3).distances, brute_force(X, 3)[1], rtol=1e-12)


@given(st.integers(0, 99), st.integers(1, 39))
def test_sketches_bound_distances_from_below(seed, n_axes):
    X = curved(100, 40, seed)
    screen = principal_screen(X, np.random.default_rng(seed)).leading(n_axes)
    vectors, halves = screen.sketch(X)
    bounds = 2 * screen.unit**2 * (halves[:, None] + halves - vectors @ vectors.T)
    squares = cdist(X, X, "sqeuclidean")
    assert (bounds <= squares).all()
    assert n_axes < 20 or bounds.sum() > 0.95 * squares.sum()


@pytest.mark.parametrize("supervised", [False, True])
def test_approximate_search_knows_its_recall(supervised, as_if_large):
    X = curved(2500)
    labels = np.arange(len(X)) % 3 if supervised else None
    graph = knn_graph(X, 5, labels=labels, search="approximate", recall=0.9)
    true = brute_force(X, 5, labels)[0]
    recall = (graph.indices[:, :, None] == true[:, None]).any(axis=1).mean()
    assert graph.search == "approximate"
    assert 0.87 < recall < 1
    assert graph.recall == pytest.approx(recall, abs=0.03)


def test_approximate_search_ignores_chunks_and_workers(client, as_if_large, tmp_path):
    X = curved(1500)
    stored = write(tmp_path / "x", X, chunks=(77, 60))
    there = knn_graph(stored, search="approximate", client=client)
    np.testing.assert_array_equal(there.indices, knn_graph(X, search="approximate").indices)


def test_low_recall_is_said_aloud(as_if_large, monkeypatch):
    monkeypatch.setattr("dasksub.graph.neighbors.cells.MOST_VISITS", 2)
    with pytest.warns(UserWarning, match="search='exact' finds all"):
        knn_graph(np.random.default_rng(0).random((1500, 50)), search="approximate")


@pytest.mark.parametrize(
    ("n", "n_classes", "expected"),
    [(98_000, 1, "exact"), (100_000, 1, "approximate"), (900_000, 100, "exact")],
)
def test_the_switch_to_approximate(n, n_classes, expected):
    source = search.open_samples(da.zeros((n, 32, 32)))
    assert (
        NeighborQuery(5, "auto", 0.95, 0, np.arange(n) % n_classes).checked(source).search
        == expected
    )


def test_heat_kernel_links_either_way_whatever_the_units():
    X = np.array([[0.0], [1], [3], [3]])
    np.testing.assert_allclose(
        knn_graph(X[:3], 1).heat_kernel(2).toarray(),
        [[0, np.exp(-1 / 2), 0], [np.exp(-1 / 2), 0, np.exp(-2)], [0, np.exp(-2), 0]],
    )
    one, other = (knn_graph(unit * X, 2).heat_kernel().toarray() for unit in (1, 1e-9))
    np.testing.assert_allclose(one, other)
    assert one[2, 3] == 1


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (np.ones((2, 3)), r"shape \(2, 3\), but there are 3"),
        (-np.eye(3), "not negative"),
        (scipy.sparse.eye_array(3) * np.nan, "finite"),
        ("knn", "not a str"),
    ],
)
def test_a_bad_given_graph_is_refused(graph, message):
    with pytest.raises(InputError, match=message):
        given_graph(graph, 3)


@pytest.mark.parametrize("k", [1, 6, 130])
def test_short_sketches_keep_ties_between_rows_stored_together(k, as_if_large, monkeypatch):
    monkeypatch.setattr(search, "cheapest_screen", lambda widest, *_: widest.leading(7))
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (4, 40)).repeat(161, axis=0) ^ (rng.random((644, 40)) < 0.04)
    graph, (indices, distances) = knn_graph(X, k), brute_force(X, k)
    np.testing.assert_array_equal(graph.indices, indices)
    np.testing.assert_allclose(graph.distances, distances, rtol=1e-12)
