"""Cuts of a sparse graph that start from many small communities, and merge them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse

from dasksub.engine.compiler import compiled
from dasksub.graph.merging import after_merges, merge_order
from dasksub.graph.spectral.kmeans import renumbered
from dasksub.graph.spectral.spectrum import Affinity

# At this resolution for each cluster wanted, few communities straddle two clusters.
_RESOLUTION = 1.5
_SWEEPS = 20


@dataclass(frozen=True)
class Pieces:
    """A graph's nodes in communities, which are found level by level as in Louvain's method."""

    graphs: tuple[scipy.sparse.csr_array, ...]  # of the nodes, then of each level's communities
    parents: tuple[np.ndarray, ...]  # each level's community for the nodes of the one before

    @classmethod
    def of(cls, affinity: Affinity, n_clusters: int) -> Pieces:
        """Pieces that are clearly more than `n_clusters`, if the nodes are."""
        graph, resolution = scipy.sparse.csr_array(affinity), _RESOLUTION * n_clusters
        n = graph.shape[0]
        while (found := cls._at(graph, resolution)).count < min(n, _RESOLUTION * n_clusters):
            resolution *= 2
        return found

    @classmethod
    def _at(cls, graph: scipy.sparse.csr_array, resolution: float) -> Pieces:
        graphs = [graph]
        parents: list[np.ndarray] = []
        while True:
            n = graphs[-1].shape[0]
            found = settled(graphs[-1], np.arange(n), resolution)
            if found.max() + 1 == n:
                return cls(tuple(graphs), tuple(parents))
            members = scipy.sparse.csr_array((np.ones(n, np.float32), found, np.arange(n + 1)))
            graphs.append((members.T @ (graphs[-1] @ members)).tocsr())
            parents.append(found)

    @property
    def count(self) -> int:
        return self.graphs[-1].shape[0]

    @cached_property
    def labels(self) -> np.ndarray:
        """The piece of each node."""
        labels = np.arange(self.graphs[0].shape[0])
        for parent in self.parents:
            labels = parent[labels]
        return labels

    @cached_property
    def links(self) -> np.ndarray:
        """The weight between each two pieces. A faint link joins those that have none."""
        links = self.graphs[-1].toarray().astype(float)
        volumes = links.sum(axis=1) + 1e-9
        return links + 1e-9 * np.outer(volumes, volumes / volumes.sum())

    @cached_property
    def merges(self) -> np.ndarray:
        """The order in which pieces join, by their links over the product of their volumes."""
        return merge_order(self.links, self.links.sum(axis=1), by_spread=False)

    def cut(self, n_clusters: int) -> np.ndarray:
        """The nodes' clusters. At each finer level, its members may move across a boundary."""
        owners = settled(self.graphs[-1], after_merges(self.merges, n_clusters))
        for graph, parent in zip(self.graphs[-2::-1], self.parents[::-1], strict=True):
            owners = settled(graph, owners[parent])
        return owners


def eigenvalues_of(links: np.ndarray) -> np.ndarray:
    """Those of the pieces' normalised Laplacian, which are a little above the whole graph's."""
    scale = links.sum(axis=1) ** -0.5
    laplacian = np.eye(len(links)) - links * scale * scale[:, None]
    return np.maximum(scipy.linalg.eigvalsh(laplacian, check_finite=False), 0)


def settled(graph: scipy.sparse.csr_array, labels: np.ndarray, resolution: float = 0) -> np.ndarray:
    """Move nodes one by one while that raises the modularity at this resolution.

    Without a resolution they lower the normalised cut instead, and no cluster is emptied.
    """
    labels, ends, others = (a.astype(np.int32) for a in (labels, graph.indptr, graph.indices))
    _move_nodes(ends, others, graph.data.astype(np.float32), labels, float(resolution))
    return renumbered(labels)


@compiled(error_model="numpy")
def _move_nodes(
    ends: np.ndarray, others: np.ndarray, weights: np.ndarray, labels: np.ndarray, resolution: float
) -> None:
    n = len(labels)
    degrees, loops = np.full(n, 1e-9), np.zeros(n)
    volumes, inner, sizes = np.zeros(n), np.zeros(n), np.zeros(n)
    for node in range(n):
        for edge in range(ends[node], ends[node + 1]):
            degrees[node] += weights[edge]
            loops[node] += weights[edge] * (others[edge] == node)
            inner[labels[node]] += weights[edge] * (labels[others[edge]] == labels[node])
        volumes[labels[node]] += degrees[node]
        sizes[labels[node]] += 1
    price = resolution / degrees.sum()
    pull, near, waiting = np.zeros(n), np.zeros(n + 1, np.int32), np.ones(n)
    for _ in range(_SWEEPS):
        for node in range(n):
            home, degree = labels[node], degrees[node]
            if not waiting[node] or (resolution == 0 and sizes[home] == 1):
                continue
            waiting[node], near[0], count = 0, home, 1
            for edge in range(ends[node], ends[node + 1]):
                cluster = labels[others[edge]]
                if others[edge] != node and weights[edge] > 0:
                    near[count] = cluster
                    count += pull[cluster] == 0 and cluster != home
                    pull[cluster] += weights[edge]
            volumes[home] -= degree
            inner[home] -= 2 * pull[home] + loops[node]
            best, most = home, -np.inf
            for at in range(count):
                cluster = near[at]
                if resolution > 0:
                    gain = pull[cluster] - price * degree * volumes[cluster]
                else:
                    joined = inner[cluster] + 2 * pull[cluster] + loops[node]
                    gain = joined / (volumes[cluster] + degree) - inner[cluster] / volumes[cluster]
                if gain > most + 1e-12:
                    best, most = cluster, gain
            volumes[best] += degree
            inner[best] += 2 * pull[best] + loops[node]
            sizes[home] -= 1
            sizes[best] += 1
            labels[node] = best
            for at in range(count):
                pull[near[at]] = 0
            if best != home:
                for edge in range(ends[node], ends[node + 1]):
                    waiting[others[edge]] = 1
