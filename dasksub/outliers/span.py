"""The directions in which most rows vary, and how far each row leaves them."""

from typing import NamedTuple

import numpy as np

from dasksub.linalg.dense import eigh_descending, row_norms
from dasksub.outliers.limits import INNER, NEGLIGIBLE, fence, valley

# The ridge is a few times the noise, which the median eigenvalue shows, and at most this share of
# the mean eigenvalue.
_NOISE_MULTIPLE, _MAX_RIDGE = 4.0, 0.1
_ROUNDS = 3


class Span(NamedTuple):
    mean: np.ndarray
    axes: np.ndarray
    #: The share of each coordinate that a ridge regression on the rows leaves unexplained.
    unexplained: np.ndarray
    #: Each point's residual, had it been left out of the fit.
    residuals: np.ndarray


def trimmed_span(points: np.ndarray, kept: np.ndarray, least: float) -> Span:
    """Fit the kept points, and again without those whose residuals stand out and exceed `least`.

    Starting from all rows, and not from the closest half, keeps every cluster that explains itself.
    """
    points = points.astype(np.float64)
    span = _span_of(points, kept)
    # Many outliers make every residual grow with its row's length, which blurs the valley.
    shares = span.residuals / np.maximum(row_norms(points - span.mean), max(least, 1e-30))
    aligned = shares <= valley(shares)
    for _ in range(_ROUNDS - 1):
        limit = min(fence(span.residuals, INNER), valley(span.residuals))
        before, kept = kept, aligned & (span.residuals <= limit) | (span.residuals <= least)
        aligned[:] = True
        if np.array_equal(before, kept):
            break
        span = _span_of(points, kept)
    return span


def _span_of(points: np.ndarray, kept: np.ndarray) -> Span:
    members = points[kept]
    mean = members.mean(axis=0)
    members -= mean
    energies, axes = eigh_descending(members.T @ members)
    energies = np.maximum(energies, 0)
    ridge = _ridge(energies, len(members))
    squares = (points - mean) @ axes
    squares *= squares
    unexplained = ridge / (energies + ridge)
    leverages = squares @ (unexplained / ridge) + 1 / len(members)
    residuals = np.sqrt(squares @ unexplained**2) / np.maximum(1 - kept * leverages, 1e-9)
    return Span(mean, axes, unexplained, residuals)


def _ridge(energies: np.ndarray, n_rows: int) -> float:
    mean = energies.mean()
    if mean == 0:
        return 1.0
    noise = energies[min(len(energies), n_rows) // 2]
    ridge = np.clip(_NOISE_MULTIPLE * noise, NEGLIGIBLE**2 * mean, _MAX_RIDGE * mean)
    # Few rows in many dimensions would otherwise each explain themselves.
    while np.sum(energies / (energies + ridge)) > n_rows / 2:
        ridge *= 1.5
    return float(ridge)
