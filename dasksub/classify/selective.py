"""Scorers that work out only some classes for each query, and the costs that they weigh.

Costs are in multiplications of a large float32 matrix product.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksub.classify.piecewise import PiecewiseScorer, Points
from dasksub.linalg.dense import even_step

# The cost of a call from Python, of a look at one class for one query, and of gathering a feature.
CALL, PAIR, GATHER = 1e6, 400, 20
# The costs are rough, so skipping must promise to take at most this share of the time.
MOST_SHARE = 0.8
# Each class is taken once for a run of queries, which has about this many values, or such pairs.
_RUN_VALUES, _RUN_PAIRS = 1 << 22, 1 << 21
RUN_BYTES = 8 * _RUN_VALUES + 16 * _RUN_PAIRS


@dataclass(frozen=True)
class SelectiveScorer(PiecewiseScorer):
    @property
    def run_rows(self) -> int:
        return max(48, min(_RUN_VALUES // self._width, _RUN_PAIRS // self.count))

    @cached_property
    def class_costs(self) -> np.ndarray:
        """Each class's number of weights."""
        costs = np.zeros(self.count)
        for piece in self.pieces:
            costs[piece.classes] += piece.weights[0].size
        return costs

    def add_among(self, points: Points, among: np.ndarray, sums: np.ndarray) -> None:
        """Set the sums where `among`, classes x queries, holds. Each point is contiguous."""
        slot = np.zeros(1, np.int32)
        for code in np.flatnonzero(among.any(axis=1)):
            queries = np.flatnonzero(among[code])
            own = [self.pieces[at].groups(slice(g, g + 1)) for at, g in self._groups[code]]
            step = even_step(len(queries), 2 * self._tile)
            for start in range(0, len(queries), step):
                some = queries[start : start + step]
                columns = self.rule.points(points.values.T[some].T, points.squares[some])
                found = np.zeros((len(sums), 1, len(some)), sums.dtype)
                for piece in own:
                    piece.add(columns, slot, found)
                sums[:, code, some] = found[:, 0]

    @cached_property
    def _groups(self) -> list[list[tuple[int, int]]]:
        """For each class, the pieces that hold a part of it, and its place in each."""
        found: list[list[tuple[int, int]]] = [[] for _ in range(self.count)]
        for at, piece in enumerate(self.pieces):
            for group, code in enumerate(piece.classes.tolist()):
                found[code].append((at, group))
        return found
