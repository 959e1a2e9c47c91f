"""Variational EM for a mixture of a given size.

Each axis has a prior of its own variance, so a patch gives up those that its rows do not support.
"""

from typing import NamedTuple

import numpy as np

from dasksub.gaps import loops
from dasksub.gaps.mixture import Patch, Patchwork, diagonal
from dasksub.linalg.dense import eigh_descending

# Of a feature's variance. Below this, the squares that are subtracted leave only rounding.
LEAST_LEVEL = 1e-7
# A patch learns from the rows that have this chance of being its own, if they add up to so many.
_LEAST_CHANCE, _LEAST_MASS = 0.02, 3.0
# A feature's noise is this much that of the average feature, or a quiet one would rule the fit.
_COMMON_NOISE = 0.25


class Seen(NamedTuple):
    """Rows without units, which are zero where they are not seen."""

    values: np.ndarray
    seen: np.ndarray

    def only(self, rows: np.ndarray | slice) -> Seen:
        return Seen(self.values[rows], self.seen[rows])


class _Sums(NamedTuple):
    """Over the rows that have each feature, which lie along the last axis, and then over all."""

    systems: np.ndarray  # the second moments of (code, 1)
    targets: np.ndarray  # its products with the value
    squares: np.ndarray
    moments: np.ndarray


def refined(mixture: Patchwork, rows: Seen, rounds: int) -> Patchwork:
    for _ in range(rounds):
        if len(mixture.sizes) == 1:
            mixture = refitted(mixture, rows, np.ones((1, len(rows.seen))), 1)
        else:
            mixture = refitted(mixture, rows, mixture.chances(*rows), 2)
    return mixture


def refitted(mixture: Patchwork, rows: Seen, chances: np.ndarray, steps: int) -> Patchwork:
    """Each patch fitted to its own rows, which costs far less than finding whose they are."""
    patches, masses = [], chances.sum(axis=1)
    errors, counts = np.ones((2, len(mixture.noise)))
    for patch, own, mass in zip(mixture.patches, chances, masses, strict=True):
        members = np.flatnonzero(own >= _LEAST_CHANCE)
        if not len(members) or mass < min(_LEAST_MASS, masses.max()):
            continue
        some = rows.only(members)
        for _ in range(steps):
            sums = _sums_of(Patchwork.of([patch], mixture.noise), some, own[members])
            patch, left = _solved(patch, mixture.noise, sums)
        patches.append(patch._replace(share=mass / masses.sum()))
        errors += left / patch.level
        counts += sums.systems[-1]
    noise = errors / counts
    return Patchwork.of(patches, (1 - _COMMON_NOISE) * noise / noise.mean() + _COMMON_NOISE)


def _sums_of(single: Patchwork, rows: Seen, chances: np.ndarray) -> _Sums:
    size, width = single.vectors.shape
    sums = _Sums(
        *map(np.zeros, [(single.n_products, width), (size, width), width, single.n_products])
    )
    for span, (codes, moments, trust, _) in single.posteriors(*rows):
        weights, values = chances[span] * trust[0], rows.values[span]
        moments[-size:] = 0
        moments *= chances[span]
        loops.add_outer(codes, weights, moments)
        sums.systems[:] += moments @ rows.seen[span].astype(np.float64)
        sums.targets[:] += (codes * weights) @ values
        sums.squares[:] += weights @ np.square(values)
        sums.moments[:] += moments.sum(axis=1)
    return sums


def _solved(patch: Patch, noise: np.ndarray, sums: _Sums) -> tuple[Patch, np.ndarray]:
    """Each feature's regression on the codes, and the squares that it leaves."""
    size, variances = len(patch.vectors), patch.level * noise
    priors = (np.square(patch.vectors) + patch.doubts).mean(axis=1) + LEAST_LEVEL
    ridges = variances / priors[:, None]
    systems = sums.systems.copy()
    systems[diagonal(size)] += ridges
    loops.invert(systems, size)
    vectors, doubts = loops.times(systems, sums.targets), systems[diagonal(size)] * variances
    explained = vectors * sums.targets + ridges * (np.square(vectors) + doubts)
    left = np.maximum(sums.squares + size * variances - explained.sum(axis=0), 0)
    level = max((left / noise).sum() / sums.systems[-1].sum(), LEAST_LEVEL)
    return _standardized(Patch(vectors, doubts, level, patch.share), sums.moments), left


def _standardized(patch: Patch, packed: np.ndarray) -> Patch:
    """The codes' mean and covariance go into the vectors, which plain EM takes long to do."""
    size = len(patch.vectors)
    moments = np.zeros((size, size))
    moments[np.tril_indices(size)] = packed / packed[-1]
    mean = moments[-1, :-1]
    energies, turn = np.linalg.eigh(moments[:-1, :-1] - np.outer(mean, mean))
    turn = (turn * np.sqrt(np.maximum(energies, 0))).T
    axes = turn @ patch.vectors[:-1]
    energies, order = eigh_descending(axes @ axes.T)
    turn = order.T @ turn
    doubts = np.square(turn) @ patch.doubts[:-1]
    supported = energies > doubts.sum(axis=1) / 2
    vectors = np.vstack(
        [(order.T @ axes)[supported], patch.vectors[-1] + mean @ patch.vectors[:-1]]
    )
    return patch._replace(vectors=vectors, doubts=np.vstack([doubts[supported], patch.doubts[-1]]))
