"""CRC and AbsCRC.

With unit-length samples as the rows of X, a query's code is a = X q, where its dual is
q = (XᵀX + λI)⁻¹y. Everything is written in the eigenvectors of XᵀX, of which there are at most
as many as samples. There the dual is a division, so no weight depends on λ, and small
eigenvalues cost float32 no digits.

A sample of weight w stands for w copies of itself, so its row of X has length √w.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import scipy.linalg

from dasksub.classify import loops
from dasksub.classify.gallery import BATCH_VALUES, Gallery, Rows, make_unit_length, unit_length
from dasksub.classify.loops import ENERGY, MAGNITUDE, MAGNITUDE_ROWS, OVERLAP, WEIGHT
from dasksub.classify.piecewise import Piece, PiecewiseScorer, Points, Rule, Verdict
from dasksub.classify.scratch import scratch
from dasksub.classify.shortcut import ShortcutScorer
from dasksub.linalg.dense import TILE_ROWS, tiles

# Stands for a code or a spread of zero in a division.
_TINY = 1e-30


@dataclass(frozen=True)
class SmallClasses(Piece):
    """The weights are the samples: 4 m r operations for a class of m samples in r dimensions."""

    grams: np.ndarray
    lengths: np.ndarray  # √w, which turns a row's code into that of its copies together

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        runs = zip(
            self.products(points.duals), self.products(points.values, "second product"), strict=True
        )
        for (run, codes), (_, products) in runs:
            loops.add_coded(codes, products, self.grams[run], self.lengths[run], slots[run], sums)


@dataclass(frozen=True)
class TurnedClasses(Piece):
    """Small classes whose samples are mixed into orthogonal rows, which keeps all sums but Σ|a|."""

    energies: np.ndarray  # the rows' squared lengths

    has_shortcut: ClassVar[bool] = True

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        runs = zip(
            self.products(points.duals), self.products(points.values, "second product"), strict=True
        )
        for (run, codes), (_, products) in runs:
            loops.add_lengths(codes, self.energies[run], slots[run], sums)
            loops.add_overlaps(codes, products, slots[run], sums)

    def add_lengths(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        for run, codes in self.products(points.duals):
            loops.add_lengths(codes, self.energies[run], slots[run], sums)


@dataclass(frozen=True)
class LargeClasses(Piece):
    """The weights are each class's XᵀX: 2 r² operations, whatever its size."""

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        for run, rebuilt in self.products(points.duals):
            loops.add_rebuilt(rebuilt, points.values, points.duals, slots[run], sums)


@dataclass(frozen=True)
class Magnitudes(Piece):
    """The samples of large classes, in short groups, for the Σ|a| that XᵀX cannot give."""

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        for run, codes in self.products(points.duals):
            loops.add_magnitudes(codes, slots[run], sums)


