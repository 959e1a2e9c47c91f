"""CRC and AbsCRC.

With unit-length samples as the rows of X, a query's code is a = X q, where its dual is
q = (XᵀX + λI)⁻¹y. Everything is written in the eigenvectors of XᵀX, of which there are at most
as many as samples. There the dual is a division, so no weight depends on λ, and small
eigenvalues cost float32 no digits. Sparse samples would be dense there, so they stay in the given
features, and the dual is turned back to meet them.

A sample of weight w stands for w copies of itself, so its row of X has length √w.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import scipy.linalg

from dasksub.classify import loops
from dasksub.classify.gallery import BATCH_VALUES, Gallery, Rows, make_unit_length, unit_length
from dasksub.classify.loops import ENERGY, MAGNITUDE, MAGNITUDE_ROWS, OVERLAP, WEIGHT
from dasksub.classify.piecewise import Piece, PiecewiseScorer, Points, Rule, Verdict
from dasksub.classify.scratch import scratch
from dasksub.classify.shortcut import ShortcutScorer
from dasksub.classify.stacks import Stack, combinations, dots, finished, grams_of, stack_of, times
from dasksub.data.matrices import Matrix
from dasksub.linalg.dense import TILE_ROWS, tiles
from dasksub.linalg.held import by_row, dense_product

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
    # The eigenvectors, if the pieces are not written in them.
    axes: Stack = field(default=None, kw_only=True, repr=False)

    n_sums: ClassVar[int] = 3
    # A score only ranks a query's classes: a stranger's large code would make it look good.
    measures_fit: ClassVar[bool] = True

    @property
    def holds_sparse(self) -> bool:
        return self.axes is not None

    @property
    def keeps_sparse(self) -> bool:
        return False  # a dual is dense

    @property
    def nbytes(self) -> int:
        return getattr(self.axes, "nbytes", 0)

    @property
    def gains(self) -> np.ndarray:
        # An axis that the gallery does not reach adds nothing, however small λ is.
        return ((self.spectrum > 0) / (self.spectrum + self.lam))[:, None]

    def duals_by(self, axes: Stack, columns: np.ndarray) -> np.ndarray:
        """Of unit-length queries, with both in the given features."""
        return combinations(axes, self.gains * times(axes, columns))

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        return make_unit_length(rows)

    def points(self, values: np.ndarray, squares: np.ndarray) -> Points:
        if self.holds_sparse:
            duals = self.duals_by(self.axes, values)
        else:
            duals = scratch("duals", values.shape, values.dtype)
            np.multiply(values, self.gains.astype(values.dtype), duals)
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
    basis: Stack
    pieces: tuple[Piece, ...]
    is_sparse: bool
    dense_weights: int  # how many it has, or would have if its samples were dense

    @classmethod
    def of(cls, gallery: Gallery, magnitudes: bool) -> Dictionary:
        rows = gallery.rows.emphasised(emphases := gallery.emphases)
        unsummed, counts = rows.of_classes(~gallery.summed), gallery.counts
        spectrum, basis = _axes(gallery, unsummed)
        # A small class takes two products, and unless it is turned a third with its Gram matrix.
        large = gallery.summed | ((3 if magnitudes else 2) * counts > len(spectrum))
        heights = np.where(large, len(spectrum) + magnitudes * _padded(counts), counts)
        n_weights = len(spectrum) * (int(heights.sum()) + rows.values.shape[1])
        is_sparse = (rows if magnitudes else unsummed).are_sparse
        axes, large = (None, gallery.summed) if is_sparse else (basis, large)
        pieces: list[Piece] = []
        for classes, numbers in unsummed.batches():
            lengths = np.sqrt(unsummed.weights_of(numbers))
            samples = stack_of(_in_axes(unsummed, numbers, lengths, axes), numbers.shape[1])
            if large[classes[0]]:
                pieces.append(LargeClasses(classes, samples.mT @ samples))
            elif magnitudes:
                pieces.append(SmallClasses(classes, finished(samples), grams_of(samples), lengths))
            else:
                turned = np.linalg.eigh(grams_of(samples))[1].mT @ samples
                pieces.append(TurnedClasses(classes, finished(turned), dots(turned, turned)))
        moments, step = gallery.moments, max(1, BATCH_VALUES // len(spectrum) ** 2)
        for start in range(0, len(moments.classes), step):
            batch = range(start, min(start + step, len(moments.classes)))
            given = (moments.about(at, 0) for at in batch)
            grams = np.stack([gram if axes is None else axes @ gram @ axes.T for gram in given])
            grams *= emphases[moments.classes[batch], None, None]
            pieces.append(LargeClasses(moments.classes[batch], grams))
        if magnitudes:
            pieces += _magnitudes(rows, large, axes)
        return cls(len(counts), spectrum, basis, tuple(pieces), is_sparse, n_weights)

    def scorer(self, rule: Collaboration) -> PiecewiseScorer:
        if self.is_sparse:
            return PiecewiseScorer(self.count, replace(rule, axes=self.basis), self.pieces)
        kind = ShortcutScorer if any(p.has_shortcut for p in self.pieces) else PiecewiseScorer
        return kind(self.count, rule, self.pieces, self.basis)


def _axes(gallery: Gallery, unsummed: Rows) -> tuple[np.ndarray, Stack]:
    """The eigenvalues of XᵀX and its eigenvectors as rows, without those that X does not reach."""
    (n_rows, width), moments = unsummed.values.shape, gallery.moments
    lengths = np.sqrt(unsummed.weights_of(unsummed.places))
    if not len(moments.classes) and n_rows < width:
        samples = by_row(np.multiply, unit_length(unsummed.values), lengths)
        if unsummed.are_sparse:
            spectrum, mixes = _reached(dense_product(samples, samples.T))
            mixes /= np.sqrt(np.where(spectrum > 0, spectrum, 1))[:, None]
            return spectrum, mixes[None] @ stack_of(samples, n_rows, with_grams=False)
        span, factor = scipy.linalg.qr(
            samples.T, mode="economic", overwrite_a=True, check_finite=False
        )
        spectrum, axes = _reached(factor @ factor.T)
        return spectrum, axes @ span.T
    gram = np.zeros((width, width))
    for at, emphasis in enumerate(gallery.emphases[moments.classes]):
        gram += emphasis * moments.about(at, 0)
    for run, rows in tiles(unsummed.values, size=4 * TILE_ROWS, sparse=True):
        tile = by_row(np.multiply, unit_length(rows), lengths[run])
        gram += dense_product(tile.T, tile)
    return _reached(gram)


def _reached(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    spectrum, vectors = np.linalg.eigh(gram)
    reached = spectrum > 4 * np.finfo(float).eps * spectrum[-1]
    reached[-1] = True
    return spectrum[reached], vectors.T[reached]


def _in_axes(rows: Rows, numbers: np.ndarray, lengths: np.ndarray, axes: Any) -> Matrix:
    """Those rows at those lengths. Without axes they stay in the given features."""
    samples = by_row(np.multiply, unit_length(rows.values[numbers.ravel()]), lengths.ravel())
    return samples if axes is None else samples @ axes.T


def _padded(count: Any) -> Any:
    return count + -count % MAGNITUDE_ROWS


def _magnitudes(rows: Rows, large: np.ndarray, axes: Any) -> Iterator[Magnitudes]:
    groups, owners = [], []
    for code, numbers in zip(*rows.members(), strict=True):
        if large[code]:
            padded = np.append(numbers, np.full(_padded(len(numbers)) - len(numbers), -1))
            groups.append(padded.reshape(-1, MAGNITUDE_ROWS))
            owners.append(np.full(len(groups[-1]), code, np.int32))
    if not groups:
        return
    numbers, classes = np.concatenate(groups), np.concatenate(owners)
    step = max(1, BATCH_VALUES // (MAGNITUDE_ROWS * rows.row_values))
    for start in range(0, len(numbers), step):
        run = numbers[start : start + step]
        samples = _in_axes(rows, run, rows.weights_of(run) * (run >= 0), axes)
        yield Magnitudes(classes[start : start + step], stack_of(samples, MAGNITUDE_ROWS, False))
