"""The low end of the spectrum of a graph's normalised Laplacian."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from dasksub.engine.compiler import compiled

type Affinity = np.ndarray | scipy.sparse.sparray

# A dense eigensolver is quicker up to this many nodes, or this many nodes per vector wanted.
DIRECT_NODES = 200
DIRECT_NODES_PER_VECTOR = 6
# A normalised weight below this is rounding noise and does not connect two nodes.
NEGLIGIBLE_WEIGHT = 1e-12
# Iterating on more vectors than are wanted opens a gap between them and the rest.
SPARE_VECTORS = 8
# One round amplifies no vector more than this over another, so float32 still tells them apart.
MAX_GAIN = 1e3
MAX_DEGREE = 80
MAX_ROUNDS = 30
# Residuals relative to the largest eigenvalue held; eigenvalues are good to about its square.
TOLERANCE = 2e-2
RESOLUTION = 1e-6


@dataclass(frozen=True)
class Spectrum:
    """The smallest eigenvalues of I - D^-1/2 W D^-1/2, ascending, with their vectors as columns."""

    eigenvalues: np.ndarray
    vectors: np.ndarray
    degrees: np.ndarray


class Laplacian:
    """Of a symmetric, non-negative `affinity`. Asking it again for more repeats no preparation.

    Each connected component, an isolated node included, has an eigenvalue of exactly 0. Their
    vectors come first, largest component first, so the result is unique where a solver's is not.
    """

    def __init__(self, affinity: Affinity, seed: int) -> None:
        self._seed, self._degrees = seed, np.asarray(affinity.sum(axis=1), float).ravel()
        self._degrees[self._degrees == 0] = self._degrees.max() or 1
        self._adjacency = _normalize(affinity, self._degrees)
        self._component = _components(self._adjacency)

    def lowest(self, count: int) -> Spectrum:
        """The `count` smallest eigenpairs, and at most n."""
        n = len(self._degrees)
        count = min(count, n)
        null = self._null_vectors(count)
        wanted = count - null.shape[1]
        if wanted == 0:
            return Spectrum(np.zeros(count), null, self._degrees)
        if n <= max(DIRECT_NODES, DIRECT_NODES_PER_VECTOR * (count + SPARE_VECTORS)):
            values, vectors = self._solved_directly
        else:
            values, vectors = _solve_by_filtering(self._adjacency, null, wanted, self._seed)
        values = np.concatenate([np.zeros(null.shape[1]), np.maximum(values[:wanted], 0)])
        return Spectrum(values, np.hstack([null, vectors[:, :wanted]]), self._degrees)

    def _null_vectors(self, limit: int | None) -> np.ndarray:
        """One of unit length for each of the `limit` largest components."""
        largest = np.argsort(-np.bincount(self._component), kind="stable")[:limit]
        vectors = (self._component[:, None] == largest) * np.sqrt(self._degrees)[:, None]
        return vectors / np.linalg.norm(vectors, axis=0)

    @cached_property
    def _solved_directly(self) -> tuple[np.ndarray, np.ndarray]:
        adjacency, null = self._adjacency, self._null_vectors(None)
        dense = adjacency if isinstance(adjacency, np.ndarray) else adjacency.toarray()
        # Eigenvalues end at 2, so lifting the null space by 3 puts it out of the way.
        laplacian = (np.eye(len(dense)) - dense + 3 * null @ null.T).astype(dense.dtype)
        return scipy.linalg.eigh(laplacian, driver="evd", overwrite_a=True, check_finite=False)


def _normalize(affinity: Affinity, degrees: np.ndarray) -> Affinity:
    scale = (degrees**-0.5).astype(np.result_type(affinity.dtype, np.float32))
    if isinstance(affinity, np.ndarray):
        adjacency = affinity * scale
        adjacency *= scale[:, None]
        return adjacency
    rows = affinity.tocsr()
    weights = np.repeat(scale, np.diff(rows.indptr)) * rows.data * scale[rows.indices]
    return scipy.sparse.csr_array((weights, rows.indices, rows.indptr), rows.shape)


def _components(adjacency: Affinity) -> np.ndarray:
    linked = adjacency > NEGLIGIBLE_WEIGHT
    if isinstance(linked, np.ndarray):
        return _dense_components(linked)
    return connected_components(linked, directed=False)[1]


def _dense_components(linked: np.ndarray) -> np.ndarray:
    """Breadth-first search on the rows; SciPy would first spend longer making them sparse."""
    component = np.full(len(linked), -1)
    found = 0
    while (unseen := np.flatnonzero(component < 0)).size:
        frontier = unseen[:1]
        while frontier.size:
            component[frontier] = found
            frontier = np.flatnonzero(linked[frontier].any(axis=0) & (component < 0))
        found += 1
    return component


def _solve_by_filtering(
    adjacency: Affinity, null: np.ndarray, wanted: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Chebyshev-filtered subspace iteration in the complement of `null`.

    Well-separated clusters give nearly equal eigenvalues. Lanczos finds one copy of those and
    can miss the rest; a block of vectors finds them all.
    """
    width = wanted + max(SPARE_VECTORS, wanted // 4)
    block = np.random.default_rng(seed).standard_normal((len(null), width))
    for _ in range(MAX_ROUNDS):
        block = block - null @ (null.T @ block)
        image = block - adjacency @ block.astype(adjacency.dtype)
        values, rotation = scipy.linalg.eigh(block.T @ image, block.T @ block, check_finite=False)
        block, image = block @ rotation, image @ rotation[:, :wanted]
        residual = np.linalg.norm(image - block[:, :wanted] * values[:wanted], axis=0).max()
        if residual <= max(TOLERANCE * values[-1], RESOLUTION):
            break
        vectors, block = block, _damp_above(values[-1], adjacency, block)
    else:
        block = vectors
    return values, block


def _damp_above(edge: float, adjacency: Affinity, block: np.ndarray) -> np.ndarray:
    """Apply a Chebyshev polynomial of the Laplacian that is small on [edge, 2] and large below."""
    edge = float(np.clip(edge, RESOLUTION, 1.5))
    centre, radius = -edge / 2, 1 - edge / 2  # that interval, as eigenvalues of the adjacency
    degree = min(MAX_DEGREE, round(np.arccosh(MAX_GAIN) / np.arccosh((1 - centre) / radius)))
    current = block.astype(adjacency.dtype, order="C")
    previous, real = np.zeros_like(current), current.dtype.type
    for step in range(degree):
        gain = real((2 if step else 1) / radius)
        if isinstance(adjacency, np.ndarray):
            previous = (adjacency @ current - real(centre) * current) * gain - previous
        else:
            rows = adjacency.indptr, adjacency.indices, adjacency.data
            _recur(*rows, real(centre), gain, current, previous)
        previous, current = current, previous
    return current.astype(float)


@compiled(allocates=False, fastmath={"contract"})
def _recur(
    ends: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    centre: float,
    gain: float,
    current: np.ndarray,
    previous: np.ndarray,
) -> None:
    """previous = gain (A - centre) current - previous, in one sweep over the CSR matrix A."""
    width = current.shape[1]
    for row in range(len(current)):
        for j in range(width):
            previous[row, j] = -gain * centre * current[row, j] - previous[row, j]
        for edge in range(ends[row], ends[row + 1]):
            other, weight = others[edge], gain * weights[edge]
            for j in range(width):
                previous[row, j] += weight * current[other, j]
