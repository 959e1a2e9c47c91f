"""The number of clusters in a graph, from the low eigenvalues of its Laplacian."""

from collections.abc import Iterator

import numpy as np

from dasksub.graph.spectral.spectrum import RESOLUTION, Affinity, Laplacian, Spectrum

# Eigenvalues are computed in growing batches, because most graphs need only the first.
FIRST_BATCH, GROWTH = 16, 3
# Beyond this, the search goes on only while the eigenvalues still belong to separate clusters.
MAX_UNCLEAR_COUNT = 128
SEPARATE = 0.02
# An eigenvalue is about the share of its edges that a cluster loses. A cluster keeps most.
MAX_LEAK = 0.35
# On one connected manifold, an eigenvalue is at most about four times the one before.
DECISIVE_RATIO = 8.0
# Components are the clusters if the gap after them is at least this share of the widest.
RIVAL_GAP = 0.6
PAPER_THRESHOLD = 0.08


def is_decisive(eigenvalues: np.ndarray, k: int) -> bool:
    """Whether the gap after the first k eigenvalues is too wide to be an accident."""
    return 1 < k < len(eigenvalues) and eigenvalues[k] > DECISIVE_RATIO * (
        eigenvalues[k - 1] + RESOLUTION
    )


def widest_gap(values: np.ndarray) -> int:
    """The count at the widest gap in a spectrum; 1 only if every split would cut many edges.

    Gaps are measured between square roots, which are evenly spaced along a uniform chain. Plain
    differences would favour large counts, and ratios small ones.
    """
    gaps = np.diff(np.sqrt(values))
    gaps[:1] = gaps[values[:-1] > MAX_LEAK] = 0
    k = 1 + int(gaps.argmax()) if gaps.any() else 1
    # Closed curves have as wide a gap after each pair of eigenvalues as after the components.
    apart = int(np.count_nonzero(values <= RESOLUTION))
    evident = is_decisive(values, apart) and gaps[apart - 1] >= RIVAL_GAP * gaps.max()
    return apart if evident and not is_decisive(values, k) else k


def count_by_gap(affinity: Affinity, seed: int) -> tuple[int, Spectrum]:
    """The `widest_gap`, among as few eigenvalues as can show it."""
    for spectrum in _growing_spectra(affinity, seed):
        values = spectrum.eigenvalues
        k = widest_gap(values)
        if (
            values[-1] > MAX_LEAK
            or (is_decisive(values, k) and values[k] > SEPARATE)
            or (len(values) >= MAX_UNCLEAR_COUNT and values[-1] > SEPARATE / 10)
        ):
            break
    if values[-1] <= RESOLUTION:  # no edges at all
        k = len(values)
    return k, spectrum


def count_by_threshold(
    affinity: Affinity, threshold: float | None, seed: int
) -> tuple[int, Spectrum]:
    """The LRR paper's estimate: a soft count of the eigenvalues under a threshold, its τ."""
    threshold = threshold or PAPER_THRESHOLD
    for spectrum in _growing_spectra(affinity, seed):
        if spectrum.eigenvalues[-1] >= threshold:
            break
    shares = np.minimum(spectrum.eigenvalues / threshold, 1)
    return round(float((1 - np.log2(1 + shares**2)).sum())), spectrum


def _growing_spectra(affinity: Affinity, seed: int) -> Iterator[Spectrum]:
    count, laplacian = FIRST_BATCH, Laplacian(affinity, seed)
    yield laplacian.lowest(count)
    while count < affinity.shape[0]:
        count *= GROWTH
        yield laplacian.lowest(count)
