"""What scores mean, learned from those of training samples that were held out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from dasksub.base.scorer import Ranked, Scorer, Scores
from dasksub.engine.kernels import Division, Results
from dasksub.linalg.ranking import best_classes

# The temperature is fitted to each probe's own class and this many of its nearest rivals.
_RIVALS = 32
# It is a whole number of steps, so that rounding cannot move it, within so many octaves of the
# typical margin.
_OCTAVE_STEPS, _OCTAVES = 16, 10
# Further down a probability would be subnormal, which is slow.
_LEAST_LOGIT = -700


def softmax(scores: np.ndarray, temperature: float) -> np.ndarray:
    logits = scores - scores.max(axis=1, keepdims=True)
    logits /= temperature
    odds = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
    odds /= odds.sum(axis=1, keepdims=True)
    return odds


@dataclass(frozen=True)
class Calibration:
    """The probes as they were drawn, and how each fared against the gallery without it."""

    temperature: float
    fits: np.ndarray
    shares: np.ndarray
    codes: np.ndarray
    right: np.ndarray  # whether its own class won

    @classmethod
    def of(
        cls, runs: Iterable[Scores], codes: np.ndarray, shares: np.ndarray
    ) -> Calibration | None:
        """From the held-out scores of runs of probes, which it overwrites, if there are any."""
        if not len(codes):
            return None
        contests, found, start = [], [], 0
        for scores, fits in runs:
            own = np.arange(len(scores)), codes[start : start + len(scores)]
            own_scores, scores[own] = scores[own], np.nan
            rivals = best_classes(scores, min(_RIVALS, scores.shape[1] - 1))[1]
            contests.append(np.vstack([own_scores, rivals]).T)
            found.append(contests[-1].max(axis=1) if fits is None else fits)
            start += len(scores)
        fits, joined = np.concatenate(found).astype(float), np.concatenate(contests)
        right = joined[:, 0] > joined[:, 1]
        return cls(_temperature(joined, shares), fits, shares, codes.astype(np.int32), right)

    def beats(self, other: Calibration, errors: float) -> bool:
        """By so many standard errors, on the probes that both have, with their say here."""
        both = slice(min(len(self.right), len(other.right)))
        gains = self.shares[both] * (self.right[both].astype(int) - other.right[both])
        return bool(gains.sum() > errors * np.sqrt(gains @ gains))

    def recoded(self, codes: np.ndarray) -> Calibration | None:
        """Where class c has the code `codes[c]`, without the probes of those that have -1."""
        if not (kept := codes[self.codes] >= 0).any():
            return None
        shares = self.shares[kept] / self.shares[kept].sum()
        codes = codes[self.codes[kept]]
        return Calibration(self.temperature, self.fits[kept], shares, codes, self.right[kept])

    def typicality(self, fits: np.ndarray) -> np.ndarray:
        """The share of the probes that fit worse."""
        return np.interp(fits, *self._curve, left=0, right=1)

    @cached_property
    def _curve(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.fits)
        return self.fits[order], np.append(0, np.cumsum(self.shares[order[:-1]]))


def _temperature(contests: np.ndarray, shares: np.ndarray) -> float:
    """The one of least Brier loss, which unlike the likelihood no wild probe can dominate.

    A row of `contests` has the own class's score, and then its rivals' from the nearest.
    """
    # The rule of succession: probes that are all right do not prove certainty.
    doubt = 1 / (2 + 1 / (shares @ shares))

    @cache
    def loss(step: int) -> float:
        odds = softmax(contests, 2 ** (step / _OCTAVE_STEPS))
        return float(shares @ (np.vecdot(odds, odds) - 2 * odds[:, :2] @ [1 - doubt, doubt]))

    margins = np.abs(contests[:, 0] - contests[:, 1])
    if not margins.any():
        return 1.0
    usual = round(np.log2(np.median(margins[margins > 0])))
    stride = _OCTAVE_STEPS
    best = min((stride * (usual + at) for at in range(-_OCTAVES, _OCTAVES + 1)), key=loss)
    while stride := stride // 2:
        best = min(best, best - stride, best + stride, key=loss)
    return float(2 ** (best / _OCTAVE_STEPS))


@dataclass(frozen=True)
class Calibrated(Scorer):
    """Ranks as `inner` does, and says how typical each row is and how probable its label."""

    inner: Scorer
    calibration: Calibration
    with_probability: bool

    @property
    def n_classes(self) -> int:
        return self.inner.n_classes

    @property
    def takes_sparse(self) -> bool:
        return self.inner.takes_sparse

    @property
    def nbytes(self) -> int:
        return self.inner.nbytes

    @property
    def task_bytes(self) -> int:
        return self.inner.task_bytes

    @property
    def operations(self) -> int:
        return self.inner.operations

    @property
    def extras(self) -> Mapping[str, type]:
        names = ["typicality", *["probability"] * self.with_probability]
        return {**self.inner.extras, **dict.fromkeys(names, float)}

    def scores(self, *views: np.ndarray) -> np.ndarray:
        return self.inner.scores(*views)

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        if self.with_probability:
            scores, fits = self.inner.scores_and_fits(*views)
            codes, best = best_classes(scores, depth)
            odds = softmax(scores, self.calibration.temperature)
            own = self.inner.rank(depth, *views).extras if self.inner.extras else {}
            extras: Results = {**own, "probability": odds.max(axis=1)}
        else:
            codes, best, extras = self.inner.rank(depth, *views)
            fits = extras.get("fit")
        typicality = self.calibration.typicality(best[0] if fits is None else fits)
        return Ranked(codes, best, {**extras, "typicality": typicality})

    def divide(self) -> Division | None:
        return self.inner.divide()

    def in_shards(self) -> Scorer:
        return replace(self, inner=self.inner.in_shards())
