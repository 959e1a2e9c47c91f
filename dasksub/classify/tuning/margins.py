"""How a setting is judged: by how far each probe's own class leads its nearest rival."""

from collections.abc import Callable

import numpy as np
import scipy.special

from dasksub.classify.gallery import Gallery, Rows

MOST_PROBES = 3000
# A costly model is tried on fewer probes, to keep one trial near this many operations.
_LEAST_PROBES, _TRIAL_OPERATIONS = 800, 3e10
# Margins within this share of a typical one count as partly right, which steadies the choice.
_SOFTNESS = 0.1
_TINY = 1e-30


def probes_for(gallery: Gallery, operations: float) -> Rows:
    """As many probes as are affordable when each costs that much, of classes that outlast them."""
    most = max(_LEAST_PROBES, int(_TRIAL_OPERATIONS / operations))
    return gallery.probes[gallery.counts[gallery.probes.codes] > 1][:most]


def lead(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """The margin between two costs that are not negative, in [-1, 1] whatever their scale."""
    return (rival - own) / np.maximum(rival + own, _TINY)


def merit(margins: np.ndarray) -> np.ndarray:
    """A smooth version of the share of positive margins, along the last axis."""
    typical = np.median(np.abs(margins), axis=-1, keepdims=True)
    return scipy.special.expit(margins / np.maximum(_SOFTNESS * typical, _TINY)).mean(axis=-1)


def climb(trial: Callable[[int], float], starts: range, least: int, most: int) -> int:
    """The best whole number found by trying `starts`, and then going uphill from the best."""
    merits = {at: trial(at) for at in starts}
    while True:
        best = max(merits, key=merits.__getitem__)
        untried = [at for at in (best + 1, best - 1) if least <= at <= most and at not in merits]
        if not untried:
            return best
        merits[untried[0]] = trial(untried[0])
