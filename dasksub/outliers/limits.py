"""Where a sample of distances stops being ordinary."""

import numpy as np

# Fences lie this many times as far above the median as the upper quartile does. The outer one
# leaves under one in 10,000 of the lengths of Gaussian rows, whatever their dimension.
INNER, OUTER = 3.0, 7.5
# In many dimensions all distances are much alike, and a few per cent more means nothing.
MIN_RATIO = 1.4
# Outliers are a minority.
MAX_SHARE = 0.48
# A valley is sought in histograms of the logarithm, with bins of these numbers of steps.
_STEP, _BIN_STEPS = 0.05, (3, 6, 12)
# The square root of a count varies by 1/2, so this difference is three standard deviations.
_MIN_DEPTH = 2.1
# In a large sample a mere ripple is significant, so the peaks must also be this much higher.
_MIN_PEAK_RATIO = 1.5
# A tail is heavy if this share of the rows, and this many, lie just beyond the outer fence.
_HEAVY_SHARE, _HEAVY_ROWS = 0.003, 3


def fence(distances: np.ndarray, reach: float) -> float:
    ordered = np.sort(distances)
    median, quartile = ordered[len(ordered) // 2], ordered[3 * len(ordered) // 4]
    return float(max(median + reach * (quartile - median), MIN_RATIO * median))


def valley(distances: np.ndarray) -> float:
    """The deepest point before a second peak, or infinity. Many outliers would move a fence."""
    ordered = np.sort(distances)
    low = ordered[int((1 - MAX_SHARE) * len(ordered))]
    if low <= 0:
        return np.inf
    margin = 4 * max(_BIN_STEPS)
    # Half a step keeps the row at `low` off an edge, where rounding would choose its bin.
    steps = np.arange(-margin, np.log(ordered[-1] / low) / _STEP + margin) + 0.5
    edges = low * np.exp(_STEP * steps)
    below = np.searchsorted(ordered, edges)
    allowed = (edges > low) & (edges > MIN_RATIO * ordered[below // 2])
    depths = np.zeros(len(edges))
    for size in _BIN_STEPS:
        counts = np.roll(np.pad(below[size:] - below[:-size], (0, size)), size // 2)
        peaks = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
        clear = allowed & (peaks >= _MIN_PEAK_RATIO * counts)
        depths = np.maximum(depths, clear * (np.sqrt(peaks) - np.sqrt(counts)))
    deepest = np.flatnonzero(depths == depths.max())
    return float(edges[deepest[len(deepest) // 2]]) if depths.max() >= _MIN_DEPTH else np.inf


def has_heavy_tail(distances: np.ndarray, least: float) -> bool:
    """Whether the distances run on through the outer fence. Those beyond a gap do not count."""
    end = max(fence(distances, OUTER), least)
    beyond = (distances > end) & (distances < min(1.5 * end, valley(distances)))
    return bool(np.count_nonzero(beyond) >= max(_HEAVY_ROWS, _HEAVY_SHARE * len(distances)))
