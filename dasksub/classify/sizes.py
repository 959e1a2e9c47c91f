"""How much nearer a class's hull lies only because the class has more samples.

A class of m samples, whose scatter has the energies e, has f = Σ e / (e + t) degrees of freedom
under the ridge t. Generalised cross-validation puts a new sample at about t f / (m - 1 - f) from
it. A random n of the samples under the ridge μ act as all of them do under the t for which
n - 1 = f + (m - 1 - f) μ / t. So one spectrum gives the distance for every smaller size.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

# Making up for all of the difference would favour the small class: a stranger's distance also
# falls with size, though by less.
USUAL_POWER = 2 / 3
_LARGEST_CLASSES, _SIZES, _RIDGES = 8, 24, 48


def largest_classes(sizes: np.ndarray) -> np.ndarray:
    return np.argsort(-sizes, kind="stable")[:_LARGEST_CLASSES]


def held_out_distances(
    size: float, energies: np.ndarray, ridges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sizes that those ridges stand for when the first is μ, and the distance at each."""
    freedom = (energies / (energies + ridges[:, None])).sum(axis=1)
    spare = np.maximum(size - 1 - freedom, 1e-12)
    sizes = 1 + freedom + spare * ridges[0] / ridges
    return sizes, (1 + 1 / sizes) * ridges * freedom / spare


@dataclass(frozen=True)
class SizeCurve:
    """The logarithms of some sizes, and of a new sample's distance from a class of each."""

    sizes: np.ndarray
    distances: np.ndarray
    power: float  # of the factors

    @classmethod
    def of(cls, classes: Sequence[tuple[float, np.ndarray]], mu: float, power: float) -> SizeCurve:
        """From the size and the energies of some classes."""
        classes = [(size, e) for size, e in classes if size >= 2 and e.max(initial=0) > 1e-12 * mu]
        if not classes:  # what the error of the mean alone gives
            return cls(np.log([1, 2]), np.log([2, 1.5]), power)
        grid = np.linspace(0, np.log(max(size for size, _ in classes)), _SIZES)
        steps, votes = np.zeros((2, _SIZES - 1))
        for size, energies in classes:
            ridges = np.geomspace(mu, 1e3 * (mu * size + energies.sum()), _RIDGES)
            sizes, distances = np.log(held_out_distances(size, energies, ridges))[:, ::-1]
            reached = grid[1:] <= np.log(size) + 1e-9
            steps += reached * np.diff(np.interp(grid, sizes, distances))
            votes += reached
        return cls(grid, np.append(0, np.cumsum(np.minimum(steps / votes, 0))), power)

    def factors(self, sizes: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """What each class's distance is multiplied by, to be as if it had the wanted size."""
        return np.exp(self.power * (self._at(np.log(wanted)) - self._at(np.log(sizes))))

    def _at(self, sizes: np.ndarray) -> np.ndarray:
        first, last = (np.diff(self.distances) / np.diff(self.sizes))[[0, -1]]
        # Past the largest class the gain fades as 1 / size, as that of any estimate does.
        beyond = -last * np.expm1(np.minimum(self.sizes[-1] - sizes, 0))
        return np.interp(sizes, self.sizes, self.distances) + first * np.minimum(sizes, 0) + beyond
