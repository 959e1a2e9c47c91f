"""The stored model that completes rows, and how it is learned from a draw of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dasksub.data.matrices import Matrix, as_dense, is_sparse, side_by_side, with_values
from dasksub.gaps.choosing import MOST_WORK, best_mixtures
from dasksub.gaps.mixture import Patchwork
from dasksub.gaps.refining import Seen
from dasksub.linalg.dense import tiles

_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES = 6000, 300, 1 << 21
# Rows are completed about this many values at a time, and at least so many rows.
_RUN_VALUES, _RUN_ROWS = 1 << 17, 64
# Values are cut off at this many scales, so that their squares leave digits for the rest.
_FARTHEST = 1e4
# A feature rests at its centre, as a count or a blank pixel does, if this share of its values do.
_RESTING = 0.25


@dataclass(frozen=True)
class Imputer:
    """Gives a missing value its mean, given the others in its row.

    That is averaged over the mixtures, which are of the features that have a `scale`. The others
    get their `centre`, which is zero for a feature that was never seen.
    """

    centre: np.ndarray
    scale: np.ndarray
    slack: np.ndarray  # 2 x features: an estimate between these is taken for the centre
    mixtures: tuple[Patchwork, ...]

    @classmethod
    def of(cls, rows: Matrix, seed: int) -> Imputer:
        """Learned from rows in random order, in which NaN is a missing value."""
        rows = as_dense(rows[: draw_size(rows.shape[1])]).astype(np.float64)
        plain = cls(*_footing(rows), ())
        found = plain._without_units(rows)
        found = found.only(found.seen.any(axis=1))
        if not len(found.seen):
            return plain
        return replace(plain, mixtures=best_mixtures(found, np.random.default_rng(seed)))

    @classmethod
    def of_any(cls, views: Sequence[Matrix]) -> Imputer:
        """Learned from a draw of rows that are in any order, with their views side by side."""
        order = np.random.default_rng(0).permutation(views[0].shape[0])
        order = order[: draw_size(sum(view.shape[1] for view in views))]
        return cls.of(side_by_side([view[order] for view in views]), 0)

    @property
    def task_bytes(self) -> int:
        """What `fill` takes beyond its rows, their gaps and their copy."""
        width = len(self.scale)
        tables = sum(
            m.n_products * (width + 3 * m.tile_rows) + 3 * m.vectors.size for m in self.mixtures
        )
        return 8 * (tables + 8 * max(_RUN_VALUES, _RUN_ROWS * width))

    def complete(self, views: Sequence[Matrix]) -> list[Matrix]:
        """`fill` for views that were side by side when it learned. Each keeps its form."""
        rows, ends = self.fill(side_by_side(views)), np.cumsum([v.shape[1] for v in views])
        if len(views) == 1:
            return [rows]
        parts = (
            (view, rows[:, end - view.shape[1] : end])
            for view, end in zip(views, ends, strict=True)
        )
        return [part if is_sparse(view) else as_dense(part) for view, part in parts]

    def fill(self, rows: Any) -> Matrix:
        """The rows in their own form and type, with every value that they have unchanged."""
        if is_sparse(rows):
            return self._fill_sparse(rows)
        gaps = np.isnan(rows)
        partial = np.flatnonzero(gaps.any(axis=1))
        if not len(partial):
            return rows
        out, step = np.array(rows), max(_RUN_ROWS, _RUN_VALUES // rows.shape[1])
        patterns = np.packbits(gaps, axis=1)[partial]
        partial = partial[np.argsort(patterns.view(f"S{patterns.shape[1]}")[:, 0], kind="stable")]
        for start in range(0, len(partial), step):
            some = partial[start : start + step]
            run = rows[some]
            out[some] = np.where(gaps[some], self._expected(run), run)
        return out

    def _fill_sparse(self, rows: Any) -> Matrix:
        places = np.flatnonzero(np.isnan(rows.data))
        if not len(places):
            return rows
        partial, owners = np.unique(
            rows.indptr.searchsorted(places, "right") - 1, return_inverse=True
        )
        out = rows.copy()
        for span, tile in tiles(rows[partial]):
            own = slice(*owners.searchsorted([span.start, span.stop]))
            where = owners[own] - span.start, rows.indices[places[own]]
            out.data[places[own]] = self.fill(tile)[where]
        out.eliminate_zeros()
        return out

    def _expected(self, rows: np.ndarray) -> np.ndarray:
        out = np.zeros(rows.shape)
        found = self._without_units(rows)
        for mixture in self.mixtures:
            out[:, self._varying] += mixture.expected(*found)
        out *= self.scale / max(len(self.mixtures), 1)
        if self.slack.any():
            out[(self.slack[0] < out) & (out < self.slack[1])] = 0
        out += self.centre
        return out

    @property
    def _varying(self) -> Any:
        return slice(None) if self.scale.all() else np.flatnonzero(self.scale)

    def _without_units(self, rows: np.ndarray) -> Seen:
        varying = self._varying
        values = np.subtract(rows[:, varying], self.centre[varying], order="C")
        values /= self.scale[varying]
        seen = ~np.isnan(values)
        return Seen(np.where(seen, np.clip(values, -_FARTHEST, _FARTHEST), 0), seen)


def where_missing(rows: Any) -> Any:
    """Where the rows hold NaN, in their own form."""
    if not is_sparse(rows):
        return np.isnan(rows)
    gaps = with_values(rows, np.isnan(rows.data)).copy()
    gaps.eliminate_zeros()
    return gaps


def draw_size(n_features: int) -> int:
    """How many rows an imputer learns from."""
    return int(np.clip(_MOST_VALUES // n_features, _LEAST_ROWS, _MOST_ROWS))


def learning_bytes(n_rows: int, n_features: int) -> int:
    """About the most that learning from so many rows takes."""
    return 8 * (8 * n_rows * n_features + 5 * min(MOST_WORK, n_rows * n_features**2))


def _footing(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each feature's median, a large one of its deviations that are not zero, and its slack.

    A standard deviation would make an outlier of every row with a rare word or pixel. So would
    estimates that put the other rows just beside the centre, at values that the feature never has.
    """
    features, counts = np.arange(rows.shape[1]), np.count_nonzero(~np.isnan(rows), axis=0)
    centre = np.nan_to_num(np.sort(rows, axis=0)[counts // 2, features])
    offsets = np.nan_to_num(rows - centre)
    sizes, moved = np.sort(np.abs(offsets), axis=0), np.count_nonzero(offsets, axis=0)
    below = offsets.max(axis=0, where=offsets < 0, initial=-np.inf)
    above = offsets.min(axis=0, where=offsets > 0, initial=np.inf)
    rests = counts - moved > 1 + _RESTING * counts
    return centre, sizes[-1 - moved // 10, features], np.where(rests, [below / 4, above / 4], 0)
