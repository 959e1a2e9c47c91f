"""mu, gamma, and the power of the factors that make up for a class's size.

A probe at distance D from its own class's hull would, if left out, be at p²D / (1 - pD/μ), where
p is m / (m - 1) for the mean of m samples, and 1 for an anchor that stays where it is. Without
a weight c of it, p is m / (m - c) and the last term is c times as large. One eigendecomposition for
each class gives the distances for every μ.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dasksub.base.calibration import Calibration
from dasksub.base.probes import shares_of
from dasksub.base.scorer import Scores
from dasksub.classify.gallery import BATCH_VALUES, Gallery, Rows
from dasksub.classify.hulls import Hulls, Spectra, anchor_weights
from dasksub.classify.kernel_hulls import between, centred, gram_of, kernel_energies, within
from dasksub.classify.kernels import Kernel
from dasksub.classify.piecewise import PiecewiseScorer
from dasksub.classify.sizes import USUAL_POWER, SizeCurve
from dasksub.classify.stacks import dots, finished, stack_of, times
from dasksub.classify.tuning.margins import (
    LEAST_PROBES,
    Probes,
    climb,
    lead,
    merit,
    penalty,
    probes_for,
    same_sample,
)
from dasksub.data.matrices import Matrix
from dasksub.engine.sampling import uniform
from dasksub.linalg.dense import row_squares, tiles
from dasksub.linalg.held import median_row, squared_distances

# In units of the gallery's total variance, in the kernel's space if there is one.
_LINEAR_MUS, _KERNEL_MUS, _USUAL_MU = np.logspace(-6, 5, 34), np.logspace(-5, 2, 15), 0.01
# They are in units of a typical sample's variance instead, if that is under this share.
_WILD_SHARE = 0.01
# gamma is tried in steps of this factor about the usual one, in units of inverse variance.
_GAMMA_STEP, _GAMMA_STEPS, _USUAL_GAMMA = 2.5, 6, 2.0
# A kernel is tried on at most this many samples of each class, and on this many probes.
_KERNEL_CLASS_ROWS, _KERNEL_PROBES = 400, 2000

# Another power must beat the usual one by this many standard errors of a share that is a half.
_POWERS, _POWER_ERRORS = np.array([USUAL_POWER, 0, USUAL_POWER / 2, 1]), 0.5
# Class weights that vary by less than this share give factors that no trial could judge.
_EVEN_SPREAD = 0.1
# At this many times a class's greatest energy, mu leaves its bounds as tight as is of any use.
_TIGHT_MU = 10
# A class of up to this many samples is too changed without one to vouch for another mu.
_FEW_SAMPLES = 10

# Applies a function to each item, wherever the job runs.
Each = Callable[[Callable[..., Any], Any, Sequence[Any]], list[Any]]


def _is_about_even(gallery: Gallery) -> bool:
    return bool(np.log(gallery.emphases).std() < _EVEN_SPREAD)


class _Grid(NamedTuple):
    """The settings that one product with the probes tries."""

    mus: np.ndarray
    factors: np.ndarray  # powers x mus x classes

    @classmethod
    def of(
        cls,
        mus: np.ndarray,
        gallery: Gallery,
        sizes: np.ndarray,
        largest: Callable[[], list[tuple[float, np.ndarray]]],
    ) -> _Grid:
        """`sizes` are those that the classes have in the trial."""
        if _is_about_even(gallery):
            return cls(mus, np.ones((1, len(mus), 1)))
        spectra, wanted = largest(), gallery.sizes * gallery.emphases
        ratios = np.array([SizeCurve.of(spectra, mu, 1).factors(sizes, wanted) for mu in mus])
        return cls(mus, ratios ** _POWERS[:, None, None])

    def of_classes(self, codes: np.ndarray) -> np.ndarray:
        return self.factors[..., codes % self.factors.shape[2]]


class _Standings(NamedTuple):
    """For each probe: the plain distance to its own class, and the nearest other's with factors."""

    own: np.ndarray  # mus x probes
    rival: np.ndarray  # powers x mus x probes


