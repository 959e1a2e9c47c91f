"""The shape that all the classifiers' scorers share.

A `Rule` turns queries into points, `Piece`s of the model each add to some classes' sums, and the
rule turns the sums into scores. Pieces are independent, so a model can be spread over workers.
Float32 queries are scored in float32, and again in float64 wherever rounding could matter.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from dasksub.base.scorer import Scorer, Scores
from dasksub.classify.gallery import BATCH_VALUES
from dasksub.classify.scratch import copied, scratch
from dasksub.classify.stacks import Blends, Stack, times
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.engine.kernels import Division, Stage
from dasksub.linalg.dense import TILE_VALUES, even_step, row_squares, tiles
from dasksub.linalg.ranking import best_classes

# Queries are scored in tiles, and a product with a tile is cut to stay in the L2 cache.
_TILE_QUERIES, _PRODUCT_VALUES, _SUM_VALUES = 528, 160 << 10, 1 << 21
# A product with fewer rows than this spends its time on packing the queries.
_LEAST_PRODUCT_ROWS = 256
# A float32 score that may be out by more than this share is computed again.
TOLERANCE = 1e-3


class Points(NamedTuple):
    """A tile of queries as columns."""

    values: Any  # sparse only for a rule that `keeps_sparse`
    squares: np.ndarray  # of their lengths
    duals: Any = None


class Verdict(NamedTuple):
    scores: np.ndarray  # classes x queries
    error: Any = 0.0  # how far rounding may have moved each query's leading scores
    size: Any = 1.0  # what that error is compared with
    fits: Any = 0.0  # for each query, from a rule that `measures_fit`

    def doubtful(self) -> np.ndarray:
        """The queries whose class or score rounding could have changed."""
        _, (best, second) = best_classes(self.scores.T, 2)
        sure = (best - second > 2 * self.error) & (self.error <= TOLERANCE * self.size)
        return np.flatnonzero(~sure)


@dataclass(frozen=True)
class Piece(ABC):
    """Groups of rows of weights, all of one height; group g belongs to class `classes[g]`."""

    classes: np.ndarray
    weights: Stack

    has_shortcut: ClassVar[bool] = False

    @abstractmethod
    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        """Add each group's share to `sums[:, slots[g]]`."""

    def add_lengths(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        """`add`, less the sums that a piece which `has_shortcut` can bound."""
        self.add(points, slots, sums)

    def __call__(self, work: tuple[Points, int]) -> tuple[np.ndarray, np.ndarray]:
        """On a worker that has only some pieces: this one's classes, and its sums for them."""
        points, n_sums = work
        classes, slots = np.unique(self.classes, return_inverse=True)
        sums = np.zeros((n_sums, len(classes), len(points.squares)))
        self.add(points, slots.astype(np.int32), sums)
        return classes, sums

    def __sizeof__(self) -> int:
        return self.nbytes

    @property
    def nbytes(self) -> int:
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())

    def groups(self, which: np.ndarray | slice) -> Self:
        arrays: dict[str, Any] = {
            k: v[which] for k, v in vars(self).items() if isinstance(v, np.ndarray | Blends)
        }
        return replace(self, **arrays)

    def in_float32(self) -> Self:
        wide = {k: v for k, v in vars(self).items() if getattr(v, "dtype", None) == np.float64}
        return replace(self, **{name: value.astype(np.float32) for name, value in wide.items()})

    def products(self, columns: Any, name: str = "product") -> Iterator[tuple[slice, np.ndarray]]:
        """Runs of groups, and their weights times the columns; each is valid until the next."""
        n_groups, height, _ = self.weights.shape
        rows = max(_LEAST_PRODUCT_ROWS, _PRODUCT_VALUES // columns.shape[1])
        step = min(n_groups, -(-rows // height))
        buffer = scratch(name, (step * height, columns.shape[1]), columns.dtype)
        for start in range(0, n_groups, step):
            weights = self.weights[start : start + step]
            out = times(weights, columns, buffer[: len(weights) * height])
            yield slice(start, start + step), out.reshape(-1, height, columns.shape[1])


@dataclass(frozen=True)
class Rule(ABC):
    n_sums: ClassVar[int] = 1
    measures_fit: ClassVar[bool] = False
    allows_float32: ClassVar[bool] = True

    @property
    def holds_sparse(self) -> bool:
        """Whether the model is written in sparse samples. Their products cancel too much for
        float32."""
        return False

    @property
    def keeps_sparse(self) -> bool:
        """Whether sparse queries stay so."""
        return self.holds_sparse

    @property
    def nbytes(self) -> int:
        return 0

    @abstractmethod
    def normalise(self, rows: Any) -> Any:
        """Put float64 rows in the model's units, in place, and return them."""

    def points(self, values: np.ndarray, squares: np.ndarray) -> Points:
        return Points(values, squares)

    @abstractmethod
    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        """`sums` is sums x classes x queries, and may be overwritten."""


@dataclass(frozen=True)
class PiecewiseScorer(Scorer):
    """`basis`, if there is one, has as rows the axes in which the pieces are written."""

    count: int
    rule: Rule
    pieces: tuple[Piece, ...] = field(repr=False)
    basis: np.ndarray | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __sizeof__(self) -> int:
        return self._weight_bytes

    @property
    def n_classes(self) -> int:
        return self.count

    @cached_property
    def _weight_bytes(self) -> int:
        return sum(getattr(part, "nbytes", 0) for part in (*self.pieces, self.basis, self.rule))

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def allows_float32(self) -> bool:
        return self.rule.allows_float32 and not self.rule.holds_sparse

    @property
    def nbytes(self) -> int:
        return self._weight_bytes * (3 if self.allows_float32 else 2) // 2

    @property
    def task_bytes(self) -> int:
        per_query = self.count * (self.rule.n_sums + 3)
        values = self._tile * (per_query + 4 * self._width)
        if self.rule.keeps_sparse:
            values = max(values, self._sparse_tile * (per_query + 4 * self._height))
        return 8 * (values + BATCH_VALUES)

    @property
    def operations(self) -> int:
        return self._weight_bytes // (4 if self.allows_float32 else 2)

    @property
    def dense_operations(self) -> int:
        """Those of the same model of dense samples."""
        saved = sum(8 * piece.weights.size - piece.weights.nbytes for piece in self.pieces)
        return (self._weight_bytes + saved) // (4 if self.rule.allows_float32 else 2)

    @cached_property
    def _width(self) -> int:
        if self.basis is not None:
            return self.basis.shape[1]
        return max(max(piece.weights.shape[1:]) for piece in self.pieces)

    @cached_property
    def _height(self) -> int:
        return max(piece.weights.shape[1] for piece in self.pieces)

    @property
    def _tile(self) -> int:
        return self._queries_of(self._width)

    @property
    def _sparse_tile(self) -> int:
        return self._queries_of(self._height)

    def _queries_of(self, width: int) -> int:
        least = min(48, 1 + 2 * TILE_VALUES // width)
        return int(np.clip(_SUM_VALUES // max(self.count, width), least, _TILE_QUERIES))

    @cached_property
    def in_float32(self) -> Self:
        basis = None if self.basis is None else self.basis.astype(np.float32)
        return replace(self, pieces=tuple(piece.in_float32() for piece in self.pieces), basis=basis)

    @property
    def measures_fit(self) -> bool:
        return self.rule.measures_fit

    def scores(self, *views: np.ndarray) -> np.ndarray:
        return self.scores_and_fits(*views).scores

    def scores_and_fits(self, *views: np.ndarray) -> Scores:
        verdict = self.checked(views[0], PiecewiseScorer._verdict)
        return Scores(verdict.scores.T, verdict.fits if self.measures_fit else None)

    def checked(
        self, rows: np.ndarray, verdict_on: Callable[[Self, np.ndarray, Any], Verdict]
    ) -> Verdict:
        """`verdict_on(scorer, rows, dtype)`, in float32 where that is enough."""
        if not self.suits_float32(rows):
            return verdict_on(self, rows, np.float64)
        with np.errstate(all="ignore"):  # what overflows is doubtful
            found = verdict_on(self.in_float32, rows, np.float32)
            doubtful = found.doubtful()
        if len(doubtful):
            again = self._verdict(rows[doubtful], np.float64)
            found = found._replace(scores=found.scores.astype(float, copy=False))
            found.scores[:, doubtful], found.fits[doubtful] = again.scores, again.fits
        return found

    def suits_float32(self, rows: np.ndarray) -> bool:
        return self.allows_float32 and np.can_cast(rows.dtype, np.float32)

    def sums(
        self, rows: np.ndarray, dtype: Any, lengths_only: bool = False
    ) -> Iterator[tuple[slice, Points, np.ndarray]]:
        """Runs of rows, with their points and their sums, each valid until the next."""
        stays = is_sparse(rows) and self.rule.keeps_sparse
        step = even_step(rows.shape[0], self._sparse_tile if stays else self._tile)
        for span, tile in tiles(rows, size=step, sparse=stays):
            values, squares = _columns(self.rule, tile, dtype)
            if self.basis is not None:
                rotated = scratch("rotated", (len(self.basis), len(squares)), dtype)
                values = np.matmul(self.basis, values, out=rotated)
            points = self.rule.points(values, squares)
            sums = scratch("sums", (self.rule.n_sums, self.count, len(squares)), dtype)
            sums.fill(0)
            for piece in self.pieces:
                (piece.add_lengths if lengths_only else piece.add)(points, piece.classes, sums)
            yield span, points, sums

    def _verdict(self, rows: np.ndarray, dtype: Any) -> Verdict:
        whole = Verdict(np.empty((self.count, rows.shape[0])), *np.empty((3, rows.shape[0])))
        for span, points, sums in self.sums(rows, dtype):
            for target, part in zip(whole, self.rule.judge(sums, points), strict=True):
                target[..., span] = part
        return whole

    def divide(self) -> Division:
        steps = _Steps(self.count, self.rule)
        stages = [Stage(steps.for_pieces, self.pieces)]
        if self.basis is not None:
            step = max(1, BATCH_VALUES // self._width)
            slabs = [_Slab(self.basis[at : at + step]) for at in range(0, len(self.basis), step)]
            stages.insert(0, Stage(steps.for_basis, slabs))
        touched = sum(len(np.unique(piece.classes)) for piece in self.pieces)
        row_values = (
            (2 * touched + self.count) * self.rule.n_sums + 3 * self.count + 5 * self._width
        )
        return Division(stages, steps.finish, 8 * row_values)


def _columns(rule: Rule, rows: Any, dtype: Any) -> tuple[Any, np.ndarray]:
    if is_sparse(rows) and rule.keeps_sparse:
        rows = rule.normalise(rows.astype(np.float64))
        return rows.T.tocsr(), row_squares(rows)
    rows = rule.normalise(copied("rows", as_dense(rows), np.float64))
    return copied("columns", rows.T, dtype), np.vecdot(rows, rows).astype(dtype, copy=False)


@dataclass(frozen=True)
class _Slab:
    axes: np.ndarray

    def __call__(self, columns: np.ndarray) -> np.ndarray:
        return self.axes @ columns

    def __sizeof__(self) -> int:
        return self.axes.nbytes


@dataclass(frozen=True)
class _Steps:
    """The ends of each stage of a divided model. It is short of memory, so keeps only float64."""

    count: int
    rule: Rule

    def for_basis(self, rows: np.ndarray, earlier: Sequence[Sequence[Any]]) -> np.ndarray:
        return _columns(self.rule, rows, np.float64)[0]

    def for_pieces(self, rows: np.ndarray, earlier: Sequence[Sequence[Any]]) -> tuple[Points, int]:
        columns, squares = _columns(self.rule, rows, np.float64)
        values = np.concatenate(earlier[0]) if earlier else columns
        return self.rule.points(values, squares), self.rule.n_sums

    def finish(self, rows: np.ndarray, earlier: Sequence[Sequence[Any]]) -> np.ndarray:
        sums = np.zeros((self.rule.n_sums, self.count, rows.shape[0]))
        for classes, part in earlier[-1]:
            sums[:, classes] += part
        verdict = self.rule.judge(sums, self.for_pieces(rows, earlier[:-1])[0])
        return np.vstack([verdict.scores, *[verdict.fits] * self.rule.measures_fit]).T
