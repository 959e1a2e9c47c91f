"""What the classifiers keep of a gallery: the rows of small classes, and moments of large ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import TILE_ROWS, row_norms

# Turns some rows of a class into the float64 features whose moments are taken.
Features = Callable[[np.ndarray, int], np.ndarray]
# Classes of one size are worked on together, in batches of about this many values.
BATCH_VALUES = 1 << 20


def as_given(rows: np.ndarray, code: int = 0) -> np.ndarray:
    return rows.astype(np.float64)


def unit_length(rows: np.ndarray, code: int = 0) -> np.ndarray:
    """Float64 rows of length one, or zero."""
    return make_unit_length(rows.astype(np.float64))


def make_unit_length(rows: np.ndarray) -> np.ndarray:
    """The same, in place."""
    with np.errstate(over="ignore"):
        lengths = row_norms(rows)
    if (extreme := np.flatnonzero((lengths < 1e-140) | (lengths > 1e140))).size:
        # Their squares leave the range of float64.
        rows[extreme] /= np.maximum(np.abs(rows[extreme]).max(axis=1, keepdims=True), 1e-300)
        lengths[extreme] = np.maximum(row_norms(rows[extreme]), 1e-300)
    rows /= lengths[:, None]
    return rows


def worth_summing(counts: np.ndarray, n_features: int) -> np.ndarray:
    """The classes that cost less as one features x features matrix than as rows."""
    return 2 * counts > n_features


@dataclass(frozen=True)
class Rows:
    """Samples as they were given, and the class of each."""

    values: np.ndarray
    codes: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        values = np.concatenate([part.values for part in parts])
        return cls(values, np.concatenate([part.codes for part in parts]).astype(np.int32))

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, which: np.ndarray | slice) -> "Rows":
        return Rows(self.values[which], self.codes[which])

    def members(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """The classes that are present, and the row numbers of each, in order."""
        order = np.argsort(self.codes, kind="stable")
        classes, starts = np.unique(self.codes[order], return_index=True)
        return classes, np.split(order, starts[1:]) if len(order) else []

    def batches(self, square: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Classes of one size, and their row numbers as classes x size.

        `square` allows for a size x size matrix for each class.
        """
        classes, members = self.members()
        sizes = np.array([len(rows) for rows in members])
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            step = max(1, BATCH_VALUES // (size * max(self.values.shape[1], square * size)))
            for start in range(0, len(alike), step):
                batch = alike[start : start + step]
                yield classes[batch], np.stack([members[at] for at in batch])


@dataclass(frozen=True)
class Moments:
    """For some classes: the size, the first sample, the mean and the scatter about the mean."""

    classes: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def zeros(cls, classes: np.ndarray, width: int) -> "Moments":
        counts, vectors = np.zeros(len(classes), np.int64), np.zeros((len(classes), width))
        scatters = np.zeros((len(classes), width, width))
        return cls(classes.astype(np.int32), counts, vectors, vectors.copy(), scatters)

    @classmethod
    def of(cls, rows: Rows, wanted: np.ndarray, features: Features, width: int) -> "Moments":
        """The moments of those classes among the rows for which `wanted[code]` holds."""
        classes, members = rows.members()
        members = [numbers for code, numbers in zip(classes, members, strict=True) if wanted[code]]
        found = cls.zeros(classes[wanted[classes]], width)
        for at, (code, numbers) in enumerate(zip(found.classes, members, strict=True)):
            total = np.zeros(width)
            for start in range(0, len(numbers), 4 * TILE_ROWS):
                tile = features(rows.values[numbers[start : start + 4 * TILE_ROWS]], code)
                if not start:  # sums about a point near the mean do not cancel
                    found.firsts[at], found.means[at] = tile[0], tile.mean(axis=0)
                tile -= found.means[at]
                total += tile.sum(axis=0)
                found.scatters[at] += tile.T @ tile
            found.counts[at] = len(numbers)
            found.means[at] += total / len(numbers)
            found.scatters[at] -= np.outer(total, total / len(numbers))
        return found

    @classmethod
    def merge(cls, parts: Sequence["Moments"]) -> "Moments":
        """The moments of all the parts' rows together; earlier parts hold earlier rows."""
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        whole = cls.zeros(classes, parts[0].means.shape[1])
        for part in parts:
            for own, at in enumerate(np.searchsorted(classes, part.classes)):
                before, added = int(whole.counts[at]), int(part.counts[own])
                step, share = part.means[own] - whole.means[at], added / (before + added)
                whole.scatters[at] += part.scatters[own]
                if before:
                    whole.scatters[at] += np.outer(step, step * (before * share))
                else:
                    whole.firsts[at] = part.firsts[own]
                whole.means[at] += share * step
                whole.counts[at] += added
        return whole

    def about(self, at: int, origin: np.ndarray | float) -> np.ndarray:
        """One class's scatter about another point than its mean."""
        offset = self.means[at] - origin
        return self.scatters[at] + np.outer(offset, self.counts[at] * offset)


class Wanted(NamedTuple):
    """What to find in blocks that hold rows, their codes, and a mark on those that are kept."""

    classes: np.ndarray  # whether each one's moments are
    features: Features
    width: int  # of those features
    marked_rows: bool


def moments_block(block: Block, wanted: Wanted) -> tuple[Moments, np.ndarray]:
    rows, codes, marks = block.arrays
    with np.errstate(over="ignore", invalid="ignore"):  # the driver says so, once
        moments = Moments.of(Rows(rows, codes), wanted.classes, wanted.features, wanted.width)
    return moments, rows[marks & wanted.marked_rows]


def merge_moments(parts: Sequence[tuple[Moments, np.ndarray]]) -> tuple[Moments, np.ndarray]:
    moments, rows = zip(*parts, strict=True)
    return Moments.merge(moments), np.concatenate(rows)


MOMENTS = Reduction("moments", moments_block, merge_moments)


@dataclass(frozen=True)
class Gallery:
    """Each class is in `rows`, in `moments` or in both.

    `probes` are the samples of least `priorities`, in that order: a fair draw, on which settings
    are chosen by leaving one out.
    """

    counts: np.ndarray
    rows: Rows
    moments: Moments
    probes: Rows
    priorities: np.ndarray

    @property
    def summed(self) -> np.ndarray:
        """Whether each class has moments."""
        return np.isin(np.arange(len(self.counts)), self.moments.classes)

    def recoded(self, codes: np.ndarray, n_classes: int) -> "Gallery":
        """The same gallery among more classes, where class c has the code `codes[c]`."""
        counts = np.zeros(n_classes, np.int64)
        counts[codes] = self.counts
        rows, probes = (Rows(part.values, codes[part.codes]) for part in (self.rows, self.probes))
        moments = replace(self.moments, classes=codes[self.moments.classes])
        return Gallery(counts, rows, moments, probes, self.priorities)

    def enrol(self, new: "Gallery", features: Features, n_probes: int) -> "Gallery":
        """What one survey of both galleries' samples would have given."""
        counts, width = self.counts + new.counts, self.rows.values.shape[1]
        large = worth_summing(counts, width)
        parts = [
            moments
            for part in (self, new)
            for moments in (part.moments, Moments.of(part.rows, large, features, width))
        ]
        rows = Rows.join([part.rows[~large[part.rows.codes]] for part in (self, new)])
        priorities = np.concatenate([self.priorities, new.priorities])
        first = np.argsort(priorities, kind="stable")[:n_probes]
        probes = Rows.join([self.probes, new.probes])[first]
        return Gallery(counts, rows, Moments.merge(parts), probes, priorities[first])
