"""CRC that rebuilds a query only from the classes that may rebuild it best.

A small class takes two products with a query. The first gives the lengths of its code a and of what
that rebuilds, v. Since ‖y - v‖ ≥ 1 - ‖v‖, that bounds its cost from below, and the second is needed
only where the bound is no more than the costs of the leading classes.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dasksub.base.scorer import Ranked
from dasksub.classify.loops import ENERGY, OVERLAP
from dasksub.classify.piecewise import TOLERANCE, Points, Verdict
from dasksub.classify.selective import CALL, GATHER, MOST_SHARE, PAIR, RUN_BYTES, SelectiveScorer
from dasksub.linalg.dense import even_step, tiles
from dasksub.linalg.ranking import best_classes

# About this many classes more than are asked for survive the bounds.
_EXTRA_CLASSES = 3


@dataclass(frozen=True)
class ShortcutScorer(SelectiveScorer):
    """Its rule is a `LeastResidual`, and some of its pieces have a shortcut."""

    @property
    def task_bytes(self) -> int:
        return super().task_bytes + RUN_BYTES * self._pays(1, self.run_rows)

    def winners(self, *views: np.ndarray) -> np.ndarray:
        return self.rank(1, *views).codes[0]

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        (rows,) = views
        step = even_step(rows.shape[0], self.run_rows // self.rule.n_sums)
        if depth >= self.count or not self._pays(depth, step):
            return super().rank(depth, rows)
        found = []
        for _, run in tiles(rows, size=step):
            verdict = self.checked(run, lambda own, *data: own._leading(*data, depth))
            found.append(Ranked(*best_classes(verdict.scores.T, depth), {"fit": verdict.fits}))
        return Ranked.join(found)

    def _pays(self, depth: int, n_queries: int) -> bool:
        (n_bounded, saved, whole), n_scored = self._costs, depth + _EXTRA_CLASSES
        again = n_scored * (2 * saved / n_bounded + GATHER * self._width) + 3 * PAIR * self.count
        calls = 10 + 5 * min(2 * n_bounded, n_queries * n_scored)
        return saved - again - CALL * calls / n_queries > (1 - MOST_SHARE) * whole

    @cached_property
    def _costs(self) -> tuple[int, float, float]:
        """How many classes have a shortcut, what it saves in all, and the cost without it."""
        saved = float(self.class_costs[self._bounded].sum())
        whole = self.class_costs.sum() + saved + getattr(self.basis, "size", 0)
        return int(self._bounded.sum()), saved, float(whole)

    def _leading(self, rows: np.ndarray, dtype: Any, depth: int) -> Verdict:
        """Exact for the `depth` best classes. The others' scores may be too high, but are lower."""
        assert self.basis is not None
        sums = np.zeros((self.rule.n_sums, self.count, len(rows)), dtype)
        rotated = np.empty((len(rows), len(self.basis)), dtype)
        for span, points, part in self.sums(rows, dtype, lengths_only=True):
            sums[..., span], rotated[span] = part, points.values.T
        sums[OVERLAP, self._bounded] = np.minimum(np.sqrt(sums[ENERGY, self._bounded]), 1)
        queries = Points(rotated.T, np.ones(len(rows), dtype))

        places, wanted = np.arange(len(rows)), np.zeros(sums.shape[1:], bool)
        leaders = best_classes(self.rule.judge(sums, queries).scores.T, depth)[0]
        wanted[leaders, places] = True
        self.add_among(queries, wanted & self._bounded[:, None], sums)
        scores = self.rule.judge(sums, queries).scores
        close = scores >= scores[leaders, places].min(axis=0) * (1 + 2 * TOLERANCE)
        self.add_among(queries, close & ~wanted & self._bounded[:, None], sums)
        return self.rule.judge(sums, queries)

    @cached_property
    def _bounded(self) -> np.ndarray:
        found = np.zeros(self.count, bool)
        for piece in self.pieces:
            found[piece.classes] = piece.has_shortcut
        return found
