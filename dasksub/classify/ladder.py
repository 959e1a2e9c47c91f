"""Bounds on the distance to each hull, tightened only for the classes that may still be nearest.

With u the query less the anchor, and p its parts along the class's axes, the distance is
‖u‖² - Σ g p², where the gains g = s² / (s² + μ) fall. The first k terms so give an upper bound, and
taking off the next gain times all that is left of ‖u‖² gives a lower one. A class is out once its
lower bound exceeds the upper bounds of as many classes as are wanted.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dasksub.classify.scratch import scratch
from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import even_step, tiles

# The numbers of axes after which classes are dropped.
RUNGS = np.array([*range(7), 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256, 384])
# The queries that climb together, the pairs that they make, and a product that stays in cache.
_TILE_QUERIES, _TILE_PAIRS, _PRODUCT_VALUES = (48, 528), 1 << 19, 96 << 10
TASK_BYTES = 20 * _TILE_PAIRS

_loop = compiled(allocates=False, fastmath={"contract", "reassoc"}, error_model="numpy")


class _Axes(NamedTuple):
    """A `Ladder` as the loops take it."""

    rows: np.ndarray
    offsets: np.ndarray
    gains: np.ndarray
    ceilings: np.ndarray
    starts: np.ndarray
    counts: np.ndarray
    factors: np.ndarray


class _Pairs(NamedTuple):
    """For each class, its first `n_open` entries are the queries for which it is undecided."""

    queries: np.ndarray
    upper: np.ndarray  # the bound, without the class's factor
    rest: np.ndarray  # of ‖u‖², off the axes so far
    n_open: np.ndarray
    best: np.ndarray  # places x queries: the least upper bounds
    rivals: np.ndarray  # each query's number of classes
    products: np.ndarray  # room for one round of `_take_axes`


class Climb(NamedTuple):
    candidates: np.ndarray  # classes x queries: whether it may be among the best
    pairs: np.ndarray  # at each rung: how many were looked at
    products: np.ndarray  # and how many products with an axis that took


@dataclass(frozen=True)
class Ladder:
    """Float32 rows: for each class its anchor, and then its `counts` leading axes."""

    classes: np.ndarray
    counts: np.ndarray
    rows: np.ndarray
    offsets: np.ndarray  # each row's product with the anchor
    gains: np.ndarray
    ceilings: np.ndarray  # the greatest gain after each row

    @classmethod
    def of(
        cls, classes: np.ndarray, anchors: np.ndarray, gains: np.ndarray, axes: np.ndarray
    ) -> Ladder:
        # Further up, the whole distance by a triangle costs less.
        count = min(gains.shape[1], RUNGS[anchors.shape[1] // 4 >= RUNGS][-1])
        rows = np.concatenate([anchors[:, None], axes[:, :count]], axis=1)
        padded = np.pad(gains, ((0, 0), (1, 1)))
        ceilings = np.maximum.accumulate(padded[:, :0:-1], axis=1)[:, ::-1]
        columns = np.vecdot(rows, anchors[:, None]), padded, ceilings
        return cls(
            classes,
            np.full(len(classes), count),
            rows.reshape(-1, rows.shape[2]).astype(np.float32, order="C"),
            *(column[:, : count + 1].astype(np.float32).ravel() for column in columns),
        )

    @classmethod
    def join(cls, parts: Sequence[Ladder]) -> Ladder:
        names = cls.__dataclass_fields__
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))

    def recoded(self, codes: np.ndarray) -> Ladder:
        """Where class c has the code `codes[c]`, without those that have -1."""
        classes = codes[self.classes]
        if (kept := classes >= 0).all():
            return replace(self, classes=classes)
        own = np.repeat(kept, self.counts + 1)
        columns = self.rows, self.offsets, self.gains, self.ceilings
        return Ladder(classes[kept], self.counts[kept], *(column[own] for column in columns))

    @cached_property
    def rungs(self) -> np.ndarray:
        return RUNGS[: np.searchsorted(RUNGS, self.counts.max()) + 1]

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum(self.counts + 1) - self.counts - 1

    def climb(
        self,
        points: np.ndarray,
        squares: np.ndarray,
        slacks: np.ndarray,
        factors: np.ndarray,
        depth: int,
        rungs: np.ndarray,
    ) -> Climb:
        """Which classes may be among the `depth` nearest to each float32 point.

        Every class is taken to the first of the `rungs` by one matrix product. Bounds that differ
        by less than a point's slack decide nothing.
        """
        n_classes = len(self.classes)
        arrays = self.rows, self.offsets, self.gains, self.ceilings, self._starts, self.counts
        axes = _Axes._make([*map(_read_only, arrays), factors[self.classes].astype(np.float32)])
        places = np.minimum(np.arange(rungs[0] + 1), self.counts[:, None])
        heads = self.rows[self._starts[:, None] + places]
        candidates, work = np.zeros((n_classes, len(points)), bool), np.zeros((2, len(rungs)))
        most = int(np.clip(_TILE_PAIRS // n_classes, *_TILE_QUERIES))
        for span, tile in tiles(points, size=even_step(len(points), most)):
            shape = n_classes, len(tile)
            pairs = _Pairs(
                scratch("queries", shape, np.int32),
                scratch("upper", shape, np.float32),
                scratch("rest", shape, np.float32),
                np.full(n_classes, len(tile)),
                np.empty((depth, len(tile)), np.float32),
                np.empty(len(tile), np.int32),
                np.empty((3, 4), np.float32),
            )
            step = max(1, max(256, _PRODUCT_VALUES // len(tile)) // heads.shape[1])
            for start in range(0, n_classes, step):
                some = heads[start : start + step].reshape(-1, heads.shape[2])
                out = scratch("product", (len(some), len(tile)), np.float32)
                np.matmul(some, tile.T, out=out)
                _begin(
                    out.reshape(-1, heads.shape[1], len(tile)), squares[span], axes, start, pairs
                )
            found = np.zeros(shape, bool)
            _climb(tile, slacks[span], axes, rungs, pairs, found, work)
            candidates[self.classes, span] = found
        return Climb(candidates, *work)


def whole_steps(rungs: np.ndarray) -> np.ndarray:
    """The first rung, and those that `_take_axes` reaches from it without idle registers."""
    found = [rungs[0]]
    for rung in rungs[1:]:
        if rung - found[-1] >= 4 or rung == rungs[-1]:
            found.append(rung)
    return np.array(found)


def _read_only(array: np.ndarray) -> np.ndarray:
    """One compiled signature serves writable arrays and those that a worker has received."""
    view = array.view()
    view.flags.writeable = False
    return view


@_loop
def _begin(out: np.ndarray, squares: np.ndarray, axes: _Axes, start: int, pairs: _Pairs) -> None:
    """`out` holds the first rows of the classes from `start` on, times every query."""
    for g in range(len(out)):
        c = start + g
        row, queries, upper, rest = axes.starts[c], pairs.queries[c], pairs.upper[c], pairs.rest[c]
        products, offset = out[g, 0], axes.offsets[row]
        for i in range(len(squares)):
            queries[i] = i
            upper[i] = rest[i] = squares[i] - products[i] - products[i] + offset
        for j in range(1, min(out.shape[1], axes.counts[c] + 1)):
            products, offset, gain = out[g, j], axes.offsets[row + j], axes.gains[row + j]
            for i in range(len(squares)):
                square = (products[i] - offset) * (products[i] - offset)
                upper[i] -= gain * square
                rest[i] -= square


@_loop
def _climb(
    points: np.ndarray,
    slacks: np.ndarray,
    axes: _Axes,
    rungs: np.ndarray,
    pairs: _Pairs,
    found: np.ndarray,
    work: np.ndarray,
) -> None:
    for rung in range(len(rungs)):
        work[0, rung] += pairs.n_open.sum()
        _least_upper_bounds(pairs, axes.factors)
        _drop_classes(pairs, axes, rungs[rung], slacks)
        is_top = rung == len(rungs) - 1
        _close_queries(pairs, len(found) if is_top else len(pairs.best), found)
        if not pairs.n_open.any():
            return
        for c in range(len(found)):
            start, stop = rungs[rung], min(rungs[rung + 1], axes.counts[c])
            if pairs.n_open[c] and start < stop:
                row = axes.starts[c] + 1
                _take_axes(points, axes, row + start, row + stop, pairs, c)
                work[1, rung + 1] += pairs.n_open[c] * (stop - start)


@_loop
def _least_upper_bounds(pairs: _Pairs, factors: np.ndarray) -> None:
    best = pairs.best
    best[:] = np.inf
    worst = best[len(best) - 1]
    for c in range(len(factors)):
        queries, upper, factor = pairs.queries[c], pairs.upper[c], factors[c]
        for i in range(pairs.n_open[c]):
            query, bound = queries[i], factor * upper[i]
            if bound < worst[query]:
                place = len(best) - 1
                while place and bound < best[place - 1, query]:
                    best[place, query] = best[place - 1, query]
                    place -= 1
                best[place, query] = bound


@_loop
def _drop_classes(pairs: _Pairs, axes: _Axes, taken: int, slacks: np.ndarray) -> None:
    """Keep the pairs whose lower bound is not above the bar, and count each query's."""
    bars, rivals = pairs.best[-1], pairs.rivals
    for query in range(len(bars)):
        bars[query], rivals[query] = bars[query] + slacks[query], 0
    for c in range(len(pairs.n_open)):
        queries, upper, rest = pairs.queries[c], pairs.upper[c], pairs.rest[c]
        ceiling = axes.ceilings[axes.starts[c] + min(taken, axes.counts[c])]
        factor, kept = axes.factors[c], 0
        for i in range(pairs.n_open[c]):
            query, high, left = queries[i], upper[i], rest[i]
            stays = not factor * (high - ceiling * left) > bars[query]  # as NaN does
            queries[kept], upper[kept], rest[kept] = query, high, left
            rivals[query] += stays
            kept += stays
        pairs.n_open[c] = kept


