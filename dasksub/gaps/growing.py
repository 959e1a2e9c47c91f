"""Larger mixtures from smaller ones: more patches, or more axes in each."""

import numpy as np

from dasksub.gaps.mixture import Patch, Patchwork
from dasksub.gaps.refining import LEAST_LEVEL, Seen, refitted
from dasksub.linalg.dense import row_norms, unit_rows

# A patch is halved only if it has this many rows for each of its vectors.
_ROWS_PER_VECTOR = 6
# Halves are sought along this many axes, by so many steps of the power method.
_AXES, _STEPS = 32, 12
# Added to cosines before they are squared, so that opposite rows may be told apart too.
_SIGN = 0.25


def first_mixture(rows: Seen, rank: int, rng: np.random.Generator) -> Patchwork:
    groups = [np.arange(len(rows.seen))]
    return _of_groups(rows, rows.values, groups, rank, np.ones(rows.seen.shape[1]), rng)


def widened(mixture: Patchwork, rows: Seen, rank: int, rng: np.random.Generator) -> Patchwork:
    points, groups = _sorted_out(mixture, rows)
    return _of_groups(rows, points, groups, rank, mixture.noise, rng)


def divided(
    mixture: Patchwork, rows: Seen, rank: int, rng: np.random.Generator
) -> Patchwork | None:
    """With those patches halved that leave much unexplained; None if all are too small."""
    points, groups = _sorted_out(mixture, rows)
    counts = np.array([len(group) for group in groups])
    left = counts * mixture.levels * (counts >= _ROWS_PER_VECTOR * (rank + 1))
    if not left.any():
        return None
    parts = []
    for group, is_poor in zip(groups, left > np.median(left[left > 0]) / 2, strict=True):
        side = _side_of(points[group], rng) if is_poor else np.ones(len(group), bool)
        parts += [group[side], group[~side]]
    return _of_groups(rows, points, parts, rank, mixture.noise, rng)


def _sorted_out(mixture: Patchwork, rows: Seen) -> tuple[np.ndarray, list[np.ndarray]]:
    """The completed rows, and each patch's own."""
    points, chances = mixture.expected(*rows), mixture.chances(*rows)
    np.copyto(points, rows.values, where=rows.seen)
    owners = chances.argmax(axis=0)
    return points, [np.flatnonzero(owners == patch) for patch in range(len(chances))]


def _of_groups(
    rows: Seen,
    points: np.ndarray,
    groups: list[np.ndarray],
    rank: int,
    noise: np.ndarray,
    rng: np.random.Generator,
) -> Patchwork:
    groups = [group for group in groups if len(group)]
    chances, patches = np.zeros((len(groups), len(points))), []
    for own, group in zip(chances, groups, strict=True):
        own[group], (mean, offsets) = 1, _centred(points[group])
        axes = _leading_axes(offsets, min(rank, len(group) // 2), rng)
        codes = offsets @ axes.T
        left = np.square(offsets - codes @ axes)[rows.seen[group]].mean()
        vectors = np.vstack([axes * np.sqrt(np.square(codes).mean(axis=0))[:, None], mean])
        level = max(left, LEAST_LEVEL)
        patches.append(Patch(vectors, np.full(vectors.shape, level / len(group)), level, 1.0))
    return refitted(Patchwork.of(patches, noise), rows, chances, 1)


def _centred(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A centre, and the offsets from it, of which the longest tenth are cut down to the rest."""
    lengths = row_norms(points)
    mean = points[lengths <= np.quantile(lengths, 0.9)].mean(axis=0)
    lengths = row_norms(offsets := points - mean)
    offsets *= np.minimum(np.quantile(lengths, 0.9) / np.maximum(lengths, 1e-300), 1)[:, None]
    return mean, offsets


def _leading_axes(offsets: np.ndarray, rank: int, rng: np.random.Generator) -> np.ndarray:
    basis = rng.standard_normal((offsets.shape[1], min(rank + 8, offsets.shape[1])))
    for _ in range(2):
        basis = np.linalg.qr(offsets.T @ (offsets @ basis)).Q
    codes = offsets @ basis
    return (basis @ np.linalg.eigh(codes.T @ codes)[1][:, ::-1][:, :rank]).T


def _side_of(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A spectral cut by squared cosines, which parts subspaces that cross as well as clumps."""
    offsets = _centred(points)[1]
    directions = unit_rows(offsets @ _leading_axes(offsets, _AXES, rng).T)
    lifted = np.column_stack([directions, np.full(len(points), _SIGN**0.5)])
    side = rng.standard_normal(len(points))
    for _ in range(_STEPS):
        side = np.vecdot(lifted @ ((lifted.T * (side - side.mean())) @ lifted), lifted)
        side /= np.abs(side).max() or 1
    return side > side.mean()
