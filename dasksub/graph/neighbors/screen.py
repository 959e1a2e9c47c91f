"""Short float32 sketches whose products rule most pairs out as neighbours, and never a true one.

With P an orthonormal projection and r(x) the length of what it leaves of x, Cauchy-Schwarz gives
x.y <= Px.Py + r(x) r(y). So the product of the sketches (Px, r(x)) and (Py, r(y)) bounds the
distance from below. The choice of P changes the speed of a search and not its result.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from dasksub.errors import InputError
from dasksub.linalg.dense import eigh_descending

# The lengths of sketch that are tried, besides the whole row.
_WIDTHS = (16, 32, 48, 64, 96, 128, 160, 192, 256)
# Costs in multiply-adds of a matrix product: of each byte read from a store, and of each byte
# and each call of a true distance.
_READ_COST, _BYTE_COST, _CALL_COST = 200, 1.5, 1500
# A search meets near rows only by and by, so it measures this many times more pairs than it would
# if it knew its final distances.
_COLD_START = 6
# A row is sketched for its panel, and for each panel that it passes.
_SKETCHINGS = 3
_CENTRING_ROWS, _RUN_VALUES = 128, 1 << 21
# In the screen's units, and the least unit whose square leaves room in float64.
_WILD, _SMALLEST = 1000, 1e-140


class Sketches(NamedTuple):
    """Half the squared distance of rows i and j, in the screen's units, is at least
    ``halves[i] + halves[j] - vectors[i] @ vectors[j]``."""

    vectors: np.ndarray
    halves: np.ndarray


class Screen(NamedTuple):
    """Rows are moved by `centre` and divided by `unit`, to lose the least in float32."""

    centre: np.ndarray
    unit: float
    axes: np.ndarray | None = None  # features x (width - 1); None keeps whole rows

    @classmethod
    def around(cls, sample: np.ndarray) -> Screen:
        """By quantiles, so that a few wild rows do not cost the others their precision."""
        rows = sample[:_CENTRING_ROWS].astype(np.float64)
        centre = np.quantile(rows, 0.5, axis=0, method="lower")
        sizes = np.abs(rows - centre).max(axis=1)
        unit = float(np.quantile(sizes[sizes > 0], 0.9, method="lower")) if sizes.any() else 1.0
        if unit < _SMALLEST:
            raise InputError(f"the samples differ by under {_SMALLEST:g}, too little to square")
        return cls(centre, unit)

    @property
    def width(self) -> int:
        return len(self.centre) if self.axes is None else self.axes.shape[1] + 1

    def runs(self, n_rows: int) -> list[slice]:
        """Runs of rows that are long enough for a matrix product, yet small in float32."""
        step = min(256, max(16, _RUN_VALUES // len(self.centre)))
        return [slice(start, start + step) for start in range(0, n_rows, step)]

    def centred(self, rows: np.ndarray) -> np.ndarray:
        precision = np.result_type(rows, np.float32)
        with np.errstate(over="ignore"):
            moved = np.subtract(rows, self.centre.astype(precision), dtype=precision)
            moved /= precision.type(self.unit)
            return moved.astype(np.float32, copy=False)

    def tamed(self, rows: np.ndarray) -> np.ndarray:
        """`centred`, with wild values clipped. It serves to plan a search, and not to bound it."""
        points = self.centred(rows)
        return points.clip(-_WILD, _WILD, out=points)

    def sketch(self, rows: np.ndarray) -> Sketches:
        vectors = np.empty((len(rows), self.width), np.float32)
        halves = np.empty(len(rows), np.float32)
        # Several times the rounding error of a float32 product, as a share of the squared lengths.
        slack = np.float32(2**-21 * (np.sqrt(len(self.centre)) + 8))
        for span in self.runs(len(rows)):
            with np.errstate(over="ignore", invalid="ignore"):  # such rows pass every screen
                tile = self.centred(rows[span])
                squares = np.vecdot(tile, tile)
                if self.axes is None:
                    vectors[span] = tile
                else:
                    vectors[span, :-1] = along = tile @ self.axes
                    vectors[span, -1] = np.sqrt((1 + slack) * squares - np.vecdot(along, along))
                halves[span] = np.where(np.isfinite(squares), (1 - slack) / 2 * squares, np.nan)
        return Sketches(vectors, halves)

    def places(self, rows: np.ndarray) -> np.ndarray:
        """The coordinates of rows along the axes."""
        return np.concatenate([self.tamed(rows[span]) @ self.axes for span in self.runs(len(rows))])

    def leading(self, n_axes: int) -> Screen:
        assert self.axes is not None
        return self._replace(axes=np.ascontiguousarray(self.axes[:, :n_axes]))


def principal_screen(sample: np.ndarray, rng: np.random.Generator) -> Screen:
    """The widest screen: about the sample's leading principal axes, in order."""
    screen = Screen.around(sample)
    points = screen.tamed(sample)
    axes = rng.standard_normal((points.shape[1], min(_WIDTHS[-1], *points.shape)), np.float32)
    for _ in range(2):
        axes = scipy.linalg.lu(points.T @ (points @ axes), permute_l=True, check_finite=False)[0]
    axes = scipy.linalg.qr(axes.astype(np.float64), mode="economic", check_finite=False)[0]
    along = points @ axes.astype(np.float32)
    rotation = eigh_descending((along.T @ along).astype(np.float64))[1]
    return screen._replace(axes=(axes @ rotation).astype(np.float32))


def cheapest_screen(
    widest: Screen, sample: np.ndarray, radius: np.ndarray, n_rows: int, met: float, room: int
) -> Screen:
    """The screen that should finish a search soonest, in which each of `n_rows` meets `met` others.

    The first rows of the sample have their last neighbour at the squared distance `radius`. That
    tells how many pairs each width would let through. A panel has `room` bytes.
    """
    assert widest.axes is not None
    points = widest.tamed(sample)
    places, squares = points @ widest.axes, np.vecdot(points, points)
    queries, others = slice(len(radius)), slice(len(radius), None)
    needed = (squares[queries, None] + squares[others]) / 2
    needed -= (radius.clip(max=1e30 * widest.unit**2) / widest.unit**2 / 2).astype(np.float32)[
        :, None
    ]
    # Longer sketches also make for more panels, past each of which half the rows are read.
    per_number = met + 4 * n_rows / max(room, 1) / 2 * _READ_COST * sample[0].nbytes
    best, least = widest._replace(axes=None), per_number * points.shape[1]
    for width in (width for width in _WIDTHS if width <= places.shape[1]):
        along = places[:, : width - 1]
        vectors = np.c_[along, np.sqrt(np.maximum(squares - np.vecdot(along, along), 0))]
        passing = (vectors[queries] @ vectors[others].T > needed).mean()
        measured = min(met, _COLD_START * passing * n_rows)
        cost = per_number * width + measured * (_BYTE_COST * sample[0].nbytes + _CALL_COST)
        cost += _SKETCHINGS * width * points.shape[1]
        if cost < least:
            best, least = widest.leading(width - 1), cost
    return best
