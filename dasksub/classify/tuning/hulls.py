"""mu and gamma.

A probe at distance D from its own class's hull would, if left out, be at p²D / (1 - pD/μ), where
p is m / (m - 1) for the mean of m samples, and 1 for an anchor that stays where it is. Without
c copies of it, p is m / (m - c) and the last term is c times as large. One eigendecomposition for
each class gives the distances for every μ.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from dasksub.classify.gallery import BATCH_VALUES, Gallery, Rows
from dasksub.classify.hulls import Hulls, Spectra
from dasksub.classify.kernel_hulls import anchor_weights, between, centred, within
from dasksub.classify.kernels import Kernel
from dasksub.classify.tuning.margins import climb, lead, merit, penalty, probes_for, same_sample

# In units of the gallery's total variance, in the kernel's space if there is one.
_LINEAR_MUS, _KERNEL_MUS, _USUAL_MU = np.logspace(-6, 5, 34), np.logspace(-5, 2, 15), 0.01
# They are in units of a typical sample's variance instead, if that is under this share.
_WILD_SHARE = 0.01
# gamma is tried in steps of this factor about the usual one, in units of inverse variance.
_GAMMA_STEP, _GAMMA_STEPS, _USUAL_GAMMA = 2.5, 6, 2.0
# A kernel is tried on at most this many samples of each class, and on this many probes.
_KERNEL_CLASS_ROWS, _KERNEL_PROBES = 400, 2000

# Applies a function to each item, wherever the job runs.
Each = Callable[[Callable[..., Any], Any, Sequence[Any]], list[Any]]


class _Standings(NamedTuple):
    """Each is settings x probes: the distance to its own class, and to the nearest other."""

    own: np.ndarray
    rival: np.ndarray


def _standings(
    classes: np.ndarray,
    energies: np.ndarray,
    measure: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    codes: np.ndarray,
    mus: np.ndarray,
) -> _Standings:
    """Among some classes. `measure` gives a run of probes' squared distances from the anchors,
    and their products with each direction scaled by its singular value."""
    gains = 1 / (energies[:, None] + mus[:, None])
    found = _Standings(*np.full((2, len(mus), len(codes)), np.inf))
    step = max(16, BATCH_VALUES // (len(classes) * max(energies.shape[1], len(mus))))
    for start in range(0, len(codes), step):
        span = slice(start, start + step)
        squares, along = measure(span)
        distances = gains @ np.square(along, out=along)
        np.subtract(squares[:, None], distances, out=distances)
        group, probe = np.nonzero(classes[:, None] == codes[span])
        found.own[:, start + probe] = distances[group, :, probe].T
        distances[group, :, probe] = np.inf
        found.rival[:, span] = distances.min(axis=0)
    return found


def _margins(
    parts: Iterable[_Standings], sizes: np.ndarray, copies: Any, mus: np.ndarray, anchor: str
) -> np.ndarray:
    """`sizes` are those of the probes' classes, over the probes' `copies`."""
    own, rival = np.maximum(reduce(np.minimum, parts), 0)  # type: ignore[arg-type]
    rho = sizes / (sizes - 1) if anchor == "mean" else 1
    return lead(rho**2 * own / np.maximum(1 - copies * rho * own / mus[:, None], 1e-12), rival)


def choose_mu(hulls: Hulls, gallery: Gallery, anchor: str) -> float:
    # One product serves the whole grid, so it may cost what several trials would.
    operations = 1 + sum(part.directions.size for part in hulls.spectra) / 2
    probes, copies = probes_for(gallery, operations)
    if not len(probes):
        return _USUAL_MU * hulls.unit**2
    points = (probes.values - hulls.centre) / hulls.unit
    lengths = np.vecdot(points, points)
    # A few wild values can be nearly all of the total variance.
    typical = float(np.median(np.square(points - np.median(points, axis=0)).sum(axis=1)))
    mus = _LINEAR_MUS * (typical if 0 < typical < _WILD_SHARE else 1)

    def among(spectra: Spectra) -> _Standings:
        classes, anchors, energies, directions = spectra
        weights = directions * np.sqrt(energies)[..., None]
        offsets, anchor_square = np.vecdot(weights, anchors[:, None]), np.vecdot(anchors, anchors)

        def measure(span: slice) -> tuple[np.ndarray, np.ndarray]:
            columns = points[span].T
            along = weights.reshape(-1, len(columns)) @ columns
            along = along.reshape(*energies.shape, columns.shape[1])
            along -= offsets[..., None]
            return lengths[span] - 2 * anchors @ columns + anchor_square[:, None], along

        return _standings(classes, energies, measure, probes.codes, mus)

    sizes = gallery.counts[probes.codes] / copies
    merits = merit(_margins(map(among, hulls.spectra), sizes, copies, mus, anchor))
    merits -= penalty(_LINEAR_MUS / _USUAL_MU, sizes)
    return float(mus[merits.argmax()] * hulls.unit**2)


class _KernelTrial(NamedTuple):
    kernel: Kernel
    anchor: str
    probes: Rows
    diagonal: np.ndarray
    mus: np.ndarray


def _among_kernel_hulls(batch: tuple[np.ndarray, np.ndarray], trial: _KernelTrial) -> _Standings:
    classes, samples = batch[0], batch[1].astype(float)
    grams, weights = within(trial.kernel, samples), anchor_weights(samples.shape[1], trial.anchor)
    energies, vectors = np.linalg.eigh(centred(grams, weights))
    axes = vectors.mT - vectors.sum(axis=1)[..., None] * weights
    origins = grams @ weights

    def measure(span: slice) -> tuple[np.ndarray, np.ndarray]:
        values = between(trial.kernel, samples, trial.probes.values[span])
        squares = trial.diagonal[span] - 2 * (weights @ values) + (origins @ weights)[:, None]
        values -= origins[..., None]
        return squares, axes @ values

    return _standings(classes, np.maximum(energies, 0), measure, trial.probes.codes, trial.mus)


def choose_gamma_and_mu(
    rows: Rows,
    kernel_with: Callable[[float], Kernel],
    gamma: float | None,
    mu: float | None,
    anchor: str,
    each: Each,
) -> tuple[float, float]:
    """Whichever is None is chosen. `rows` are in a random order."""
    members = rows.members()[1]
    rows = rows[np.sort(np.concatenate([numbers[:_KERNEL_CLASS_ROWS] for numbers in members]))]
    rows = rows[np.unique(same_sample(rows), return_index=True)[1]]
    counts = np.bincount(rows.codes)
    drawn = Rows(rows.values[:_KERNEL_PROBES].astype(float), rows.codes[:_KERNEL_PROBES])
    probes = drawn[counts[drawn.codes] > 1]
    batches = [(classes, rows.values[numbers]) for classes, numbers in rows.batches(square=True)]
    best_mu = {}

    def trial(gamma: float, steps: int = 0) -> float:
        kernel = kernel_with(gamma)
        gram = within(kernel, drawn.values[None, :_KERNEL_CLASS_ROWS])[0]
        variance = float(gram.diagonal().mean() - gram.mean())
        variance = variance if variance > 0 else 1
        best_mu[gamma] = mu or _USUAL_MU * variance
        if not len(probes):
            return -abs(steps)
        mus, sizes = np.array([mu]) if mu else _KERNEL_MUS * variance, counts[probes.codes]
        state = _KernelTrial(kernel, anchor, probes, kernel.diagonal(probes.values), mus)
        margins = _margins(each(_among_kernel_hulls, state, batches), sizes, 1, mus, anchor)
        merits = merit(margins) - penalty(mus / best_mu[gamma], sizes)
        best_mu[gamma] = float(mus[merits.argmax()])
        return float(merits.max() - penalty(_GAMMA_STEP**steps, sizes))

    if gamma is None:
        origin = drawn.values.mean(axis=0) if kernel_with(1).kind == "rbf" else 0
        usual = _USUAL_GAMMA / (float(np.square(drawn.values - origin).sum(axis=1).mean()) or 1)
        steps = climb(
            lambda at: trial(usual * _GAMMA_STEP**at, at), range(1), -_GAMMA_STEPS, _GAMMA_STEPS
        )
        gamma = usual * _GAMMA_STEP**steps
    else:
        trial(gamma)
    return gamma, best_mu[gamma]
