"""Kernel DSL.

With k the kernel between a query q and a class's samples, the distance to its hull is

    κ(q, q) - 2 wᵀk + wᵀK w - ‖R (k - K w)‖²,

where the weights w give the anchor, and R is triangular. A class that is approximated has the
same form over some of its samples, the landmarks, on whose span all the others are projected.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy.linalg

from dasksub.classify import loops
from dasksub.classify.gallery import BATCH_VALUES, Gallery, Rows
from dasksub.classify.hulls import Squares, anchor_weights, panels
from dasksub.classify.kernels import Kernel
from dasksub.classify.piecewise import Piece, PiecewiseScorer, Points, Rule, Verdict
from dasksub.classify.sizes import largest_classes
from dasksub.classify.stacks import Stack, flat, stack_of
from dasksub.data.matrices import Matrix
from dasksub.errors import InputError

# Directions that hold less than this share of the landmarks' strongest are lost to rounding.
_WEAKEST_DIRECTION = 1e-8


@dataclass(frozen=True)
class KernelHulls(Piece):
    """The weights are the classes' samples."""

    kernel: Kernel
    anchors: np.ndarray  # w
    squares: np.ndarray  # wᵀK w
    triangle: tuple[Squares, ...]

    @property
    def nbytes(self) -> int:
        return super().nbytes + sum(panel.nbytes for panel in self.triangle)

    def add(self, points: Points, slots: np.ndarray, sums: np.ndarray) -> None:
        step = max(1, BATCH_VALUES // (4 * self.weights.shape[1] * len(points.squares)))
        for start in range(0, len(slots), step):
            run = slice(start, start + step)
            values = between(self.kernel, self.weights[run], points.values.T)
            along = (self.anchors[run, None] @ values)[:, 0]
            sums[0, slots[run]] += self.squares[run, None] - 2 * along
            for panel in self.triangle:
                out = panel.weights[run] @ values[:, -panel.weights.shape[2] :]
                loops.add_squares(out, panel.offsets[run], panel.sign, slots[run], sums[0])


@dataclass(frozen=True)
class NearestKernelHull(Rule):
    kernel: Kernel
    factors: np.ndarray  # of each class's distance
    is_sparse: bool

    # The distance is a small difference of terms that the inverse of K + μI has magnified.
    allows_float32: ClassVar[bool] = False

    @property
    def holds_sparse(self) -> bool:
        return self.is_sparse

    def normalise(self, rows: Any) -> Any:
        return rows

    def judge(self, sums: np.ndarray, points: Points) -> Verdict:
        distances = np.maximum(sums[0] + self.kernel.diagonal(points.values.T), 0)
        return Verdict(distances * -self.factors[:, None])


@dataclass(frozen=True)
class LandmarkFeatures:
    """A row's kernel with the landmarks of its class."""

    kernel: Kernel
    landmarks: dict[int, Matrix]

    @classmethod
    def of(cls, kernel: Kernel, rows: Rows) -> LandmarkFeatures:
        members = zip(*rows.members(), strict=True)
        return cls(kernel, {int(code): rows.values[numbers] for code, numbers in members})

    def __call__(self, rows: Matrix, code: int) -> np.ndarray:
        return self.kernel(self.landmarks[code].astype(float), rows.astype(float)).T


def between(kernel: Kernel, samples: Stack, rows: Matrix) -> np.ndarray:
    """The kernel of classes x size x features with some rows, as classes x size x rows."""
    return kernel(flat(samples), rows).reshape(*samples.shape[:2], -1)


def within(kernel: Kernel, samples: Stack) -> np.ndarray:
    """Each class's K."""
    return np.stack([gram_of(kernel, flat(samples[at : at + 1])) for at in range(len(samples))])


def gram_of(kernel: Kernel, rows: Matrix) -> np.ndarray:
    with np.errstate(over="ignore"):
        gram = kernel(rows, rows)
    if not np.isfinite(gram).all():
        raise InputError("the kernel overflows: lower gamma, or rescale the samples")
    return gram


def _samples(rows: Rows, numbers: np.ndarray) -> Stack:
    return stack_of(rows.values[numbers.ravel()].astype(float), numbers.shape[-1], with_grams=False)


def centred(grams: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The products of the samples less their anchor."""
    toward = np.vecdot(grams, weights[..., None, :])
    return grams - toward[:, :, None] - toward[:, None] + np.vecdot(toward, weights)[:, None, None]


def kernel_energies(rows: Rows, kernel: Kernel, anchor: str) -> list[tuple[float, np.ndarray]]:
    """The size, and the energies of the scatter, of the classes that a `SizeCurve` learns from."""
    found = []
    for code in largest_classes(np.bincount(rows.codes)):
        samples = _samples(rows, np.flatnonzero(rows.codes == code))
        anchors = anchor_weights(np.ones(samples.shape[1]), anchor)
        energies = np.linalg.eigvalsh(centred(within(kernel, samples), anchors))[0]
        found.append((float(len(energies)), np.maximum(energies[1:], 0)))
    return found


def kernel_scorer(
    gallery: Gallery, kernel: Kernel, mu: float, anchor: str, factors: np.ndarray
) -> PiecewiseScorer:
    summed = gallery.summed[gallery.rows.codes]
    pieces = [
        *_exact(gallery.rows[~summed], kernel, mu, anchor),
        *_approximate(gallery, gallery.rows[summed], kernel, mu, anchor),
    ]
    rule = NearestKernelHull(kernel, factors, gallery.rows.are_sparse)
    return PiecewiseScorer(len(gallery.counts), rule, tuple(pieces))


def _exact(rows: Rows, kernel: Kernel, mu: float, anchor: str) -> Iterator[KernelHulls]:
    for classes, numbers in rows.batches(square=True):
        samples, size = _samples(rows, numbers), numbers.shape[1]
        grams, copies = within(kernel, samples), rows.weights_of(numbers)
        anchors = anchor_weights(copies, anchor)
        ridged = centred(grams, anchors)
        ridged[:, np.arange(size), np.arange(size)] += mu / copies
        try:
            factors = np.linalg.cholesky(ridged)
        except np.linalg.LinAlgError:
            raise InputError(
                f"the kernel is not positive semi-definite to within mu={mu:g}: raise mu, or use "
                "another kernel"
            ) from None
        roots = np.stack([scipy.linalg.lapack.dtrtri(factor, lower=1)[0] for factor in factors])
        roots -= roots.sum(axis=2, keepdims=True) * anchors[:, None]
        yield _hulls(classes, samples, kernel, anchors, np.vecdot(grams, anchors[:, None]), roots)


def _approximate(
    gallery: Gallery, landmarks: Rows, kernel: Kernel, mu: float, anchor: str
) -> Iterator[KernelHulls]:
    moments = gallery.moments
    origins = moments.means if anchor == "mean" else moments.firsts
    for at, numbers in enumerate(landmarks.members()[1]):
        samples = _samples(landmarks, numbers)
        strengths, vectors = np.linalg.eigh(within(kernel, samples)[0])
        strong = strengths > max(_WEAKEST_DIRECTION * strengths[-1], 0)
        axes = vectors[:, strong] / np.sqrt(strengths[strong])  # orthonormal in the kernel's space
        energies, directions = np.linalg.eigh(axes.T @ moments.about(at, origins[at]) @ axes)
        energies = np.maximum(energies, 0)
        root = (axes @ directions * np.sqrt(energies / (energies + mu))).T
        weights = axes @ (axes.T @ origins[at])
        one = slice(at, at + 1)
        yield _hulls(moments.classes[one], samples, kernel, weights[None], origins[one], root[None])


def _hulls(
    classes: np.ndarray,
    samples: Stack,
    kernel: Kernel,
    anchors: np.ndarray,
    origins: np.ndarray,
    roots: np.ndarray,
) -> KernelHulls:
    triangle = tuple(panels(classes, roots, origins, -1.0))
    return KernelHulls(classes, samples, kernel, anchors, np.vecdot(anchors, origins), triangle)
