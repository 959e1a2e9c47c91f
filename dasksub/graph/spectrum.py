"""The low end of the spectrum of a graph's normalised Laplacian."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

Affinity: TypeAlias = np.ndarray | scipy.sparse.sparray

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


def laplacian_spectrum(affinity: Affinity, count: int, seed: int) -> Spectrum:
    """The `count` smallest eigenpairs (at most n) for a symmetric, non-negative `affinity`.

    Each connected component, an isolated node included, has an eigenvalue of exactly 0. Their
    vectors come first, largest component first, so the result is unique where a solver's is not.
    """
    n = affinity.shape[0]
    count = min(count, n)
    degrees = np.asarray(affinity.sum(axis=1), float).ravel()
    degrees[degrees == 0] = degrees.max() or 1
    adjacency = _normalize(affinity, degrees)
    null = _component_vectors(adjacency, degrees, count)
    wanted = count - null.shape[1]
    if wanted == 0:
        return Spectrum(np.zeros(count), null, degrees)
    if n <= max(DIRECT_NODES, DIRECT_NODES_PER_VECTOR * (count + SPARE_VECTORS)):
        values, vectors = _solve_directly(adjacency, null, wanted)
    else:
        values, vectors = _solve_by_filtering(adjacency, null, wanted, seed)
    values = np.concatenate([np.zeros(null.shape[1]), np.maximum(values, 0)])
    return Spectrum(values, np.hstack([null, vectors]), degrees)


def _normalize(affinity: Affinity, degrees: np.ndarray) -> Affinity:
    scale = (degrees**-0.5).astype(np.result_type(affinity.dtype, np.float32))
    if isinstance(affinity, np.ndarray):
        adjacency = affinity * scale
        adjacency *= scale[:, None]
        return adjacency
    diagonal = scipy.sparse.diags_array(scale)
    return scipy.sparse.csr_array(diagonal @ affinity @ diagonal)


def _component_vectors(adjacency: Affinity, degrees: np.ndarray, limit: int) -> np.ndarray:
    """Unit null vectors of the Laplacian, one for each of the `limit` largest components."""
    linked = adjacency > NEGLIGIBLE_WEIGHT
    if isinstance(linked, np.ndarray):
        component = _dense_components(linked)
    else:
        component = connected_components(linked, directed=False)[1]
    largest = np.argsort(-np.bincount(component), kind="stable")[:limit]
    vectors = (component[:, None] == largest) * np.sqrt(degrees)[:, None]
    return vectors / np.linalg.norm(vectors, axis=0)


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


def _solve_directly(
    adjacency: Affinity, null: np.ndarray, wanted: int
) -> tuple[np.ndarray, np.ndarray]:
    dense = adjacency if isinstance(adjacency, np.ndarray) else adjacency.toarray()
    # Eigenvalues end at 2, so lifting the null space by 3 puts it out of the way.
    laplacian = np.eye(len(dense)) - dense + 3 * null @ null.T
    values, vectors = np.linalg.eigh(laplacian)
    return values[:wanted], vectors[:, :wanted]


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
    return values[:wanted], block[:, :wanted]


def _damp_above(edge: float, adjacency: Affinity, block: np.ndarray) -> np.ndarray:
    """Apply a Chebyshev polynomial of the Laplacian that is small on [edge, 2] and large below."""
    edge = float(np.clip(edge, RESOLUTION, 1.5))
    centre, radius = -edge / 2, 1 - edge / 2  # that interval, as eigenvalues of the adjacency
    degree = min(MAX_DEGREE, round(np.arccosh(MAX_GAIN) / np.arccosh((1 - centre) / radius)))
    previous = block.astype(adjacency.dtype)
    current = (adjacency @ previous - centre * previous) / radius
    for _ in range(degree - 1):
        following = adjacency @ current
        following -= centre * current
        following *= 2 / radius
        following -= previous
        previous, current = current, following
    return current.astype(float)
