"""How a setting is judged: by how far each probe's own class leads its nearest rival.

Each class has the say that its weight gives it, so balanced weights judge by balanced accuracy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special

from dasksub.base.probes import shares_of
from dasksub.classify.gallery import Gallery, Rows
from dasksub.linalg.copies import first_copies

# A costly model is tried on fewer probes, to keep one trial near this many operations.
LEAST_PROBES, _TRIAL_OPERATIONS = 800, 3e10
# A margin far below that of the closest few probes counts as partly right, which steadies the
# choice. With many probes this fades, as it would favour settings whose margins are all alike.
_CLOSE_PROBES, _SOFTNESS = 120, 0.1
# What a setting pays for each decade that it lies from the usual one: this many probes, and this
# share of the probes of a class of m, over m³. Without a probe, a tiny class is a different class.
_PROBES_PER_DECADE, _TINY_CLASS_SHARE = 0.25, 0.6
_TINY = 1e-30


class Probes(NamedTuple):
    values: Any
    codes: np.ndarray
    copies: np.ndarray  # the weight that is left out with each: its own, and its copies'
    sizes: np.ndarray  # of its class, in units of that weight
    shares: np.ndarray  # of the say

    @property
    def evidence(self) -> float:
        """How many probes of equal say they are worth."""
        return 1 / float(self.shares @ self.shares)


def probes_for(gallery: Gallery, operations: float) -> Probes:
    """As many probes as are affordable when each costs that much, of classes that outlast them.

    Copies are counted among the probes, so exactly in a small gallery, where they matter most.
    """
    most, rows = max(LEAST_PROBES, int(_TRIAL_OPERATIONS / operations)), gallery.probes
    _, first, sample = np.unique(same_sample(rows), return_index=True, return_inverse=True)
    copies = np.bincount(sample, rows.weights_of(rows.places), len(first))
    sizes = gallery.masses[rows.codes[first]] / copies
    kept = np.flatnonzero(sizes > 1 + 1e-9)[:most]
    codes, totals = rows.codes[first[kept]], gallery.masses * gallery.emphases
    shares = shares_of(codes, copies[kept], totals)
    return Probes(rows.values[first[kept]], codes, copies[kept], sizes[kept], shares)


def same_sample(rows: Rows) -> np.ndarray:
    """A number that copies share if they are of one class. It rises with the first one's place."""
    return first_copies(rows.values) * (int(rows.codes.max(initial=0)) + 1) + rows.codes


def lead(own: np.ndarray, rival: np.ndarray) -> np.ndarray:
    """The margin between two costs that are not negative, in [-1, 1] whatever their scale."""
    return (rival - own) / np.maximum(rival + own, _TINY)


def merit(margins: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """A smooth version of the share of positive margins, along the last axis."""
    quantile = min(0.5, _CLOSE_PROBES / margins.shape[-1])
    close = np.quantile(np.abs(margins), quantile, axis=-1, keepdims=True)
    return scipy.special.expit(margins / np.maximum(_SOFTNESS * close, _TINY)) @ shares


def penalty(ratios: np.ndarray | float, probes: Probes) -> np.ndarray:
    """Against merit, for settings that many times the usual."""
    tiny = probes.shares @ probes.sizes**-3.0
    per_decade = _PROBES_PER_DECADE / probes.evidence + _TINY_CLASS_SHARE * tiny
    return per_decade * np.abs(np.log10(ratios))


def climb(trial: Callable[[int], float], starts: range, least: int, most: int) -> int:
    """The best whole number found by trying `starts`, and then going uphill from the best."""
    merits = {at: trial(at) for at in starts}
    while True:
        best = max(merits, key=merits.__getitem__)
        untried = [at for at in (best + 1, best - 1) if least <= at <= most and at not in merits]
        if not untried:
            return best
        merits[untried[0]] = trial(untried[0])