@_loop
def _close_queries(pairs: _Pairs, most: int, found: np.ndarray) -> None:
    """A query that has at most so many classes left has found them."""
    for c in range(len(found)):
        queries, upper, rest, kept = pairs.queries[c], pairs.upper[c], pairs.rest[c], 0
        for i in range(pairs.n_open[c]):
            query = queries[i]
            found[c, query] = done = pairs.rivals[query] <= most
            queries[kept], upper[kept], rest[kept] = query, upper[i], rest[i]
            kept += not done
        pairs.n_open[c] = kept


@_loop
def _take_axes(
    points: np.ndarray, axes: _Axes, start: int, stop: int, pairs: _Pairs, c: int
) -> None:
    """Those rows times the class's open queries, four by three, which fills the registers."""
    queries, upper, rest, n_open = pairs.queries[c], pairs.upper[c], pairs.rest[c], pairs.n_open[c]
    rows, products = axes.rows, pairs.products
    for at in range(0, n_open, 3):
        x, y = points[queries[at]], points[queries[min(at + 1, n_open - 1)]]
        z = points[queries[min(at + 2, n_open - 1)]]
        for row in range(start, stop, 4):
            p, q = rows[row], rows[min(row + 1, stop - 1)]
            r, s = rows[min(row + 2, stop - 1)], rows[min(row + 3, stop - 1)]
            xp = xq = xr = xs = yp = yq = yr = ys = zp = zq = zr = zs = np.float32(0)
            for i in range(len(x)):
                xp, yp, zp = xp + x[i] * p[i], yp + y[i] * p[i], zp + z[i] * p[i]
                xq, yq, zq = xq + x[i] * q[i], yq + y[i] * q[i], zq + z[i] * q[i]
                xr, yr, zr = xr + x[i] * r[i], yr + y[i] * r[i], zr + z[i] * r[i]
                xs, ys, zs = xs + x[i] * s[i], ys + y[i] * s[i], zs + z[i] * s[i]
            products[0, 0], products[0, 1], products[0, 2], products[0, 3] = xp, xq, xr, xs
            products[1, 0], products[1, 1], products[1, 2], products[1, 3] = yp, yq, yr, ys
            products[2, 0], products[2, 1], products[2, 2], products[2, 3] = zp, zq, zr, zs
            for j in range(min(3, n_open - at)):
                taken = seen = np.float32(0)
                for k in range(min(4, stop - row)):
                    part = products[j, k] - axes.offsets[row + k]
                    taken += axes.gains[row + k] * part * part
                    seen += part * part
                upper[at + j] -= taken
                rest[at + j] -= seen
