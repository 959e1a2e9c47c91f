"""A classifier's fit as passes over the gallery: usually one."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dasksub.classify.gallery import (
    MOMENTS,
    Features,
    Gallery,
    Moments,
    Rows,
    Wanted,
    worth_summing,
)
from dasksub.classify.tuning.margins import MOST_PROBES
from dasksub.data.labels import Labels
from dasksub.data.source import Source, spans
from dasksub.engine.core import Engine
from dasksub.engine.graphs import FAN_IN
from dasksub.engine.kernels import Needs
from dasksub.engine.sampling import Lottery
from dasksub.linalg.dense import TILE_ROWS

# Up to this many bytes of rows travel with the moments. More get a pass of their own.
_RIDING_BYTES = 16 << 20
# One pass may fill this share of a thread's free memory with moments.
_MOMENT_SHARE = 0.4
_RUN_ROWS = 1 << 20


class Retention(NamedTuple):
    """What a fit keeps of a gallery."""

    kept: np.ndarray  # whether each sample is
    summed: np.ndarray  # whether each class's moments are
    width: int  # of the moments
    model_values: int  # how many numbers the scorer will hold

    @classmethod
    def linear(cls, labels: Labels, width: int, all_rows: bool) -> "Retention":
        summed = worth_summing(labels.counts, width)
        kept = np.append(~summed | all_rows, False)[labels.codes]
        return cls(kept, summed, width, (int(kept.sum()) + int(summed.sum()) * width) * width)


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
    )


def _draw_probes(labels: Labels, n_seen: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of least priority, in that order, and their priorities."""
    numbers, priorities = np.empty(0, np.int64), np.empty(0)
    lottery = Lottery.among(labels.counts.sum(), MOST_PROBES, 0)
    for start, stop in spans(len(labels.codes), _RUN_ROWS):
        near, found = lottery.entrants(
            n_seen + start, labels.codes[start:stop] < len(labels.classes)
        )
        numbers, priorities = np.append(numbers, start + near), np.append(priorities, found)
    first = np.argsort(priorities)[:MOST_PROBES]
    return numbers[first], priorities[first]


class GalleryReader:
    """The passes of one fit, whose samples follow `n_seen` that the model already has."""

    def __init__(
        self, engine: Engine, labels: Labels, retention: Retention, n_seen: int = 0
    ) -> None:
        self.engine, self._codes, self._retention = engine, labels.codes, retention
        self._counts = labels.counts
        self._probes, self._priorities = _draw_probes(labels, n_seen)
        self._marked = retention.kept.copy()
        self._marked[self._probes] = True

        needs = memory_needs(engine.sources[0], retention)
        each_class = (FAN_IN + 2) * 8 * retention.width**2
        wanted = each_class * int(retention.summed.sum())
        room = min((w.limit - w.used) // w.threads for w in engine.runner.workers(wanted))
        self._pass_classes = max(1, min(wanted, int(_MOMENT_SHARE * room)) // each_class)
        needs = replace(needs, task=needs.task + (self._pass_classes - 1) * each_class)
        self._blocks = engine.blocks(needs).beside(labels.codes, self._marked)

    def gallery(self, features: Features | None) -> Gallery:
        """With no `features`, the moments are left for a later call of `moments`."""
        source, retention = self.engine.sources[0], self._retention
        self.engine.progress.step("reading the gallery")
        numbers = np.flatnonzero(self._marked)
        rides = len(numbers) * source.row_bytes <= _RIDING_BYTES
        moments, values = self._sum(features, rides) if features else (self._no_moments(), None)
        if values is None:
            values = self._blocks.take(numbers)
        rows = Rows(values, self._codes[numbers].astype(np.int32))
        probes = rows[np.searchsorted(numbers, self._probes)]
        kept = rows if retention.kept[numbers].all() else rows[retention.kept[numbers]]
        return Gallery(self._counts, kept, moments, probes, self._priorities)

    def moments(self, features: Features) -> Moments:
        self.engine.progress.step("summing the large classes")
        return self._sum(features, with_rows=False)[0]

    def _no_moments(self) -> Moments:
        return Moments.zeros(np.empty(0), self._retention.width)

    def _sum(self, features: Features, with_rows: bool) -> tuple[Moments, np.ndarray | None]:
        classes, parts, rows = np.flatnonzero(self._retention.summed), [self._no_moments()], None
        for start, stop in spans(len(classes), self._pass_classes):
            wanted = np.isin(np.arange(len(self._counts) + 1), classes[start:stop])
            asked = Wanted(wanted, features, self._retention.width, with_rows and not start)
            moments, marked = self._blocks.reduce(MOMENTS, asked)
            parts.append(moments)
            rows = marked if asked.marked_rows else rows
        return parts[1] if len(parts) == 2 else Moments.merge(parts), rows
