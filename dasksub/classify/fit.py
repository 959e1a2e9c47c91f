"""A classifier's fit as passes over the gallery: usually one."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dasksub.base.probes import MOST_PROBES, draw_probes
from dasksub.classify.gallery import (
    MOMENTS,
    Features,
    Gallery,
    Moments,
    Rows,
    Wanted,
    worth_summing,
)
from dasksub.data.labels import Labels
from dasksub.data.matrices import Matrix
from dasksub.data.source import Source, spans
from dasksub.engine.core import Engine
from dasksub.engine.graphs import FAN_IN
from dasksub.engine.kernels import Needs
from dasksub.engine.mask import Mask
from dasksub.linalg.dense import TILE_ROWS
from dasksub.linalg.held import compact

# Up to this many bytes of rows travel with the moments. More get a pass of their own.
_RIDING_BYTES = 16 << 20
# One pass may fill this share of a thread's free memory with moments.
_MOMENT_SHARE = 0.4


class Retention(NamedTuple):
    """What a fit keeps of a gallery."""

    kept: np.ndarray  # whether each sample is
    summed: np.ndarray  # whether each class's moments are
    width: int  # of the moments
    model_values: int  # how many numbers the scorer will hold

    @classmethod
    def linear(cls, labels: Labels, source: Source, all_rows: bool, side: int) -> Retention:
        """`side` is that of the largest square matrix that the fit decomposes."""
        summed = worth_summing(labels.counts, width := source.n_features)
        kept = np.append(~summed | all_rows, False)[labels.codes]
        values = int(kept.sum()) * source.row_values + int(summed.sum()) * width**2
        if source.is_sparse:  # each small class has its Gram matrix, and blends of its samples
            values += int(np.square(labels.counts[~summed], dtype=float).sum() * 1.5) + 2 * side**2
        return cls(kept, summed, width, values)


def memory_needs(source: Source, retention: Retention) -> Needs:
    """The least: with more room, more classes are summed in each pass."""
    d, matrix = source.n_features, 8 * retention.width**2 * bool(retention.summed.any())
    tiles = 8 * min(source.n_rows, 4 * TILE_ROWS) * (2 * d + retention.width) * bool(matrix)
    rows = (int(retention.kept.sum()) + min(source.n_rows, MOST_PROBES)) * source.row_bytes
    return Needs(
        task=(FAN_IN + 2) * matrix + tiles + 2 * min(rows, _RIDING_BYTES),
        row=source.row_bytes * bool(rows > _RIDING_BYTES) + 16,
        driver=3 * rows + 2 * int(retention.summed.sum()) * matrix + 20 * retention.model_values,
        advice="The model keeps the rows of small classes, and a square matrix for each large one",
        sparse=True,
    )


class _AbsentRowsError(Exception):
    """Labelled rows were passed over. Its argument says whether each row is present."""


def among_present[T](labels: Labels, read: Callable[[Labels], T]) -> tuple[Labels, T]:
    """The labels of the samples that have data, and what a `GalleryReader` makes of those.

    Its passes are planned from the labels, so they start again if some of those have no sample.
    """
    try:
        return labels, read(labels)
    except _AbsentRowsError as absent:
        labels = labels.only(*absent.args)
    return labels, read(labels)


class GalleryReader:
    """The passes of one fit, whose rows follow `n_seen` that the model has been given."""

    def __init__(
        self,
        engine: Engine,
        labels: Labels,
        weights: np.ndarray | None,
        retention: Retention,
        mask: Mask,
        n_seen: int = 0,
    ) -> None:
        self.engine, self._codes, self._retention = engine, labels.codes, retention
        self._counts, self._weights, self._n_seen = labels.counts, weights, n_seen
        self._probes, self._priorities = draw_probes(labels.codes, self._counts, n_seen)
        self._marked = retention.kept.copy()
        self._marked[self._probes] = True

        needs = memory_needs(engine.sources[0], retention)
        each_class = (FAN_IN + 2) * 8 * retention.width**2
        wanted = each_class * int(retention.summed.sum())
        room = min((w.limit - w.used) // w.threads for w in engine.runner.workers(wanted))
        self._pass_classes = max(1, min(wanted, int(_MOMENT_SHARE * room)) // each_class)
        needs = replace(needs, task=needs.task + (self._pass_classes - 1) * each_class)
        beside = [labels.codes, self._marked, *([] if weights is None else [weights])]
        self._blocks = engine.blocks(needs, mask=mask, wanted=labels.known).beside(*beside)

    def gallery(self, features: Features | None) -> Gallery:
        """With no `features`, the moments are left for a later call of `moments`."""
        source, retention = self.engine.sources[0], self._retention
        self.engine.progress.step("reading the gallery")
        numbers = np.flatnonzero(self._marked)
        rides = len(numbers) * source.row_bytes <= _RIDING_BYTES
        moments, values = self._sum(features, rides) if features else (self._no_moments(), None)
        if values is None:
            values = self._blocks.take(numbers)
            if values.shape[0] < len(numbers):
                raise _AbsentRowsError(self._blocks.presence())
        weights = masses = None
        if self._weights is not None:
            weights, n_classes = self._weights[numbers], len(self._counts)
            masses = np.bincount(self._codes, self._weights, n_classes)[:n_classes]
        codes = self._codes[numbers].astype(np.int32)
        rows = Rows(compact(values), codes, weights, self._n_seen + numbers)
        probes = rows[np.searchsorted(numbers, self._probes)]
        kept = rows if retention.kept[numbers].all() else rows[retention.kept[numbers]]
        return Gallery(self._counts, kept, moments, probes, self._priorities, masses)

    def moments(self, features: Features) -> Moments:
        self.engine.progress.step("summing the large classes")
        return self._sum(features, with_rows=False)[0]

    def _no_moments(self) -> Moments:
        return Moments.zeros(np.empty(0), self._retention.width)

    def _sum(self, features: Features, with_rows: bool) -> tuple[Moments, Matrix | None]:
        classes, parts, rows = np.flatnonzero(self._retention.summed), [self._no_moments()], None
        for start, stop in spans(len(classes), self._pass_classes):
            wanted = np.isin(np.arange(len(self._counts) + 1), classes[start:stop])
            asked = Wanted(wanted, features, self._retention.width, with_rows and not start)
            (moments, marked), present = self._blocks.reduce_with_presence(MOMENTS, asked)
            if np.count_nonzero(present) < self._counts.sum():
                raise _AbsentRowsError(present)
            parts.append(moments)
            rows = marked if asked.marked_rows else rows
        return parts[1] if len(parts) == 2 else Moments.merge(parts), rows
