"""Where the lengths of the errors stop being ordinary."""

from collections.abc import Callable

import numpy as np

from dasksub.data.matrices import Matrix, as_dense
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.linalg.copies import distinct_rows
from dasksub.linalg.dense import (
    row_norms,
    tiles,
)
from dasksub.linalg.products import product
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.solvers.coder import LONE_LEVERAGE
from dasksub.lowrank.solvers.factor import Factor

# An error under this share of a typical row is what a solver leaves behind on clean data.
NEGLIGIBLE_ERROR = 0.01
# Enough rows to find their centre.
CENTRE_ROWS = 200
# Outliers are a minority.
MAX_OUTLIER_SHARE = 0.48
# A valley is sought with histograms whose bins are these shares of the error at the valley.
BIN_WIDTHS = (0.1, 0.25, 0.5, 1.0, 2.0)
BINS_EACH_SIDE = 32
VALLEY_POSITIONS = 200
# The square root of a count varies by 1/2, so this difference is three standard deviations.
MIN_VALLEY_DEPTH = 2.1
# In a large sample a mere ripple is significant, so the peaks must also be this much higher.
MIN_PEAK_RATIO = 1.4
# A class of long rows has long errors too. Outliers are also worse for their length, by this much.
MIN_CONTRAST = 1.5
# Outliers that are too few to make a peak must not shape the estimate of the tail.
TAIL_TRIM_SHARE, TAIL_TRIM_ROWS = 0.005, 8
FALSE_ALARM_RATE = 1e-5
# Errors share a direction if the sine between them is under this share of what chance would give.
ALIGNED = 0.75
# Fewer aligned errors than this, in rows or as a share, are coincidences and not a cluster.
MIN_ALIGNED_ROWS, MIN_ALIGNED_SHARE = 5, 0.02
# Rows with at most this much error for their spread, and whose nearest neighbours are nearly all
# among themselves, are a noisier cluster.
MAX_CLUSTER_MISFIT, MIN_OWN_NEIGHBOURS = 0.35, 0.8


def threshold_for(rows: Matrix, errors: np.ndarray, factor: Factor) -> float:
    """`outlier_threshold` for a sample of rows and their errors, given what the rows look like.

    The rows must be distinct: copies of one would pass for the peak of ordinary errors.
    """
    # An offset that all rows share, such as a constant column, says nothing about their errors.
    centre = np.median(as_dense(rows[:CENTRE_ROWS]), axis=0)
    spreads = np.concatenate([row_norms(tile - centre) for _, tile in tiles(rows)])

    def is_a_cluster(threshold: float) -> bool:
        beyond = np.flatnonzero(errors > threshold)
        if np.median(errors[beyond] - MAX_CLUSTER_MISFIT * spreads[beyond]) > 0:
            return False
        points = product(rows, factor.projection)
        # A row's nearest neighbour is itself, so the second is the one that counts.
        nearest = nearest_neighbors(points[beyond], points, 2, "abs_cosine").indices[:, 1]
        return bool(np.mean(errors[nearest] > threshold) >= MIN_OWN_NEIGHBOURS)

    def is_shrinkage(threshold: float) -> bool:
        """A small lam leaves part of each long row as error, though it lies in the subspaces."""
        axes = factor.coder.axes
        alone = factor.coder.leverages(rows[errors > threshold]) > LONE_LEVERAGE
        if 2 * axes.shape[1] > factor.space.rank or alone.mean() > 0.1:
            return False
        outside = reduce_rows(rows, axes, 1, with_rest=True)[:, -1]
        beyond, within = outside[errors > threshold], outside[errors <= threshold]
        return bool(np.quantile(beyond, 0.9) < MIN_CONTRAST * np.median(within))

    def is_false(threshold: float) -> bool:
        return is_a_cluster(threshold) or is_shrinkage(threshold)

    return outlier_threshold(errors, row_norms(rows), float(np.median(spreads)), is_false)


