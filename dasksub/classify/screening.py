"""Linear DSL that scores only the classes which a `Ladder` cannot rule out, if that is cheaper."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dasksub.base.scorer import Ranked
from dasksub.classify.ladder import TASK_BYTES, Ladder, whole_steps
from dasksub.classify.piecewise import Points, Verdict
from dasksub.classify.scratch import copied
from dasksub.classify.selective import CALL, GATHER, MOST_SHARE, PAIR, RUN_BYTES, SelectiveScorer
from dasksub.linalg.dense import even_step, tiles
from dasksub.linalg.ranking import best_classes

# A model with fewer weights than this spends its time on other things than products.
LEAST_WEIGHTS = 100_000
_NORMALISED_VALUES = 1 << 15
# The cost of reading a weight from memory, and of each feature and each sum outside BLAS.
_READ, _SLOW_PRODUCT, _SLOW_SUM = 4, 1.3, 100


class _Route(NamedTuple):
    """How to screen, and what each query then costs."""

    rungs: np.ndarray
    cost: float
    n_scored: float  # classes for each query


@dataclass(frozen=True)
class ScreenedScorer(SelectiveScorer):
    rule: Any  # a `NearestHull`
    ladder: Ladder = field(repr=False, kw_only=True)
    stand_ins: np.ndarray = field(repr=False, kw_only=True)  # points like the queries to come

    def __sizeof__(self) -> int:
        return super().__sizeof__() + self.ladder.rows.nbytes

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.ladder.rows.nbytes

    @property
    def task_bytes(self) -> int:
        return super().task_bytes + TASK_BYTES + RUN_BYTES

    @property
    def ever_pays(self) -> bool:
        return self._route(1).cost < MOST_SHARE * self._whole_cost

    def winners(self, *views: np.ndarray) -> np.ndarray:
        found = []
        for rows, screened in self._screened(views[0], 1, np.float32):
            if not screened:
                found.append(super().winners(rows))
                continue
            classes, queries = np.divmod(np.flatnonzero(screened[1]), len(rows))
            codes = np.zeros(len(rows), np.int32)
            codes[queries] = classes
            if len(close := np.flatnonzero(np.bincount(queries) > 1)):
                points = self._points(rows[close], self._dtype_for(rows))
                scores = self._scores_of(rows[close], points, screened[1][:, close])
                codes[close] = best_classes(scores, 1)[0][0]
            found.append(codes)
        return np.concatenate(found)

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        found = []
        for rows, screened in self._screened(views[0], max(depth, 2), self._dtype_for(views[0])):
            if screened:
                found.append(Ranked(*best_classes(self._scores_of(rows, *screened), depth), {}))
            else:
                found.append(super().rank(depth, rows))
        return Ranked.join(found)

    def _dtype_for(self, rows: np.ndarray) -> type:
        return np.float32 if self.suits_float32(rows) else np.float64

    def _screened(
        self, rows: np.ndarray, depth: int, dtype: Any
    ) -> Iterator[tuple[np.ndarray, tuple[Points, np.ndarray] | None]]:
        """Runs of rows, with their points and candidates, or with None if all are to be scored."""
        step = even_step(rows.shape[0], self.run_rows)
        pays = depth < self.count and self._pays(route := self._route(depth), step)
        for _, run in tiles(rows, size=step):
            if not pays:
                yield run, None
                continue
            points = self._points(run, dtype)
            candidates, taken = self._climb(points, depth, route.rungs)
            # Queries may be unlike the stand-ins, as strangers are.
            pays = self._pays(taken, step)
            yield run, (points, candidates) if taken.n_scored < MOST_SHARE * self.count else None

    def _pays(self, route: _Route, n_queries: int) -> bool:
        n_classes = min(self.count, n_queries * route.n_scored)
        calls = 8 + 2 * n_classes * self._pieces_each
        whole = n_queries * self._whole_cost + _READ * self._whole_cost + CALL * len(self.pieces)
        return (n_queries + _READ) * route.cost + CALL * calls < MOST_SHARE * whole

    def _route(self, depth: int) -> _Route:
        if depth not in self._routes:
            points = Points(self.stand_ins.T, np.vecdot(self.stand_ins, self.stand_ins))
            self._routes[depth] = self._climb(points, depth, self.ladder.rungs)[1]
        return self._routes[depth]

    def _climb(self, points: Points, depth: int, rungs: np.ndarray) -> tuple[np.ndarray, _Route]:
        """The candidates, and the cheapest route to them by some of those rungs."""
        width, n_points = points.values.shape
        with np.errstate(over="ignore", invalid="ignore"):  # such a point rules nothing out
            rows, squares = (
                part.astype(np.float32, copy=False) for part in (points.values.T, points.squares)
            )
            # Twice the worst rounding of a float32 product, in each of the two bounds.
            rounding = 2 * (width + 16) * np.finfo(np.float32).eps
            slacks = (rounding * self.rule.terms(squares)).astype(np.float32)
            climb = self.ladder.climb(rows, squares, slacks, self.rule.factors, depth, rungs)
        steps = climb.pairs * PAIR + climb.products * (_SLOW_PRODUCT * width + _SLOW_SUM)
        costs = (steps.sum() - steps.cumsum()) / n_points + self.count * (rungs + 1) * width
        best = int(costs.argmin())
        scored = np.count_nonzero(climb.candidates, axis=1)
        n_scored = float(scored.sum())
        if depth == 1:  # a lone candidate needs no score
            n_scored = min(n_scored, 2 * (n_scored - n_points))
        each = scored @ self.class_costs / scored.sum() + GATHER * width
        cost = costs[best] + self.count * PAIR * min(depth, 2) + each * n_scored / n_points
        return climb.candidates, _Route(whole_steps(rungs[best:]), float(cost), n_scored / n_points)

    def _points(self, rows: np.ndarray, dtype: Any) -> Points:
        points, squares = np.empty(rows.shape, dtype), np.empty(len(rows), dtype)
        with np.errstate(over="ignore"):
            for span, tile in tiles(rows, size=max(1, _NORMALISED_VALUES // rows.shape[1])):
                points[span] = self.rule.normalise(copied("rows", tile, np.float64))
                squares[span] = np.vecdot(points[span], points[span])
        return Points(points.T, squares)

    def _scores_of(self, rows: np.ndarray, points: Points, among: np.ndarray) -> np.ndarray:
        """Queries x classes, with minus infinity for those that are no candidates."""
        if points.values.dtype == np.float64:
            return self._verdict_on(points, among).scores.T
        with np.errstate(all="ignore"):  # what overflows is doubtful
            verdict = self.in_float32._verdict_on(points, among)
            doubtful = verdict.doubtful()
        if len(doubtful):
            again = self._points(rows[doubtful], np.float64), among[:, doubtful]
            verdict.scores[:, doubtful] = self._verdict_on(*again).scores
        return verdict.scores.T

    def _verdict_on(self, points: Points, among: np.ndarray) -> Verdict:
        sums = np.full((1, *among.shape), np.inf, points.values.dtype)
        self.add_among(points, among, sums)
        return self.rule.judge(sums, points)

    @cached_property
    def _routes(self) -> dict[int, _Route]:
        return {}

    @cached_property
    def _pieces_each(self) -> float:
        return sum(len(piece.classes) for piece in self.pieces) / self.count

    @cached_property
    def _whole_cost(self) -> float:
        return float(self.class_costs.sum() + PAIR * self.count)
