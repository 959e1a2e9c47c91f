"""Choosing lam from the spectrum alone, by the rank that Z should have."""

import numpy as np

from dasksub.linalg.dense import unit_rows
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.solvers.sample import Sample

# Values of lam times the rows' total length, which has no units and does not grow with n.
# A subspace of dimension q that holds a share f of the rows is kept from about q / f upwards.
STRENGTHS = 25.0 * 2.0 ** np.arange(14)
# Where the subspaces end, a singular value is this many times the next. Those of the noise that
# follows are at least so many, and within this factor of their median.
_GAP, _NOISE_AXES, _NOISE_SPREAD = 1.5, 8, 2.0
# Beyond this many times the lam that first keeps every subspace, no row is shrunk any more.
_AMPLE = 8.0
# Without such a gap Z gets this trace, but at most this share of the data's rank.
_USUAL_TRACE, _USUAL_SHARE = 32, 0.5
_ROWS_SEEN = 4000


def choose_lam(sample: Sample, inliers: np.ndarray) -> float:
    """A lam that keeps these rows' subspaces whole, and leaves noise and outliers as error."""
    lams = np.geomspace(STRENGTHS[0], STRENGTHS[-1], 2 * len(STRENGTHS) - 1) / sample.ordinary_norm
    weights = np.array([sample.problem.equal_shift_solution(lam)[0] for lam in lams])
    rank = _rank_of_subspaces(sample, inliers)
    if rank is None:
        traces, wanted = weights.sum(axis=1), min(_USUAL_TRACE, _USUAL_SHARE * sample.space.rank)
        return float(lams[np.argmax(traces >= min(wanted, traces.max()))])
    ranks = np.count_nonzero(weights, axis=1)
    first, beyond = lams[np.argmax(ranks >= min(rank, ranks.max()))], lams[ranks > rank]
    return float(min(_AMPLE * first, np.sqrt(first * beyond[0]) if len(beyond) else np.inf))


def _rank_of_subspaces(sample: Sample, inliers: np.ndarray) -> int | None:
    """The place of the last gap in the rows' spectrum that has only noise beyond it."""
    rows = inliers[:_ROWS_SEEN]
    points = unit_rows(reduce_rows(rows, sample.space.basis, sample.unit, with_rest=False))
    scales = np.sqrt(np.maximum(np.linalg.eigvalsh(points.T @ points)[::-1], 0))
    # Data without noise has zeros there. Few rows have a falling tail by chance.
    axes = min(len(scales) if sample.atoms == "truncated" else rows.shape[1], len(rows) // 2)
    scales = np.pad(scales, (0, axes))[:axes] + 1e-5 * scales[0]
    for end in np.flatnonzero(scales[:-1] > _GAP * scales[1:])[::-1] + 1:
        noise = scales[end:]
        if end > 1 and len(noise) >= _NOISE_AXES and noise[0] < _NOISE_SPREAD * np.median(noise):
            return int(end)
    return None
