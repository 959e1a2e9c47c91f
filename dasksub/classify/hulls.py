"""Linear DSL: the regularised distance from a query to each class's affine hull.

With u the query less the class's anchor, and S the class's scatter about that anchor, the
distance is μ uᵀ(S + μI)⁻¹u. A large class gives it as a sum of squares, by a triangular factor.
A small one gives it as ‖u‖² less the squares along its few directions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dasksub.classify import loops
from dasksub.classify.frame import Frame
from dasksub.classify.gallery import BATCH_VALUES, Gallery, Moments, Rows
from dasksub.classify.ladder import Ladder
from dasksub.classify.piecewise import Piece, PiecewiseScorer, Points, Rule, Verdict
from dasksub.classify.screening import LEAST_WEIGHTS, ScreenedScorer
from dasksub.classify.sizes import held_out_distances, largest_classes
from dasksub.classify.stacks import Stack, dots, finished, grams_of, stack_of

# A triangle is multiplied as rectangles of at least this many rows, which skip its zeros.
_PANEL_ROWS, _MOST_PANELS = 16, 12
# Made-up queries, on which the cost of skipping classes is weighed.
_STAND_INS = 48


@dataclass(frozen=True)
class Squares(Piece):
    """Adds `sign` times ‖W y - offsets‖², where W reads only the last features of y."""

    offsets: np.ndarray
    sign: float

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        unread = points.values.shape[0] - self.weights.shape[2]
        for run, out in self.products(points.values[unread:] if unread else points.values):
            loops.add_squares(out, self.offsets[run], self.sign, slots[run], sums[0])


@dataclass(frozen=True)
class Anchors(Piece):
    """Adds ‖y - z‖², where the weights are -2 z."""

    squares: np.ndarray

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        for run, out in self.products(points.values):
            out += self.squares[run, None, None]
            out += points.squares
            sums[0, slots[run]] += out[:, 0]


@dataclass(frozen=True)
class NearestHull(Rule):
    """The score is minus the distance. Points are centred and scaled, so float32 suits any data."""

    frame: Frame
    anchor_square: float  # the greatest squared length of an anchor
    subtracts: bool  # whether any distance is a difference of squares
    factors: np.ndarray  # of each class's distance

    @property
    def holds_sparse(self) -> bool:
        return self.frame.centre is None

    def normalise(self, rows: Any) -> Any:
        return self.frame.move(rows)

    def terms(self, squares: np.ndarray) -> np.ndarray:
        """How large the numbers are from which each query's distances come."""
        return (squares + self.anchor_square) * float(self.factors.max())

    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        distances = np.maximum(sums[0], 0, out=sums[0])
        distances *= self.factors.astype(sums.dtype)[:, None]
        least, terms = distances.min(axis=0).astype(float), self.terms(points.squares)
        error = 8 * np.finfo(sums.dtype).eps * (terms if self.subtracts else np.sqrt(terms * least))
        scale = np.float64(self.frame.unit) ** 2
        return Verdict(distances * -scale, error * scale, least * scale)


class Spectra(NamedTuple):
    """Some classes' anchors, and their scatters as Σ sᵢ² vᵢ vᵢᵀ, in the hulls' units."""

    classes: np.ndarray
    anchors: Stack  # classes x 1 x features
    energies: np.ndarray  # s², classes x directions, rising
    directions: Stack  # v, classes x directions x features; zero where s is

    @property
    def is_full(self) -> bool:
        return self.directions.shape[1] == self.directions.shape[2]


