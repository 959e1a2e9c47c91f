"""What the classifiers keep of a gallery: the rows of small classes, and moments of large ones."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dasksub.base.probes import MOST_PROBES, draw_probes, in_turns
from dasksub.data.matrices import Matrix, as_dense, is_sparse, stacked
from dasksub.engine.kernels import Block, Reduction
from dasksub.linalg.dense import TILE_ROWS, row_norms
from dasksub.linalg.growth import appended
from dasksub.linalg.held import by_row, compact, dense_product, directions_and_lengths, extended

# Turns some rows of a class into the float64 features whose moments are taken.
Features = Callable[[Matrix, int], Matrix]
# Classes of one size are worked on together, in batches of about this many values.
BATCH_VALUES = 1 << 20
# This many probes speak for a class, as do a quarter of those that a fit would give it.
_ENOUGH_PROBES = 20
# No square matrix has a longer side, whether that is the features or some samples. It takes 2 GiB.
LONGEST_SIDE = 16_384


def as_given(rows: Matrix, code: int = 0) -> Any:
    return rows.astype(np.float64)


def unit_length(rows: Matrix, code: int = 0) -> Any:
    """Float64 rows of length one, or zero."""
    if is_sparse(rows):
        return directions_and_lengths(rows)[0]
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
    return (2 * counts > n_features) & (n_features <= LONGEST_SIDE)


@dataclass(frozen=True)
class Rows:
    """Samples as they were given, with the class, the weight and the row number of each."""

    values: Any  # dense or sparse
    codes: np.ndarray
    weights: np.ndarray | None = None  # None if all are 1
    numbers: np.ndarray | None = None  # None in format 1

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, which: np.ndarray | slice) -> Rows:
        return replace(self, **{k: v[which] for k, v in vars(self).items() if v is not None})

    def weights_of(self, which: np.ndarray) -> np.ndarray:
        return np.ones(which.shape) if self.weights is None else self.weights[which]

    def emphasised(self, class_weights: np.ndarray) -> Rows:
        return replace(self, weights=self.weights_of(self.places) * class_weights[self.codes])

    def extended(self, more: Rows) -> Rows:
        weights = numbers = None
        if self.weights is not None or more.weights is not None:
            weights = np.concatenate([rows.weights_of(rows.places) for rows in (self, more)])
        if self.numbers is not None and more.numbers is not None:
            numbers = appended(self.numbers, more.numbers)
        codes = np.concatenate([self.codes, more.codes])
        return Rows(extended(self.values, more.values), codes, weights, numbers)

    @property
    def places(self) -> np.ndarray:
        return np.arange(len(self))

    @property
    def are_sparse(self) -> bool:
        return is_sparse(self.values) and len(self) > 0

    @property
    def row_values(self) -> int:
        """About how many numbers each one holds."""
        return 1 + self.values.nnz // len(self) if self.are_sparse else self.values.shape[1]

    def of_classes(self, wanted: np.ndarray) -> Rows:
        """Those for which `wanted[code]` holds, with no copy if that is all."""
        return self if (kept := wanted[self.codes]).all() else self[kept]

    def recoded(self, codes: np.ndarray) -> Rows:
        rows = self.of_classes(codes >= 0)
        return replace(rows, codes=codes[rows.codes])

    def members(self, wanted: np.ndarray | None = None) -> tuple[np.ndarray, list[np.ndarray]]:
        """The classes that are present and wanted, and the places of each one's rows, in order."""
        order = self.places if wanted is None else np.flatnonzero(wanted[self.codes])
        order = order[np.argsort(self.codes[order], kind="stable")]
        classes, starts = np.unique(self.codes[order], return_index=True)
        return classes, np.split(order, starts[1:]) if len(order) else []

    def batches(self, square: bool = False) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Classes of one size, and their rows' places as classes x size.

        `square` allows for a size x size matrix for each class, as sparse rows always need.
        """
        square = square or self.are_sparse
        classes, members = self.members()
        sizes = np.array([len(rows) for rows in members])
        for size in np.unique(sizes):
            alike = np.flatnonzero(sizes == size)
            step = max(1, BATCH_VALUES // (size * max(self.row_values, square * size)))
            for start in range(0, len(alike), step):
                batch = alike[start : start + step]
                yield classes[batch], np.stack([members[at] for at in batch])


@dataclass(frozen=True)
class Moments:
    """For some classes: the total weight, the first sample, the mean and the scatter about it."""

    classes: np.ndarray
    counts: np.ndarray
    firsts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray

    @classmethod
    def zeros(cls, classes: np.ndarray, width: int) -> Moments:
        counts, vectors = np.zeros(len(classes)), np.zeros((len(classes), width))
        scatters = np.zeros((len(classes), width, width))
        return cls(classes.astype(np.int32), counts, vectors, vectors.copy(), scatters)

    @classmethod
    def of(cls, rows: Rows, wanted: np.ndarray, features: Features, width: int) -> Moments:
        """The moments of those classes among the rows for which `wanted[code]` holds."""
        classes, members = rows.members(wanted)
        found = cls.zeros(classes, width)
        for at, (code, numbers) in enumerate(zip(found.classes, members, strict=True)):
            total = np.zeros(width)
            for start in range(0, len(numbers), 4 * TILE_ROWS):
                run = numbers[start : start + 4 * TILE_ROWS]
                tile, weights = compact(features(rows.values[run], code)), rows.weights_of(run)
                if not start:
                    found.firsts[at] = as_dense(tile[:1])[0]
                    # Sums about a point near the mean do not cancel. For sparse rows, zero is one.
                    found.means[at] = 0 if is_sparse(tile) else weights @ tile / weights.sum()
                if found.means[at].any():
                    tile = as_dense(tile)
                    tile -= found.means[at]
                total += weights @ tile
                if rows.weights is not None:
                    by_row(np.multiply, tile, np.sqrt(weights))
                found.scatters[at] += dense_product(tile.T, tile)
            found.counts[at] = mass = rows.weights_of(numbers).sum()
            found.means[at] += total / mass
            found.scatters[at] -= np.outer(total, total / mass)
        return found

    @classmethod
    def merge(cls, parts: Sequence[Moments]) -> Moments:
        """The moments of all the parts' rows together; earlier parts hold earlier rows."""
        if len(filled := [part for part in parts if len(part.classes)]) == 1:
            return filled[0]
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        whole = cls.zeros(classes, parts[0].means.shape[1])
        for part in parts:
            for own, at in enumerate(np.searchsorted(classes, part.classes)):
                before, added = float(whole.counts[at]), float(part.counts[own])
                step, share = part.means[own] - whole.means[at], added / (before + added)
                whole.scatters[at] += part.scatters[own]
                if before:
                    whole.scatters[at] += np.outer(step, step * (before * share))
                else:
                    whole.firsts[at] = part.firsts[own]
                whole.means[at] += share * step
                whole.counts[at] += added
        return whole

    def recoded(self, codes: np.ndarray) -> Moments:
        moments = replace(self, classes=codes[self.classes])
        if (kept := moments.classes >= 0).all():
            return moments
        return Moments(*(array[kept] for array in vars(moments).values()))

    def about(self, at: int, origin: np.ndarray | float) -> np.ndarray:
        """One class's scatter about another point than its mean."""
        offset = self.means[at] - origin
        return self.scatters[at] + np.outer(offset, self.counts[at] * offset)


