"""lam and b.

Without a probe x of leverage h = xᵀq, its dual is q / (1 - h). So the other classes' codes are
scaled by 1 / (1 - h), and so is its own class's residual; its own code also loses the term h.
Without a weight m of it, 1 - h becomes 1 - m h, and m such terms are lost.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from dasksub.base.calibration import Calibration
from dasksub.base.scorer import Scores
from dasksub.classify.collaborative import (
    Collaboration,
    Dictionary,
    LeastResidual,
    ResidualAndMagnitude,
    residuals,
    spread,
)
from dasksub.classify.gallery import Gallery, unit_length
from dasksub.classify.loops import ENERGY, MAGNITUDE, OVERLAP, WEIGHT, winners_fits
from dasksub.classify.stacks import times
from dasksub.classify.tuning.margins import climb, lead, merit, penalty, probes_for

# These serve when the gallery has too little to say.
_USUAL_LAM, _USUAL_B = 0.1, 0.2
_B_GRID = (0.0, 0.05, 0.1, 0.2, 0.35, 0.5, 0.75, 1.0, 1.5, 2.5, 5.0, 20.0)
# lam is tried in half decades, from this one up to the greatest eigenvalue.
_LEAST_STEP = -14
# Above this leverage, 1 - h leaves float32 too few digits.
_FLOAT32_LEVERAGE = 0.9


class _Trials:
    def __init__(self, dictionary: Dictionary, gallery: Gallery, rule: Collaboration) -> None:
        self._scorer = dictionary.scorer(rule)
        self._rule, self._unit = cast(Collaboration, self._scorer.rule), gallery.unit_weight
        self.probes = probes_for(gallery, 3 * dictionary.dense_weights)
        self._copies = self.probes.copies * gallery.emphases[self.probes.codes]
        self._energies = np.square(times(dictionary.basis, unit_length(self.probes.values).T).T)

    def left_out(self, lam: float) -> Iterator[tuple[tuple, np.ndarray, np.ndarray]]:
        """For runs of probes: the index of their own classes, the residuals and the sums."""
        leverages = self._copies * (self._energies @ (1 / (self._rule.spectrum + lam)))
        leverages = np.minimum(leverages, 1 - 1e-12)
        is_safe = self._scorer.allows_float32 and leverages.max() < _FLOAT32_LEVERAGE
        dtype = np.float32 if is_safe else np.float64
        scorer = self._scorer.in_float32 if dtype == np.float32 else self._scorer
        scorer = replace(scorer, rule=replace(self._rule, lam=lam))
        for span, points, sums in scorer.sums(self.probes.values, dtype):
            h, own = (
                leverages[span].astype(dtype),
                (self.probes.codes[span], np.arange(sums.shape[2])),
            )
            own_residuals = residuals(sums[:, *own], points.squares) / (1 - h)
            sums[WEIGHT][own] -= h * h / self._copies[span]
            sums[ENERGY][own] -= h * (2 * sums[OVERLAP][own] - h)
            sums[OVERLAP][own] -= h
            sums[OVERLAP] /= 1 - h
            sums[ENERGY : WEIGHT + 1] /= (1 - h) ** 2
            if len(sums) > MAGNITUDE:
                sums[MAGNITUDE][own] -= h
                sums[MAGNITUDE] /= 1 - h
            distances = residuals(sums, points.squares)
            distances[own] = own_residuals
            yield own, distances, sums

    def best_lam(self, trial: Callable[[float], float]) -> float:
        spectrum = self._rule.spectrum / self._unit
        most = math.ceil(2 * math.log10(max(spectrum[-1], 1)))
        # Far below the least eigenvalue every lam is alike.
        least = min(max(_LEAST_STEP, math.floor(2 * math.log10(max(spectrum[0], 1e-30))) - 4), -2)

        def worth(step: int) -> float:
            lam = 10 ** (step / 2)
            return trial(lam * self._unit) - float(penalty(lam / _USUAL_LAM, self.probes))

        step = climb(worth, range(least + least % 2, most + 1, 2), least, most)
        return 10 ** (step / 2) * self._unit


def _own_and_rival(costs: np.ndarray, own: tuple) -> tuple[np.ndarray, np.ndarray]:
    """From classes x probes, which it overwrites."""
    own_costs, costs[own] = costs[own], np.inf
    return own_costs, costs.min(axis=0)


def choose_lam(dictionary: Dictionary, gallery: Gallery, regularized: bool) -> float:
    rule = LeastResidual(dictionary.spectrum, 1.0, regularized)
    trials = _Trials(dictionary, gallery, rule)

    def trial(lam: float) -> float:
        margins = []
        for own, costs, sums in trials.left_out(lam):
            margins.append(lead(*_own_and_rival(rule.costs(costs, sums), own)))
        return float(merit(np.concatenate(margins), trials.probes.shares))

    return trials.best_lam(trial) if len(trials.probes.codes) else _USUAL_LAM * gallery.unit_weight


def choose_lam_and_b(
    dictionary: Dictionary, gallery: Gallery, lam: float | None, b: float | None
) -> tuple[float, float]:
    """Whichever is None is chosen."""
    trials = _Trials(dictionary, gallery, ResidualAndMagnitude(dictionary.spectrum, 1.0, 0.0))
    if not len(trials.probes.codes):
        return lam or _USUAL_LAM * gallery.unit_weight, _USUAL_B if b is None else b
    weights: Sequence[float] = _B_GRID if b is None else [b]
    best_b = {}

    def trial(lam: float) -> float:
        margins = []
        for own, distances, sums in trials.left_out(lam):
            costs, gains = spread(distances)[0], spread(sums[MAGNITUDE])[0]
            both = (-gains if b == np.inf else costs - b * gains for b in weights)
            margins.append([-np.subtract(*_own_and_rival(mixed, own)) for mixed in both])
        merits = merit(np.hstack(margins), trials.probes.shares)
        if b is None:
            merits -= penalty((np.array(weights) + _USUAL_B) / (2 * _USUAL_B), trials.probes)
        best_b[lam] = weights[int(merits.argmax())]
        return float(merits.max())

    if lam is None:
        lam = trials.best_lam(trial)
    else:
        trial(lam)
    return lam, best_b[lam]


def calibrate(dictionary: Dictionary, gallery: Gallery, rule: Collaboration) -> Calibration | None:
    trials = _Trials(dictionary, gallery, rule)

    def runs() -> Iterator[Scores]:
        for _, distances, sums in trials.left_out(rule.lam):
            scores = -rule.costs(distances, sums)
            yield Scores(scores.T.astype(float), winners_fits(scores, sums))

    return Calibration.of(runs(), trials.probes.codes, trials.probes.shares)