@dataclass(frozen=True)
class Hulls:
    sizes: np.ndarray
    frame: Frame
    spectra: Sequence[Spectra]

    @classmethod
    def of(cls, gallery: Gallery, anchor: str, scales: np.ndarray | None) -> Hulls:
        whole = np.ones(len(gallery.counts), bool)
        return cls._of_classes(gallery, whole, anchor, Frame.of(gallery, scales))

    @classmethod
    def _of_classes(cls, gallery: Gallery, wanted: np.ndarray, anchor: str, frame: Frame) -> Hulls:
        moments = gallery.moments.recoded(np.where(wanted, np.arange(len(wanted), dtype="i4"), -1))
        rows = gallery.rows.of_classes(wanted & ~gallery.summed)
        spectra = [*_large(moments, anchor, frame), *_small(rows, anchor, frame)]
        return cls(gallery.sizes, frame, spectra)

    @property
    def unit(self) -> float:
        return self.frame.unit

    def largest(self) -> list[tuple[float, np.ndarray]]:
        """The size, and the energies, of the classes that a `SizeCurve` learns from."""
        wanted = largest_classes(self.sizes)
        return [(self.sizes[code], part.energies[at]) for code, part, at in self._find(wanted)]

    def scorer(self, mu: float, factors: np.ndarray) -> PiecewiseScorer:
        mu = mu / self.unit**2
        rule, pieces = self._rule(factors), tuple(self._pieces(mu))
        scorer = PiecewiseScorer(len(self.sizes), rule, pieces)
        if rule.holds_sparse or sum(piece.weights.size for piece in pieces) < LEAST_WEIGHTS:
            return scorer
        ladder, stand_ins = Ladder.join(self._ladders(mu)), self._stand_ins(mu)
        screened = ScreenedScorer(scorer.count, rule, pieces, ladder=ladder, stand_ins=stand_ins)
        return screened if screened.ever_pays else scorer

    @classmethod
    def patched(
        cls,
        scorer: PiecewiseScorer,
        codes: np.ndarray,
        gallery: Gallery,
        anchor: str,
        mu: float,
        factors: np.ndarray,
    ) -> PiecewiseScorer:
        """The gallery's scorer, from one whose class c is now `codes[c]`, or -1 if it changed."""
        was = scorer.rule
        assert isinstance(was, NearestHull)
        changed, mu = ~np.isin(np.arange(len(factors)), codes), mu / was.frame.unit**2
        hulls = cls._of_classes(gallery, changed, anchor, was.frame)
        pieces = []
        for piece in scorer.pieces:
            kept = codes[piece.classes] >= 0
            if kept.any():
                piece = piece if kept.all() else piece.groups(kept)
                pieces.append(replace(piece, classes=codes[piece.classes]))
        pieces += hulls._pieces(mu)
        scorer = replace(
            scorer, count=len(factors), rule=hulls._rule(factors, was), pieces=tuple(pieces)
        )
        if not isinstance(scorer, ScreenedScorer):
            return scorer
        ladder = Ladder.join([scorer.ladder.recoded(codes), *hulls._ladders(mu)])
        return replace(scorer, ladder=ladder)

    def _rule(self, factors: np.ndarray, others: NearestHull | None = None) -> NearestHull:
        square = float(max(dots(part.anchors, part.anchors).max() for part in self.spectra))
        subtracts = not all(part.is_full for part in self.spectra)
        if others:
            square, subtracts = max(square, others.anchor_square), subtracts or others.subtracts
        return NearestHull(self.frame, square, subtracts, factors)

    def _pieces(self, mu: float) -> Iterator[Piece]:
        for spectra in self.spectra:
            classes, anchors, energies, directions = spectra
            if spectra.is_full:
                root = directions * np.sqrt(mu / (energies + mu))[..., None]
                yield from panels(classes, root, anchors[:, 0], 1.0)
                continue
            yield Anchors(classes, finished(anchors * -2), dots(anchors, anchors)[:, 0])
            if energies.shape[1]:
                weights = directions * np.sqrt(energies / (energies + mu))[..., None]
                yield Squares(classes, finished(weights), dots(weights, anchors), -1.0)

    def _ladders(self, mu: float) -> list[Ladder]:
        return [
            Ladder.of(
                classes, anchors[:, 0], (energies / (energies + mu))[:, ::-1], directions[:, ::-1]
            )
            for classes, anchors, energies, directions in self.spectra
        ]

    def _stand_ins(self, mu: float) -> np.ndarray:
        """Points that lie along a class as its samples do, and as far off it as a new one would."""
        rng, found = np.random.default_rng(0), []
        wanted = rng.choice(len(self.sizes), _STAND_INS, p=self.sizes / self.sizes.sum())
        for code, part, at in self._find(wanted):
            size, energies = self.sizes[code], part.energies[at]
            variances = energies / max(size - 1, 1)
            # A class of one sample says nothing, and is given half of the total variance.
            off = held_out_distances(size, energies, np.array([mu]))[1][0] if size > 1 else 0.5
            off = max(off - variances @ (mu / (energies + mu)), 0)
            point = rng.normal(0, np.sqrt(variances)) @ part.directions[at] + part.anchors[at, 0]
            found.append(rng.normal(point, np.sqrt(off / len(point))))
        return np.array(found, np.float32)

    def _find(self, codes: np.ndarray) -> Iterator[tuple[int, Spectra, int]]:
        places = np.empty((len(self.sizes), 2), int)
        for at, part in enumerate(self.spectra):
            places[part.classes, 0], places[part.classes, 1] = at, np.arange(len(part.classes))
        return ((code, self.spectra[places[code, 0]], places[code, 1]) for code in codes)


