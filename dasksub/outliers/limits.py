"""Where a sample of distances stops being ordinary."""

from typing import NamedTuple

import numpy as np

from dasksub.linalg.dense import row_norms, unit_rows

# Fences lie this many times as far above the median as the upper quartile does. The outer one
# leaves under one in 10,000 of the lengths of Gaussian rows, whatever their dimension.
INNER, OUTER = 3.0, 7.5
# In many dimensions all distances are much alike, and a few per cent more means nothing.
_MIN_RATIO = 1.6
# A residual under this share of a typical row's length is no more than rounding.
NEGLIGIBLE = 0.01
# Outliers are a minority.
_MAX_SHARE = 0.48
# A valley is sought in histograms of the logarithm, with bins of these numbers of steps.
_STEP, _BIN_STEPS = 0.05, (3, 6, 12)
# The square root of a count varies by 1/2, so this difference is three standard deviations.
_MIN_DEPTH = 2.1
# In a large sample a mere ripple is significant, so the peaks must also be this much higher.
_MIN_PEAK_RATIO = 1.5
# A tail is heavy if this share of the rows, and this many, lie in a band about the outer fence.
_HEAVY_SHARE, _HEAVY_ROWS, _BAND = 0.003, 3, (1 / 1.2, 1.5)
# That fence is held between these multiples of the median. No Gaussian's is beyond the second.
_TAIL_ENDS = np.array([2.0, 6.3])
# Rows pull to one side if they do so this many times more than by chance, in squares.
_MIN_PULL = 4.0
# The residuals' limit where their tail is heavy, as a multiple of the median.
_HEAVY_RESIDUAL = 2.5


def fence(distances: np.ndarray, reach: float) -> float:
    ordered = np.sort(distances)
    median, quartile = ordered[len(ordered) // 2], ordered[3 * len(ordered) // 4]
    return float(max(median + reach * (quartile - median), _MIN_RATIO * median))


def valley(distances: np.ndarray) -> float:
    """The deepest point before a second peak, or infinity. Many outliers would move a fence."""
    ordered = np.sort(distances)
    low = ordered[int((1 - _MAX_SHARE) * len(ordered))]
    if low <= 0:
        return np.inf
    margin = 4 * max(_BIN_STEPS)
    # Half a step keeps the row at `low` off an edge, where rounding would choose its bin.
    steps = np.arange(-margin, np.log(ordered[-1] / low) / _STEP + margin) + 0.5
    edges = low * np.exp(_STEP * steps)
    below = np.searchsorted(ordered, edges)
    allowed = (edges > low) & (edges > _MIN_RATIO * ordered[below // 2])
    depths = np.zeros(len(edges))
    for size in _BIN_STEPS:
        counts = np.roll(np.pad(below[size:] - below[:-size], (0, size)), size // 2)
        peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        clear = allowed & (peaks >= _MIN_PEAK_RATIO * counts)
        depths = np.maximum(depths, clear * (np.sqrt(peaks) - np.sqrt(counts)))
    deepest = np.flatnonzero(depths == depths.max())
    return float(edges[deepest[len(deepest) // 2]]) if depths.max() >= _MIN_DEPTH else np.inf


class Measures(NamedTuple):
    """What the limits are drawn from, for each row of a sample."""

    residuals: np.ndarray
    distances: np.ndarray
    #: The rows, scaled and centred.
    points: np.ndarray
    #: Whether nearly all values are their feature's centre, as with counts of words.
    is_sparse: bool


def choose_limits(measures: Measures, ungrouped: np.ndarray) -> tuple[float, float]:
    """The largest ordinary residual and distance.

    Where the residuals' tail is Gaussian, no row within the outer fences is in doubt. Where it is
    heavy, outliers mingle with the rest, and limits so far out would find none of them.
    """
    residuals, distances, points, is_sparse = measures
    lengths = row_norms(points)
    typical = float(np.median(lengths))
    least = NEGLIGIBLE * typical or 1.0
    gap = valley(residuals)
    distances, lengths = distances[residuals <= gap], lengths[residuals <= gap]
    is_heavy = _has_heavy_tail(residuals[ungrouped], gap, least)
    if is_heavy and not is_sparse and _is_one_sided(points, residuals):
        residual = _HEAVY_RESIDUAL * np.median(residuals)
        distance = fence(distances, INNER)
    else:
        residual = fence(residuals, OUTER)
        # Along lines and planes distances have a long tail even so, but lengths do not.
        distance = max(fence(distances, OUTER), fence(lengths, OUTER))
    # Distances are to a few cells, which makes false valleys among the short ones.
    residual, distance = min(residual, gap), min(distance, max(valley(distances), typical))
    median, quartile = np.quantile(residuals, [0.5, 0.75])
    if is_sparse and median > least:
        # Rare words leave much of a sound row unexplained, so the fence is that of the logarithms.
        residual = max(residual, min(median * (quartile / median) ** OUTER, typical))
    return float(max(residual, least)), float(max(distance, least))


def _is_one_sided(points: np.ndarray, residuals: np.ndarray) -> bool:
    """Whether large residuals favour one side of the centre, which those of subspaces do not."""
    ranks = np.maximum(np.argsort(np.argsort(residuals)) - len(residuals) / 2, 0)
    pull = ranks @ unit_rows(points)
    return bool(pull @ pull > _MIN_PULL * (ranks @ ranks))


def _has_heavy_tail(residuals: np.ndarray, gap: float, least: float) -> bool:
    """Whether the residuals run on through the outer fence. Those beyond a gap do not count."""
    end = max(np.clip(fence(residuals, OUTER), *np.median(residuals) * _TAIL_ENDS), least)
    about = (residuals > _BAND[0] * end) & (residuals < min(_BAND[1] * end, gap))
    return bool(np.count_nonzero(about) >= max(_HEAVY_ROWS, _HEAVY_SHARE * len(residuals)))