class Wanted(NamedTuple):
    """What to find in blocks that hold rows, codes, a mark on those to keep, and any weights."""

    classes: np.ndarray  # whether each one's moments are
    features: Features
    width: int  # of those features
    marked_rows: bool


def moments_block(block: Block, wanted: Wanted) -> tuple[Moments, Matrix]:
    arrays: tuple[Any, ...] = block.arrays
    rows, codes, marks, *weights = arrays
    labelled = Rows(rows, codes, *weights)
    with np.errstate(over="ignore", invalid="ignore"):  # the driver says so, once
        moments = Moments.of(labelled, wanted.classes, wanted.features, wanted.width)
    return moments, rows[marks & wanted.marked_rows]


def merge_moments(parts: Sequence[tuple[Moments, Matrix]]) -> tuple[Moments, Matrix]:
    moments, rows = zip(*parts, strict=True)
    return Moments.merge(moments), stacked(rows)


MOMENTS = Reduction("moments", moments_block, merge_moments)


@dataclass(frozen=True)
class Gallery:
    """Each class is in `rows`, in `moments` or in both.

    `probes` are the samples on which settings are chosen by leaving one out, drawn by their
    `priorities`. They are not stored, except in format 1.
    """

    counts: np.ndarray
    rows: Rows
    moments: Moments
    probes: Rows
    priorities: np.ndarray
    sample_weights: np.ndarray | None = None  # each class's total; None if all are 1
    class_weights: np.ndarray | None = None  # None in format 1

    @property
    def masses(self) -> np.ndarray:
        return self.counts.astype(float) if self.sample_weights is None else self.sample_weights

    @property
    def sizes(self) -> np.ndarray:
        """How many samples each class amounts to: a weight is so many copies, but at least one."""
        return np.maximum(self.masses, self.counts)

    @property
    def unit_weight(self) -> float:
        """The weight of one of those. It is under 1 if the weights are shares and not copies."""
        return float(self.masses.sum() / self.sizes.sum())

    @property
    def emphases(self) -> np.ndarray:
        """The class weights, in any format."""
        return np.ones(len(self.counts)) if self.class_weights is None else self.class_weights

    @property
    def summed(self) -> np.ndarray:
        """Whether each class has moments."""
        return np.bincount(self.moments.classes, minlength=len(self.counts)) > 0

    @property
    def has_every_row(self) -> bool:
        return len(self.rows) == self.counts.sum()

    @property
    def can_be_tuned(self) -> bool:
        """Not if a large class has too few probes, as it does once the model has been stored."""
        heard = np.bincount(self.probes.codes, minlength=len(self.counts))
        enough = np.minimum(np.minimum(self.counts, MOST_PROBES / len(heard)) / 4, _ENOUGH_PROBES)
        return bool((heard >= enough)[self.summed].all() or 2 * np.sum(heard > 0) > MOST_PROBES)

    def to_store(self, all_rows: bool, firsts: bool) -> Gallery:
        """Without the samples that predictions do not need."""
        rows = self.rows if all_rows else self.rows.of_classes(~self.summed)
        moments, none = self.moments, np.empty(0, int)  # an empty slice would hold the whole
        if not firsts:
            moments = replace(moments, firsts=np.zeros_like(moments.firsts))
        return replace(
            self, rows=rows, moments=moments, probes=self.probes[none], priorities=np.empty(0)
        )

    def with_probes(self) -> Gallery:
        """A gallery that was stored draws them from the rows that it has."""
        if len(self.probes):
            return self
        rows = self.rows
        counts = np.bincount(rows.codes, minlength=len(self.counts))
        places, priorities = draw_probes(rows.codes, counts, 0)
        return replace(self, probes=rows[places], priorities=priorities)

    def recoded(self, codes: np.ndarray, n_classes: int) -> Gallery:
        """The same gallery where class c has the code `codes[c]`, or is gone if that is -1."""

        def moved(values: np.ndarray) -> np.ndarray:
            found = np.zeros(n_classes, values.dtype)
            found[codes[codes >= 0]] = values[codes >= 0]
            return found

        return Gallery(
            moved(self.counts),
            self.rows.recoded(codes),
            self.moments.recoded(codes),
            self.probes.recoded(codes),
            self.priorities[codes[self.probes.codes] >= 0],
            None if self.sample_weights is None else moved(self.sample_weights),
        )

    def enrol(self, new: Gallery, features: Features, all_rows: bool) -> Gallery:
        """What one survey of both galleries' samples would have given."""
        counts, width = self.counts + new.counts, self.rows.values.shape[1]
        large = worth_summing(counts, width) | self.summed
        parts = [
            moments
            for part in (self, new)
            for moments in (
                part.moments,
                Moments.of(part.rows, large & ~part.summed, features, width),
            )
        ]
        kept = ~large | all_rows
        rows = self.rows.of_classes(kept).extended(new.rows.of_classes(kept))
        probes = self.probes.extended(new.probes)
        priorities = np.concatenate([self.priorities, new.priorities])
        first = in_turns(probes.codes, priorities)
        is_weighted = self.sample_weights is not None or new.sample_weights is not None
        masses = self.masses + new.masses if is_weighted else None
        return Gallery(counts, rows, Moments.merge(parts), probes[first], priorities[first], masses)