def anchor_weights(weights: np.ndarray, anchor: str) -> np.ndarray:
    """What makes a class's anchor of its samples, whose weights lie along the last axis."""
    if anchor == "first":
        weights = weights * np.eye(1, weights.shape[-1])[0]
    return weights / weights.sum(axis=-1, keepdims=True)


def panels(
    classes: np.ndarray, roots: np.ndarray, origins: np.ndarray, sign: float
) -> Iterator[Squares]:
    """Pieces that add `sign` times ‖R (y - origin)‖² for each class's R, made triangular."""
    triangles = np.asarray(np.linalg.qr(roots, mode="r"))
    size = triangles.shape[1]
    height = max(_PANEL_ROWS, -(-size // (8 * _MOST_PANELS)) * 8)
    offsets = np.vecdot(triangles, origins[:, None])
    for top in range(0, size, height):
        rows = slice(top, top + height)
        yield Squares(classes, triangles[:, rows, top:].copy(), offsets[:, rows].copy(), sign)


def _large(moments: Moments, anchor: str, frame: Frame) -> Iterator[Spectra]:
    step = max(1, BATCH_VALUES // moments.means.shape[1] ** 2)
    anchors = moments.means if anchor == "mean" else moments.firsts
    for start in range(0, len(anchors), step):
        batch = range(start, min(start + step, len(anchors)))
        scatters = np.stack([moments.about(at, anchors[at]) for at in batch])
        energies, vectors = np.linalg.eigh(scatters / frame.unit**2)
        origins = frame.moved(anchors[batch])[:, None]
        yield Spectra(moments.classes[batch], origins, np.maximum(energies, 0), vectors.mT)


def _small(rows: Rows, anchor: str, frame: Frame) -> Iterator[Spectra]:
    for classes, numbers in rows.batches():
        samples = stack_of(frame.moved(rows.values[numbers.ravel()]), numbers.shape[1])
        weights = rows.weights_of(numbers)
        anchors = anchor_weights(weights, anchor)[:, None] @ samples
        samples -= anchors
        if rows.weights is not None:
            samples *= np.sqrt(weights)[..., None]
        # m samples about one of their own points span at most m - 1 directions.
        scaled = np.linalg.eigh(grams_of(samples))[1].mT[:, 1:] @ samples
        energies = np.maximum(dots(scaled, scaled), 0)
        scaled /= np.sqrt(np.maximum(energies, 1e-300))[..., None]
        yield Spectra(classes, anchors, energies, scaled)
