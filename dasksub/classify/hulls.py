"""Linear DSL: the regularised distance from a query to each class's affine hull.

With u the query less the class's anchor, and S the class's scatter about that anchor, the
distance is μ uᵀ(S + μI)⁻¹u. A large class gives it as a sum of squares, by a triangular factor.
A small one gives it as ‖u‖² less the squares along its few directions.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dasksub.classify import loops
from dasksub.classify.gallery import BATCH_VALUES, Gallery
from dasksub.classify.piecewise import Piece, PiecewiseScorer, Points, Rule, Verdict
from dasksub.errors import InputError
from dasksub.linalg.dense import tiles

# A triangle is multiplied as rectangles of at least this many rows, which skip its zeros.
_PANEL_ROWS, _MOST_PANELS = 16, 12


@dataclass(frozen=True)
class Squares(Piece):
    """Adds `sign` times ‖W y - offsets‖², where W reads only the last features of y."""

    offsets: np.ndarray
    sign: float

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        for run, out in self.products(points.values[-self.weights.shape[2] :]):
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

    centre: np.ndarray
    unit: float
    anchor_square: float  # the greatest squared length of an anchor
    subtracts: bool  # whether any distance is a difference of squares

    def normalise(self, rows: np.ndarray) -> np.ndarray:
        rows -= self.centre
        rows /= self.unit
        return rows

    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        distances = np.maximum(sums[0], 0, out=sums[0])
        least, terms = distances.min(axis=0).astype(float), points.squares + self.anchor_square
        error = 8 * np.finfo(sums.dtype).eps * (terms if self.subtracts else np.sqrt(terms * least))
        scale = np.float64(self.unit) ** 2
        return Verdict(distances * -scale, error * scale, least * scale)


class Spectra(NamedTuple):
    """Some classes' anchors, and their scatters as Σ sᵢ² vᵢ vᵢᵀ, in the hulls' units."""

    classes: np.ndarray
    anchors: np.ndarray  # classes x features
    energies: np.ndarray  # s², classes x directions
    directions: np.ndarray  # v, classes x directions x features; zero where s is

    @property
    def is_full(self) -> bool:
        return self.directions.shape[1] == self.directions.shape[2]


@dataclass(frozen=True)
class Hulls:
    count: int
    centre: np.ndarray
    unit: float  # the root of the gallery's total variance
    spectra: Sequence[Spectra]

    @classmethod
    def of(cls, gallery: Gallery, anchor: str) -> "Hulls":
        centre, unit = centre_and_unit(gallery)
        spectra = [*_large(gallery, anchor, centre, unit), *_small(gallery, anchor, centre, unit)]
        return cls(len(gallery.counts), centre, unit, spectra)

    def scorer(self, mu: float) -> PiecewiseScorer:
        mu = mu / self.unit**2
        pieces: list[Piece] = []
        for spectra in self.spectra:
            classes, anchors, energies, directions = spectra
            if spectra.is_full:
                root = directions * np.sqrt(mu / (energies + mu))[..., None]
                pieces += panels(classes, root, anchors, 1.0)
                continue
            pieces.append(Anchors(classes, -2 * anchors[:, None], np.vecdot(anchors, anchors)))
            if energies.shape[1]:
                weights = directions * np.sqrt(energies / (energies + mu))[..., None]
                pieces.append(Squares(classes, weights, np.vecdot(weights, anchors[:, None]), -1.0))
        anchor_square = max(np.vecdot(part.anchors, part.anchors).max() for part in self.spectra)
        subtracts = not all(part.is_full for part in self.spectra)
        rule = NearestHull(self.centre, self.unit, float(anchor_square), subtracts)
        return PiecewiseScorer(self.count, rule, tuple(pieces))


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


def centre_and_unit(gallery: Gallery) -> tuple[np.ndarray, float]:
    """The gallery's mean, and the root of its total variance (1 if all samples are the same)."""
    rows, moments, n_rows = gallery.rows.values, gallery.moments, gallery.counts.sum()
    with np.errstate(all="ignore"):
        centre = (rows.sum(axis=0, dtype=float) + moments.counts @ moments.means) / n_rows
        total = np.einsum("cii", moments.scatters).sum()
        total += moments.counts @ np.square(moments.means - centre).sum(axis=1)
        step = max(1, BATCH_VALUES // rows.shape[1])
        for _, tile in tiles(rows, size=step):
            total += np.square(tile - centre).sum()
    if not total < 1e280:
        raise InputError("the samples are too long to square: rescale them")
    return centre, float(np.sqrt(total / n_rows)) or 1.0


def _large(gallery: Gallery, anchor: str, centre: np.ndarray, unit: float) -> Iterator[Spectra]:
    moments, step = gallery.moments, max(1, BATCH_VALUES // len(centre) ** 2)
    anchors = moments.means if anchor == "mean" else moments.firsts
    for start in range(0, len(anchors), step):
        batch = range(start, min(start + step, len(anchors)))
        scatters = np.stack([moments.about(at, anchors[at]) for at in batch])
        energies, vectors = np.linalg.eigh(scatters / unit**2)
        origins = (anchors[batch] - centre) / unit
        yield Spectra(moments.classes[batch], origins, np.maximum(energies, 0), vectors.mT)


def _small(gallery: Gallery, anchor: str, centre: np.ndarray, unit: float) -> Iterator[Spectra]:
    for classes, numbers in gallery.rows.batches():
        samples = (gallery.rows.values[numbers] - centre) / unit
        anchors = samples.mean(axis=1) if anchor == "mean" else samples[:, 0].copy()
        samples -= anchors[:, None]
        # m samples about one of their own points span at most m - 1 directions.
        scaled = np.linalg.eigh(samples @ samples.mT)[1].mT[:, 1:] @ samples
        energies = np.vecdot(scaled, scaled)
        scaled /= np.sqrt(np.maximum(energies, 1e-300))[..., None]
        yield Spectra(classes, anchors, energies, scaled)