def _standings(
    classes: np.ndarray,
    energies: np.ndarray,
    measure: Callable[[slice], tuple[np.ndarray, np.ndarray]],
    codes: np.ndarray,
    grid: _Grid,
) -> _Standings:
    """Among some classes. `measure` gives a run of probes' squared distances from the anchors,
    and their products with each direction scaled by its singular value."""
    mus, factors = grid.mus, grid.of_classes(classes).mT[..., None]
    gains, shape = 1 / (energies[:, None] + mus[:, None]), (len(mus), len(codes))
    found = _Standings(np.full(shape, np.inf), np.empty((len(factors), *shape)))
    step = max(16, BATCH_VALUES // (len(classes) * max(energies.shape[1], len(mus))))
    for start in range(0, len(codes), step):
        span = slice(start, start + step)
        squares, along = measure(span)
        distances = gains @ np.square(along, out=along)
        np.subtract(squares[:, None], distances, out=distances)
        group, probe = np.nonzero(classes[:, None] == codes[span])
        found.own[:, start + probe] = distances[group, :, probe].T
        distances[group, :, probe] = np.inf
        for rival, factor in zip(found.rival, factors, strict=True):
            rival[:, span] = (distances * factor if len(factors) > 1 else distances).min(axis=0)
    return found


def _left_out(own: np.ndarray, sizes: Any, copies: Any, mu: Any, anchor: str) -> np.ndarray:
    rho = sizes / (sizes - 1) if anchor == "mean" else 1
    return rho**2 * own / np.maximum(1 - copies * rho * own / mu, 1e-12)


def _merits(parts: Iterable[_Standings], probes: Probes, grid: _Grid, anchor: str) -> np.ndarray:
    """Powers x mus."""
    own, rival = np.inf, np.inf
    for part in parts:
        own, rival = np.minimum(own, part.own), np.minimum(rival, part.rival)
    held = _left_out(np.maximum(own, 0), probes.sizes, probes.copies, grid.mus[:, None], anchor)
    merits = merit(lead(held * grid.of_classes(probes.codes), np.maximum(rival, 0)), probes.shares)
    merits[1:] -= _POWER_ERRORS / (2 * np.sqrt(probes.evidence))
    return merits


def choose_mu(hulls: Hulls, gallery: Gallery, mu: float | None, anchor: str) -> tuple[float, float]:
    """mu, unless it is given, and the power."""
    # One product serves the whole grid, so it may cost what several trials would.
    operations = 1 + sum(part.directions.size for part in hulls.spectra) / 2
    probes = probes_for(gallery, operations)
    if not len(probes.codes) or (mu and _is_about_even(gallery)):
        return mu or _USUAL_MU * gallery.unit_weight * hulls.unit**2, USUAL_POWER
    points = hulls.frame.moved(probes.values)
    lengths = row_squares(points)
    # A few wild values can be nearly all of the total variance.
    typical = float(np.median(squared_distances(points, median_row(points))))
    mus = _LINEAR_MUS * gallery.unit_weight * (typical if 0 < typical < _WILD_SHARE else 1)
    grid = _Grid.of(
        np.array([mu / hulls.unit**2]) if mu else mus, gallery, hulls.sizes, hulls.largest
    )

    def among(spectra: Spectra) -> _Standings:
        classes, anchors, energies, directions = spectra
        weights = directions * np.sqrt(energies)[..., None]
        offsets, anchor_square = dots(weights, anchors), dots(anchors, anchors)
        anchors = finished(anchors)

        def measure(span: slice) -> tuple[np.ndarray, np.ndarray]:
            columns = points[span].T
            along = times(weights, columns).reshape(*energies.shape, columns.shape[1])
            along -= offsets[..., None]
            return lengths[span] - 2 * times(anchors, columns) + anchor_square, along

        return _standings(classes, energies, measure, probes.codes, grid)

    merits = _merits(map(among, hulls.spectra), probes, grid, anchor)
    if mu:
        return mu, float(_POWERS[merits.argmax()])
    worth = merits - penalty(_LINEAR_MUS / _USUAL_MU, probes)
    power, best = np.unravel_index(worth.argmax(), worth.shape)
    # A greater mu lets more classes be skipped, so it wins if much evidence finds it no worse.
    if probes.evidence > LEAST_PROBES - 1 and np.median(probes.sizes) > _FEW_SAMPLES:
        tight = _TIGHT_MU * max(energies.max(initial=0) for _, energies in hulls.largest())
        as_good = (merits[power] >= merits[power, best] - 1 / probes.evidence) & (mus <= tight)
        best += np.append(as_good[best + 1 :], False).argmin()
    return float(mus[best] * hulls.unit**2), float(_POWERS[power])


class _KernelTrial(NamedTuple):
    kernel: Kernel
    anchor: str
    probes: Probes
    diagonal: np.ndarray
    grid: _Grid


def _among_kernel_hulls(batch: tuple[np.ndarray, Matrix], trial: _KernelTrial) -> _Standings:
    classes, rows = batch
    samples = stack_of(rows.astype(float), rows.shape[0] // len(classes), with_grams=False)
    grams = within(trial.kernel, samples)
    weights = anchor_weights(np.ones(samples.shape[1]), trial.anchor)
    energies, vectors = np.linalg.eigh(centred(grams, weights))
    axes = vectors.mT - vectors.sum(axis=1)[..., None] * weights
    origins = grams @ weights

    def measure(span: slice) -> tuple[np.ndarray, np.ndarray]:
        values = between(trial.kernel, samples, trial.probes.values[span])
        squares = trial.diagonal[span] - 2 * (weights @ values) + (origins @ weights)[:, None]
        values -= origins[..., None]
        return squares, axes @ values

    return _standings(classes, np.maximum(energies, 0), measure, trial.probes.codes, trial.grid)


def kernel_trial_rows(rows: Rows) -> Rows:
    """A few of each class, without copies or weights, in a random order."""
    rows = rows[np.argsort(uniform(0, len(rows), 0))]
    members = rows.members()[1]
    rows = rows[np.sort(np.concatenate([numbers[:_KERNEL_CLASS_ROWS] for numbers in members]))]
    return replace(rows[np.unique(same_sample(rows), return_index=True)[1]], weights=None)


def choose_gamma_and_mu(
    gallery: Gallery,
    rows: Rows,
    kernel_with: Callable[[float], Kernel],
    gamma: float | None,
    mu: float | None,
    anchor: str,
    each: Each,
) -> tuple[float, float, float]:
    """Whichever is None is chosen on the trial `rows`, and so is the power."""
    if gamma and mu and _is_about_even(gallery):
        return gamma, mu, USUAL_POWER
    counts = np.bincount(rows.codes)
    drawn = Rows(rows.values[:_KERNEL_PROBES].astype(float), rows.codes[:_KERNEL_PROBES])
    held = drawn.of_classes(counts > 1)
    ones = np.ones(len(held))
    shares = shares_of(held.codes, ones, gallery.masses * gallery.emphases)
    probes = Probes(held.values, held.codes, ones, counts[held.codes], shares)
    batches = [(classes, rows.values[at.ravel()]) for classes, at in rows.batches(square=True)]
    best = {}

    def trial(gamma: float, steps: int = 0) -> float:
        kernel = kernel_with(gamma)
        gram = gram_of(kernel, drawn.values[:_KERNEL_CLASS_ROWS])
        variance = float(gram.diagonal().mean() - gram.mean())
        variance = variance if variance > 0 else 1
        usual = mu or _USUAL_MU * variance
        best[gamma] = usual, USUAL_POWER
        if not len(held):
            return -abs(steps)
        mus = np.array([mu]) if mu else _KERNEL_MUS * variance
        grid = _Grid.of(mus, gallery, counts, lambda: kernel_energies(rows, kernel, anchor))
        state = _KernelTrial(kernel, anchor, probes, kernel.diagonal(probes.values), grid)
        merits = _merits(each(_among_kernel_hulls, state, batches), probes, grid, anchor)
        merits -= penalty(mus / usual, probes)
        power, at = np.unravel_index(merits.argmax(), merits.shape)
        best[gamma] = float(mus[at]), float(_POWERS[power])
        return float(merits.max() - penalty(_GAMMA_STEP**steps, probes))

    if gamma is None:
        origin = drawn.values.mean(axis=0) * (kernel_with(1).kind == "rbf")
        usual = _USUAL_GAMMA / (float(squared_distances(drawn.values, origin).mean()) or 1)
        steps = climb(
            lambda at: trial(usual * _GAMMA_STEP**at, at), range(1), -_GAMMA_STEPS, _GAMMA_STEPS
        )
        gamma = usual * _GAMMA_STEP**steps
    else:
        trial(gamma)
    return gamma, *best[gamma]


def calibrate(
    scorer: PiecewiseScorer,
    gallery: Gallery,
    factors: np.ndarray,
    mu: float,
    anchor: str,
    approximated: np.ndarray,
) -> Calibration | None:
    """Among the many samples of a class that is `approximated`, a probe's own pull is ignored."""
    probes = probes_for(gallery, 2 * scorer.dense_operations)
    copies = probes.copies * ~approximated[probes.codes]

    def runs() -> Iterator[Scores]:
        step = max(48, BATCH_VALUES // len(factors))
        for span, tile in tiles(probes.values, np.float64, step, sparse=True):
            scores, codes = scorer.scores(tile), probes.codes[span]
            own = np.arange(len(codes)), codes
            plain = -scores[own] / factors[codes]
            held = _left_out(plain, probes.sizes[span], copies[span], mu, anchor)
            scores[own] = -held * factors[codes]
            yield Scores(scores)

    return Calibration.of(runs(), probes.codes, probes.shares)