def outlier_threshold(
    error_norms: np.ndarray,
    row_norms: np.ndarray,
    spread: float | None = None,
    is_false: Callable[[float], bool] = lambda _: False,
) -> float:
    """The error above which a row is an outlier, from a uniform sample of the rows.

    Many outliers make a second peak in the histogram of the errors, and the threshold is the
    valley before it. Otherwise it is where the errors' tail, continued exponentially, ends.
    `spread` is a typical row's size, by default its length, and `is_false` may veto a valley.
    """
    present = row_norms > 0
    if not present.any():
        return 0.0
    order = np.argsort(error_norms[present])
    errors, lengths = error_norms[present][order].astype(float), row_norms[present][order]
    least = NEGLIGIBLE_ERROR * (spread or float(np.median(lengths)))
    for valley in _valleys(errors, least):
        relative, beyond = errors / lengths, errors > valley
        stands_out = np.median(relative[beyond]) > MIN_CONTRAST * np.median(relative[~beyond])
        if stands_out and not is_false(valley):
            return valley
    return max(_end_of_tail(errors), least)


def share_directions(flagged: np.ndarray, factor: Factor) -> bool:
    """Whether some flagged rows are a subspace that lam was too small to keep.

    The errors of true outliers point every which way. Those of a lost subspace lie within it.
    """
    flagged = flagged[distinct_rows(flagged)]
    if len(flagged) < MIN_ALIGNED_ROWS:
        return False
    errors = flagged - factor.coder.clean(factor.coder.codes(flagged))
    cosines = 1 - nearest_neighbors(errors, errors, 1, "abs_cosine", query_start=0).distances
    # The least sine among m random lines in r dimensions is about m^(-1/r). The clean part takes
    # up some of the dimensions.
    by_chance = len(errors) ** (-2 / factor.space.rank)
    aligned = np.count_nonzero(1 - cosines**2 < (ALIGNED * by_chance) ** 2)
    return bool(aligned >= max(MIN_ALIGNED_ROWS, MIN_ALIGNED_SHARE * len(errors)))


def _valleys(errors: np.ndarray, least: float) -> list[float]:
    """The lowest point between each two peaks of the sorted errors, the deepest valley first."""
    low = max(errors[int((1 - MAX_OUTLIER_SHARE) * (len(errors) - 1))], least)
    if errors[-1] <= low:
        return []
    positions = np.geomspace(low, errors[-1], VALLEY_POSITIONS)
    depth = _depths(errors, positions)
    edges = np.flatnonzero(np.diff(depth >= MIN_VALLEY_DEPTH, prepend=False, append=False))
    found = []
    for start, stop in edges.reshape(-1, 2):
        deepest = start + np.flatnonzero(depth[start:stop] == depth[start:stop].max())
        found.append(deepest[len(deepest) // 2])
    return [float(positions[i]) for i in sorted(found, key=lambda i: -depth[i])]


def _depths(errors: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """How deep a valley the best width of bin shows at each position, if it is deep enough."""
    bins = np.outer(BIN_WIDTHS, np.arange(-BINS_EACH_SIDE, BINS_EACH_SIDE + 2) - 0.5) + 1
    own_bin = bins[:, BINS_EACH_SIDE : BINS_EACH_SIDE + 2]
    start, stop = np.searchsorted(errors, own_bin.T[..., None] * positions)
    # Most histograms need not be drawn: all the errors beyond would not make a high enough peak.
    room = np.sqrt(len(errors) - stop) - np.sqrt(stop - start)
    width, place = np.nonzero(room >= MIN_VALLEY_DEPTH)
    counts = np.diff(np.searchsorted(errors, positions[place, None] * bins[width]))
    floor = counts[:, BINS_EACH_SIDE]
    peak = np.minimum(
        counts[:, :BINS_EACH_SIDE].max(axis=1), counts[:, BINS_EACH_SIDE + 1 :].max(axis=1)
    )
    depths = np.zeros(room.shape)
    depths[width, place] = (np.sqrt(peak) - np.sqrt(floor)) * (peak >= MIN_PEAK_RATIO * floor)
    return depths.max(axis=0)


def _end_of_tail(errors: np.ndarray) -> float:
    """Fit an exponential tail just below the largest errors, and follow it to the alarm rate."""
    n = len(errors)
    near = min(max(TAIL_TRIM_SHARE, TAIL_TRIM_ROWS / n), 0.25)
    far = min(10 * near, 0.75)
    upper, lower = np.quantile(errors, [1 - near, 1 - far])
    tail = (upper - lower) * np.log(near / FALSE_ALARM_RATE) / np.log(far / near)
    return float(max(upper + tail, MIN_CONTRAST * np.median(errors)))
