"""Choosing lam from the spectrum alone, by the rank that Z should have."""

import numpy as np

from dasksub.linalg.dense import eigh_descending, largest_eigenvalue, row_norms
from dasksub.linalg.rowspace import reduce_rows
from dasksub.lowrank.solvers.sample import Sample

# Values of lam times the rows' total length, which has no units and does not grow with n.
# A subspace of dimension q that holds a share f of the rows is kept from about q / f upwards.
STRENGTHS = 25.0 * 2.0 ** np.arange(14)
# Where the subspaces end, a singular value is this many times the next. Those of the noise that
# follows are at least so many, and within this factor of their median.
_GAP, _NOISE_AXES, _NOISE_SPREAD = 1.5, 8, 2.0
# lam is this many times the least that would leave this share of the rows whole, were they clean.
_MARGIN, _WHOLE_SHARE = 1.8, 0.995
_SHORT_OF_NOISE = 0.8
# Without such a gap Z gets this trace, but at most this share of the data's rank.
_USUAL_TRACE, _USUAL_SHARE = 32, 0.5
# It gets less if errors are then under this share of the rows' spread beyond the first axis.
_SMALL_ERROR = 0.01
_ROWS_SEEN = 4000


def choose_lam(sample: Sample, inliers: np.ndarray) -> float:
    """A lam that keeps these rows' subspaces whole, and leaves noise and outliers as error."""
    space = sample.space
    reduced = reduce_rows(inliers[:_ROWS_SEEN], space.basis, sample.unit, with_rest=True)
    points, outside = np.hsplit(reduced, [space.rank])
    squares, axes = eigh_descending(points.T @ points)
    # Few rows have a falling tail by chance.
    known = min(space.rank if sample.atoms == "truncated" else inliers.shape[1], len(points) // 2)
    if rank := _rank_before_noise(squares, known):
        inside, noise = np.hsplit(points @ axes, [rank])
        return _keeping(inside, noise, outside, axes[:, :rank], sample) / sample.unit
    lams = np.geomspace(STRENGTHS[0], STRENGTHS[-1], 2 * len(STRENGTHS) - 1) / sample.ordinary_norm
    weights, errors = zip(*map(sample.problem.equal_shift_solution, lams), strict=True)
    spread = np.linalg.norm(sample.problem.scales[1:]) / np.sqrt(sample.n_samples)
    enough = np.sum(weights, axis=1) >= min(
        _USUAL_TRACE, _USUAL_SHARE * known, _USUAL_SHARE * space.rank
    )
    enough |= np.array(errors) <= _SMALL_ERROR * spread
    return float(lams[enough.argmax() if enough.any() else -1])


def _keeping(
    inside: np.ndarray, noise: np.ndarray, outside: np.ndarray, axes: np.ndarray, sample: Sample
) -> float:
    """The lam that leaves rows whole along the subspaces' `axes`, short of fitting their noise."""
    # A clean row x has no error once lam exceeds the length of its multiplier, (X Xᵀ)⁻¹ x.
    spread = axes * (sample.space.scales / sample.unit)[:, None]
    multipliers = np.linalg.solve(spread.T @ spread, inside.T).T
    whole = _MARGIN * float(np.quantile(row_norms(multipliers), _WHOLE_SHARE))
    if not noise.any():
        return whole
    # An axis enters Z once its squared scale exceeds the errors' length over lam.
    error = float(row_norms(np.hstack([noise, outside])).mean())
    faintest = float(np.linalg.eigvalsh(spread.T @ spread)[0])
    loudest = largest_eigenvalue(noise.T @ noise) * sample.n_samples / len(noise)
    return min(max(whole, _MARGIN * error / faintest), _SHORT_OF_NOISE * error / loudest)


def _rank_before_noise(squares: np.ndarray, known: int) -> int:
    """The place of the last gap with only noise beyond it, among `known` axes, or else 0."""
    scales = np.sqrt(np.maximum(squares, 0))
    scales = np.pad(scales, (0, known))[:known] + 1e-5 * scales[0]  # clean data ends in zeros
    for end in np.flatnonzero(scales[:-1] > _GAP * scales[1:])[::-1] + 1:
        noise = scales[end:]
        if end > 1 and len(noise) >= _NOISE_AXES and noise[0] < _NOISE_SPREAD * np.median(noise):
            return int(end)
    return 0
