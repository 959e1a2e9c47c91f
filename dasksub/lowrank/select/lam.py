"""Choosing lam from the spectrum alone, by the rank that Z should have."""

import numpy as np

from dasksub.linalg.dense import unit_rows
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.solvers.sample import Sample

# Values of lam times the rows' total length, which has no units and does not grow with n.
# A subspace of dimension q that holds a share f of the rows is kept from about q / f upwards.
STRENGTHS = 25.0 * 2.0 ** np.arange(14)
# Where the subspaces end and noise begins, a singular value is this many times the next.
_GAP = 1.5
# Without such a gap, Z gets this rank, but at most this share of the most that it could have.
_USUAL_RANK, _USUAL_SHARE = 64, 0.5
# Beyond this many times the lam that first keeps every subspace, no row is shrunk any more.
_AMPLE = 8.0
_MOST_AXES, _MOST_ROWS = 512, 4000


def choose_lam(sample: Sample, inliers: np.ndarray) -> float:
    """A lam that keeps the subspaces of these rows whole, and leaves noise and outliers as error."""
    rank = _wanted_rank(sample, inliers)
    lams = np.geomspace(STRENGTHS[0], STRENGTHS[-1], 2 * len(STRENGTHS) - 1) / sample.ordinary_norm
    ranks = np.array([sample.expected_rank(lam) for lam in lams])
    first = lams[np.argmax(ranks >= min(rank, ranks.max()))]
    beyond = lams[ranks > rank]
    return float(min(_AMPLE * first, np.sqrt(first * beyond[0]) if len(beyond) else np.inf))


def _wanted_rank(sample: Sample, inliers: np.ndarray) -> int:
    """Up to the last gap in the rows' spectrum, if what follows is noise."""
    space = sample.space
    points = unit_rows(reduce_rows(inliers[:_MOST_ROWS], space.basis[:, :_MOST_AXES], sample.unit, False))
    squares = np.maximum(np.linalg.eigvalsh(points.T @ points)[::-1][: len(points)], 0)
    # The smallest singular values of a nearly square matrix fall steeply by chance.
    firm = np.append(squares, 0) if len(points) > 2 * space.rank else squares[: len(squares) // 2]
    ends = np.flatnonzero(firm[:-1] > _GAP**2 * firm[1:] + 1e-10 * squares[0]) + 1
    usual = max(2, min(_USUAL_RANK, int(_USUAL_SHARE * len(squares))))
    for end in ends:
        rest = squares[end:]
        if rest.sum() < 1e-6 * squares[0] and len(rest):
            return int(end)
        if len(rest) > 2 and rest[0] < 4 * np.median(rest) * (1 + np.sqrt(len(rest) / len(points))) ** 2:
            return int(end)
    return usual