@dataclass(frozen=True)
class Collaboration(Rule):
    spectrum: np.ndarray
    lam: float

    n_sums: ClassVar[int] = 3
    # A score only ranks a query's classes: a stranger's large code would make it look good.
    measures_fit: ClassVar[bool] = True

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        return make_unit_length(rows)

    def points(self, values: np.ndarray, squares: np.ndarray) -> Points:
        # An axis that the gallery does not reach adds nothing, however small λ is.
        gains = (self.spectrum > 0) / (self.spectrum + self.lam)
        duals = scratch("duals", values.shape, values.dtype)
        np.multiply(values, gains.astype(values.dtype)[:, None], duals)
        # A blank query counts as one of which nothing is rebuilt, and not as a perfect match.
        return Points(values, np.ones_like(squares), duals)

    @abstractmethod
    def costs(self, distances: np.ndarray, sums: np.ndarray) -> np.ndarray:
        """Minus the scores, from the residuals, which it may overwrite."""

    def rounding(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each query, the relative error of its sums, and the error of a squared residual."""
        code = np.sqrt(np.maximum(sums[WEIGHT].sum(axis=0), _TINY))
        gain = np.sqrt(np.mean(self.spectrum / (self.spectrum + self.lam) ** 2))
        eps = np.finfo(sums.dtype).eps
        # The last two terms come from the products, and from the change of axes.
        relative = eps * (8 + np.sqrt(self.spectrum.sum()) * code + gain / code)
        return relative, 2 * eps + 2 * relative * np.sqrt(np.abs(sums[ENERGY].max(axis=0)))


def residuals(sums: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """‖y - v‖ for each class and query."""
    found = sums[ENERGY] - sums[OVERLAP]
    found -= sums[OVERLAP]
    found += squares
    return np.sqrt(np.maximum(found, 0, out=found), out=found)


def spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's values scaled to [0, 1] across the classes, and the range that they had."""
    least = values.min(axis=0)
    extent = np.maximum(values.max(axis=0) - least, _TINY)
    scaled = values - least
    scaled /= extent
    return scaled, extent


@dataclass(frozen=True)
class LeastResidual(Collaboration):
    """The score is -‖y - v‖, divided by ‖a‖ if `regularized`."""

    regularized: bool

    def costs(self, distances: np.ndarray, sums: np.ndarray) -> np.ndarray:
        if self.regularized:
            distances /= np.sqrt(np.maximum(sums[WEIGHT], _TINY))
        return distances

    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        costs = residuals(sums, points.squares)
        relative, absolute = self.rounding(sums)
        error = relative + absolute / np.maximum(costs.min(axis=0) ** 2, _TINY)
        size = (costs := self.costs(costs, sums)).min(axis=0)
        scores, error = np.negative(costs, out=costs), np.where(size > 0, error * size, np.inf)
        return Verdict(scores, error, size, loops.winners_fits(scores, sums))


@dataclass(frozen=True)
class ResidualAndMagnitude(Collaboration):
    """The score is b Σ|a| - ‖y - v‖, each scaled to [0, 1]; with an infinite b, Σ|a| alone."""

    b: float

    n_sums: ClassVar[int] = 4

    def costs(self, distances: np.ndarray, sums: np.ndarray) -> np.ndarray:
        if self.b == np.inf:
            return -sums[MAGNITUDE]
        return spread(distances)[0] - self.b * spread(sums[MAGNITUDE])[0]

    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        (relative, absolute), largest = self.rounding(sums), sums[MAGNITUDE].max(axis=0)
        if self.b == np.inf:
            fits = loops.winners_fits(sums[MAGNITUDE], sums)
            return Verdict(sums[MAGNITUDE], relative * largest, largest, fits)
        distances = residuals(sums, points.squares)
        (costs, cost_range), (gains, gain_range) = spread(distances), spread(sums[MAGNITUDE])
        error = absolute / np.maximum(2 * distances.min(axis=0) * cost_range, _TINY)
        error += self.b * relative * largest / gain_range
        gains *= self.b
        gains -= costs
        return Verdict(gains, error, 1 + self.b, loops.winners_fits(gains, sums))


@dataclass(frozen=True)
class Dictionary:
    """A gallery in the cheapest exact form for its shape."""

    count: int
    spectrum: np.ndarray
    basis: np.ndarray
    pieces: tuple[Piece, ...]

    @classmethod
    def of(cls, gallery: Gallery, magnitudes: bool) -> Dictionary:
        rows = gallery.rows.emphasised(emphases := gallery.emphases)
        unsummed = rows.of_classes(~gallery.summed)
        spectrum, basis = _axes(gallery, unsummed)
        # A small class takes two products, and unless it is turned a third with its Gram matrix.
        large = gallery.summed | ((3 if magnitudes else 2) * gallery.counts > len(basis))
        pieces: list[Piece] = []
        for classes, numbers in unsummed.batches():
            lengths = np.sqrt(unsummed.weights_of(numbers))
            samples = _in_axes(unsummed.values[numbers], lengths, basis)
            if large[classes[0]]:
                pieces.append(LargeClasses(classes, samples.mT @ samples))
            elif magnitudes:
                pieces.append(SmallClasses(classes, samples, samples @ samples.mT, lengths))
            else:
                turned = np.linalg.eigh(samples @ samples.mT)[1].mT @ samples
                pieces.append(TurnedClasses(classes, turned, np.vecdot(turned, turned)))
        moments, step = gallery.moments, max(1, BATCH_VALUES // len(basis) ** 2)
        for start in range(0, len(moments.classes), step):
            batch = range(start, min(start + step, len(moments.classes)))
            grams = np.stack([basis @ moments.about(at, 0) @ basis.T for at in batch])
            grams *= emphases[moments.classes[batch], None, None]
            pieces.append(LargeClasses(moments.classes[batch], grams))
        if magnitudes:
            pieces += _magnitudes(rows, large, basis)
        return cls(len(gallery.counts), spectrum, basis, tuple(pieces))

    def scorer(self, rule: Collaboration) -> PiecewiseScorer:
        kind = ShortcutScorer if any(p.has_shortcut for p in self.pieces) else PiecewiseScorer
        return kind(self.count, rule, self.pieces, self.basis)


def _axes(gallery: Gallery, unsummed: Rows) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues of XᵀX and its eigenvectors as rows, without those that X does not reach."""
    (n_rows, width), moments = unsummed.values.shape, gallery.moments
    span, lengths = None, np.sqrt(unsummed.weights_of(unsummed.places))
    if not len(moments.classes) and n_rows < width:
        columns = unit_length(unsummed.values).T
        columns *= lengths
        span, factor = scipy.linalg.qr(
            columns, mode="economic", overwrite_a=True, check_finite=False
        )
        gram = factor @ factor.T
    else:
        gram = np.zeros((width, width))
        for at, emphasis in enumerate(gallery.emphases[moments.classes]):
            gram += emphasis * moments.about(at, 0)
        for run, rows in tiles(unsummed.values, size=4 * TILE_ROWS):
            tile = unit_length(rows)
            tile *= lengths[run, None]
            gram += tile.T @ tile
    spectrum, vectors = np.linalg.eigh(gram)
    reached = spectrum > 4 * np.finfo(float).eps * spectrum[-1]
    reached[-1] = True
    axes = vectors.T[reached]
    return spectrum[reached], axes if span is None else axes @ span.T


def _in_axes(samples: np.ndarray, lengths: np.ndarray, basis: np.ndarray) -> np.ndarray:
    flat = unit_length(samples.reshape(-1, samples.shape[-1]))
    flat *= lengths.reshape(-1, 1)
    return (flat @ basis.T).reshape(*samples.shape[:-1], len(basis))


def _magnitudes(rows: Rows, large: np.ndarray, basis: np.ndarray) -> Iterator[Magnitudes]:
    groups, owners = [], []
    for code, numbers in zip(*rows.members(), strict=True):
        if large[code]:
            padded = np.append(numbers, np.full(-len(numbers) % MAGNITUDE_ROWS, -1))
            groups.append(padded.reshape(-1, MAGNITUDE_ROWS))
            owners.append(np.full(len(groups[-1]), code, np.int32))
    if not groups:
        return
    numbers, classes = np.concatenate(groups), np.concatenate(owners)
    step = max(1, BATCH_VALUES // (MAGNITUDE_ROWS * basis.shape[1]))
    for start in range(0, len(numbers), step):
        run = numbers[start : start + step]
        samples = _in_axes(rows.values[run], rows.weights_of(run) * (run >= 0), basis)
        yield Magnitudes(classes[start : start + step], samples)
