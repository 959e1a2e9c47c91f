"""A scene's pixels laid out by their coordinates: north up, east right, and in true proportion."""

from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from dasksub.data.maps import EAST, NORTH, MapAxes
from dasksub.plot.canvas import PLAIN

_MAP_SIDE = 1000  # pixels that are read, each way
_POLAR = 80  # degrees of latitude, beyond which the proportion is no longer followed


class _Side(NamedTuple):
    """One axis of the picture."""

    label: str
    picks: np.ndarray  # the scene's index for each of the picture's equal cells
    edges: tuple[float, float]  # before the first of those, and after the last
    units: str | None = None
    axis: str | None = None

    @classmethod
    def counted(cls, label: str, length: int) -> _Side:
        return cls(label, np.arange(0, length, -(-length // _MAP_SIDE)), (-0.5, length - 0.5))

    @classmethod
    def placed(cls, name: str, centres: np.ndarray, attrs: dict[str, str]) -> _Side | None:
        """Ascending. None if the centres only count the pixels, or are in no order."""
        units, n, centres = attrs.get("units"), len(centres), centres.astype(float)
        centres = np.unwrap(centres, period=360) if units == EAST else centres
        order = np.arange(n)[:: 1 if centres[0] < centres[-1] else -1]
        steps = np.diff(rising := centres[order])
        counts = not units and np.array_equal(centres, np.arange(n))
        if counts or n < 2 or not (steps > 0).all() or not np.isfinite(steps).all():
            return None
        low, high = rising[0] - steps[0] / 2, rising[-1] + steps[-1] / 2
        cells = min(n, _MAP_SIDE) if np.allclose(steps, steps.mean(), 0.01, 0) else _MAP_SIDE
        middles = low + (np.arange(cells) + 0.5) * (high - low) / cells
        picks = order[np.searchsorted(rising[:-1] + steps / 2, middles)]
        label = attrs.get("long_name", name) + (f" ({units.replace('_', ' ')})" if units else "")
        return cls(label, picks, (low, high), units, attrs.get("axis"))

    @property
    def length(self) -> float:
        return self.edges[1] - self.edges[0]


class MapView(NamedTuple):
    rows: np.ndarray  # the sample that each of the picture's pixels shows
    upright: _Side
    level: _Side
    is_placed: bool

    @classmethod
    def of(cls, size: tuple[int, ...], axes: MapAxes | None) -> MapView:
        """By the coordinates if both axes have them, and else as a matrix is written."""
        sides = [found and _Side.placed(name, *found) for name, found in (axes or {}).items()]
        placed = [side for side in sides if side]
        counted = _Side.counted("row", size[0]), _Side.counted("column", size[1])
        is_placed = len(placed) == 2
        first, second = placed if is_placed else counted
        rows = first.picks[:, None] * size[1] + second.picks
        if first.axis == "X" or second.axis == "Y":
            return cls(rows.T, second, first, is_placed)
        return cls(rows, first, second, is_placed)

    @property
    def aspect(self) -> float | None:
        """How much longer a unit is upwards than across, if they can be compared."""
        if (self.upright.units, self.level.units) == (NORTH, EAST):
            return 1 / np.cos(np.radians(min(abs(sum(self.upright.edges) / 2), _POLAR)))
        return 1.0 if self.upright.units == self.level.units else None

    @property
    def figure_size(self) -> tuple[float, float]:
        shape = self.aspect * self.upright.length / self.level.length if self.aspect else 0.7
        width = 5 if shape > 0.4 else 10
        return 1.6 + width, 0.9 + float(np.clip(width * shape, 1.5, 7.5))

    def draw(self, ax: Axes, picture: np.ndarray) -> None:
        """`picture` has the shape of `rows`."""
        bottom, top = self.upright.edges[:: 1 if self.is_placed else -1]
        ax.imshow(
            picture,
            aspect=self.aspect or "auto",
            interpolation="nearest",
            origin="lower" if self.is_placed else "upper",
            extent=(*self.level.edges, bottom, top),
        )
        for axis, side in (ax.xaxis, self.level), (ax.yaxis, self.upright):
            axis.set_label_text(side.label, **PLAIN)
            steps = [1, 2, 5, 10]
            axis.set_major_locator(MaxNLocator("auto", integer=not self.is_placed, steps=steps))
        ax.ticklabel_format(style="plain", useOffset=False)
