import numpy as np
import pytest
import scipy.linalg
import scipy.sparse

from dasksub.base.accuracy import clustering_accuracy
from dasksub.graph.communities import Pieces
from dasksub.graph.spectral.affinity import neighbor_graph, power_graph
from dasksub.graph.spectral.count import count_by_threshold, is_decisive
from dasksub.graph.spectral.cut import normalized_cut, spectral_cut
from dasksub.graph.spectral.spectrum import Laplacian

FORMATS = [np.asarray, scipy.sparse.csr_array]


def papers_cut(affinity, _, seed):
    count, spectrum = count_by_threshold(affinity, None, seed)
    return normalized_cut(spectrum, count, seed)


def planted(sizes, conductance, seed=0):
    """A shuffled graph of random blocks, joined by edges `conductance` times as heavy."""
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    weights = rng.random((len(truth),) * 2) * np.where(truth[:, None] == truth, 1, conductance)
    return weights + weights.T, truth


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("n_blocks", [3, 12])
@pytest.mark.parametrize("conductance", [0, 1e-9, 1e-2])
def test_repeated_eigenvalues_are_all_found(form, n_blocks, conductance):
    affinity, _ = planted([30] * n_blocks, conductance)
    scale = affinity.sum(axis=1) ** -0.5
    exact = np.linalg.eigvalsh(np.eye(len(scale)) - affinity * np.outer(scale, scale))
    spectrum = Laplacian(form(affinity), seed=0).lowest(n_blocks + 1)
    np.testing.assert_allclose(spectrum.eigenvalues, exact[: n_blocks + 1], rtol=0.02, atol=1e-6)
    gram = spectrum.vectors.T @ spectrum.vectors
    np.testing.assert_allclose(gram, np.eye(n_blocks + 1), atol=1e-6)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("cut", [spectral_cut, papers_cut])
@pytest.mark.parametrize("sizes", [[500, 60, 5], [8] * 60])
def test_planted_clusters_are_counted_and_recovered(form, cut, sizes):
    affinity, truth = planted(sizes, conductance=1e-5)
    found = cut(form(affinity), None, seed=0)
    assert found.n_clusters == len(sizes)
    assert clustering_accuracy(truth, found.labels) == 1
    assert is_decisive(found.eigenvalues, len(sizes))


def test_a_graph_without_blocks_is_one_cluster():
    affinity, _ = planted([100], conductance=1)
    assert spectral_cut(affinity, None, seed=0).n_clusters == 1
    assert not is_decisive(spectral_cut(affinity, 3, seed=0).eigenvalues, 3)


def test_the_papers_count_follows_its_threshold():
    affinity, _ = planted([30] * 4, conductance=0.03)
    counts = [count_by_threshold(affinity, tau, 0)[0] for tau in (0.05, 0.6)]
    assert counts == [1, 4]


@pytest.mark.parametrize("n_clusters", [3, 6])
@pytest.mark.parametrize("conductance", [0, 1e-3])
def test_labels_ignore_rounding_and_the_seed(n_clusters, conductance):
    affinity, _ = planted([70, 60, 50, 40, 30, 20], conductance)
    noise = 1e-14 * np.random.default_rng(1).random(affinity.shape)
    labels = spectral_cut(affinity, n_clusters, seed=0).labels
    np.testing.assert_array_equal(
        spectral_cut(affinity + noise + noise.T, n_clusters, 5).labels, labels
    )
    assert list(dict.fromkeys(labels)) == list(range(n_clusters))


def test_spare_components_are_joined_and_never_split():
    affinity, truth = planted([40, 30, 20, 10, 5], conductance=0)
    labels = spectral_cut(affinity, 2, seed=0).labels
    assert len(set(labels)) == 2
    assert len(set(zip(truth, labels, strict=True))) == 5


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("fill", [0.0, 1.0])
@pytest.mark.parametrize("n", [1, 2, 5])
def test_any_count_from_one_to_n_can_be_made(form, fill, n):
    affinity = form(np.full((n, n), fill))
    for k in range(1, n + 2):
        cut = spectral_cut(affinity, k, seed=0)
        assert len(set(cut.labels)) == cut.n_clusters == min(k, n)
        assert len(set(Pieces.of(affinity, k).cut(k))) == min(k, n)
    assert spectral_cut(affinity, None, seed=0).n_clusters == (1 if fill else n)


def test_communities_rejoin_a_long_cluster_and_part_two_that_touch():
    steps = np.abs(np.subtract.outer(*[np.arange(100)] * 2))
    chain = np.where(steps <= 10, 1.0, 0)
    pair = np.kron([[1, 0.03], [0.03, 1]], np.ones((100, 100)))
    affinity, truth = scipy.linalg.block_diag(chain, pair), np.repeat([0, 1, 2], 100)
    plain = spectral_cut(affinity, 3, seed=0)
    assert clustering_accuracy(truth, plain.labels) < 0.6
    assert clustering_accuracy(truth, Pieces.of(affinity, 3).cut(3)) == 1


def test_communities_leave_truly_uneven_clusters_alone():
    affinity, truth = planted([200, 30, 20], conductance=0.02)
    assert clustering_accuracy(truth, Pieces.of(affinity, 3).cut(3)) == 1


@pytest.mark.parametrize("n_points", [60, 260])
def test_a_neighbour_graph_is_symmetric_and_blind_to_scale(n_points):
    points = np.random.default_rng(0).standard_normal((n_points, 3))
    graph, scaled = (
        scipy.sparse.csr_array(neighbor_graph(unit * points, "euclidean", 20)).toarray()
        for unit in (1, 1e6)
    )
    np.testing.assert_array_equal(graph, graph.T)
    np.testing.assert_array_equal(graph, scaled)
    assert not graph.diagonal().any()


def test_the_dense_graph_is_a_power_of_the_absolute_cosine():
    graph = power_graph(np.array([[2.0, 0], [-1, np.sqrt(3)], [0, 1]]), 3)
    np.testing.assert_allclose(graph[0], [1, 0.125, 0], atol=1e-12)
