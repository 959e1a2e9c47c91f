"""The ways of comparing rows. Each maps a row to a point, and says how points are compared."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg

from dasksub.data.matrices import Matrix, as_dense, is_sparse, with_values
from dasksub.graph.neighbors.nearest import Metric
from dasksub.linalg.dense import eigh_descending, row_norms, tiles, unit_rows, working_dtype
from dasksub.linalg.products import product, without_mean
from dasksub.linalg.rowspace import gram

AFFINITIES = ("lrr", "dense", "angle", "whitened", "distance", "standardized")
# The power that the LRR paper's authors use, and the most rows for which n² weights are cheap.
DENSE_POWER, MAX_DENSE_ROWS = 4.0, 2000
# Further principal axes add mostly noise: to any geometry, to plain ones, and to half-white ones.
MOST_AXES, _PLAIN_AXES, _HALF_WHITE_AXES = 256, 64, 96
# LRR's closed form is taken where Z has these traces for each cluster, but at most these in all.
_CLUSTER_TRACES, _MOST_TRACES = np.array([3, 8]), np.array([64, 128])
# Rows with this share of zeros are counts or the like, whose zeros carry the meaning.
SPARSE_SHARE = 0.5
# Squared scales under this share of the largest are float32's rounding.
_NEGLIGIBLE = 1e-10


@dataclass(frozen=True)
class Footing:
    """Takes square roots if asked, shifts and scales each feature, and gives rows length one."""

    root: bool
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def plain(cls, rows: Matrix) -> Footing:
        width = rows.shape[1]
        return cls(False, np.zeros(width), np.full(width, 1 / _typical_length(rows)))

    @classmethod
    def even(cls, rows: Any) -> Footing:
        """Standard scores or, for sparse rows, damped counts that weigh rare features more."""
        n, width = rows.shape
        used = (
            np.bincount(rows.indices, minlength=width)
            if is_sparse(rows)
            else np.count_nonzero(rows, axis=0)
        )
        if used.sum() <= (1 - SPARSE_SHARE) * n * width:
            rarity = np.log((1 + n) / (1 + used)) + 0.1
            return cls(True, np.zeros(len(used)), rarity / _typical_length(rows) ** 0.5)
        rows = as_dense(rows)  # which is no larger
        mean = rows.mean(axis=0, dtype=float)
        offsets = (tile - mean for _, tile in tiles(rows))
        spread = np.sqrt(sum(np.einsum("ij,ij->j", each, each) for each in offsets) / n)
        varies = spread > np.finfo(np.result_type(rows.dtype, np.float32)).eps * 100 * np.abs(mean)
        return cls(False, mean, varies / np.where(varies, spread, 1))

    def apply(self, rows: Any) -> Matrix:
        """Sparse rows stay sparse unless they are shifted."""
        dtype = working_dtype(rows.dtype, float(self.scale.max()))
        shift: np.ndarray = self.shift.astype(dtype)
        scale: np.ndarray = self.scale.astype(dtype)
        if is_sparse(rows) and not shift.any():
            values = rows.data.astype(dtype, copy=False)
            values = (_signed_roots(values) if self.root else values) * scale[rows.indices]
            return unit_rows(with_values(rows, values)).astype(np.float32, copy=False)
        out = np.empty(rows.shape, np.float32)
        for span, tile in tiles(rows, dtype, max(1, (1 << 16) // rows.shape[1])):
            tile = _signed_roots(tile) if self.root else tile - shift
            out[span] = unit_rows(tile * scale)
        return out


@dataclass(frozen=True)
class Geometry:
    name: str  # one of AFFINITIES
    description: str
    projection: np.ndarray  # d x q
    centre: np.ndarray  # q
    metric: Metric = "abs_cosine"
    footing: Footing | None = None

    @classmethod
    def of_embedding(cls, projection: np.ndarray) -> Geometry:
        return cls("lrr", "the LRR embedding", projection, np.zeros(projection.shape[1]))

    def points(self, rows: Matrix) -> np.ndarray:
        return embed(rows, self.footing, self.projection, self.centre)

    def cloud_like(self, points: np.ndarray, seed: int) -> np.ndarray:
        """As many points of one Gaussian with their moments."""
        mean = points.mean(axis=0)
        energies, axes = _principal(gram(points - mean))
        draws = np.random.default_rng(seed).standard_normal((len(points), len(energies)))
        cloud = (mean + draws * np.sqrt(energies / len(points)) @ axes.T).astype(np.float32)
        return unit_rows(cloud) if self.footing else cloud


# A geometry, and the landmarks' points in it.
Placed = tuple[Geometry, np.ndarray]


def embed(
    rows: Matrix, footing: Footing | None, projection: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """With a footing the points are directions, so the distance between two is their angle."""
    if footing is None:
        return (product(rows, projection) - centre).astype(np.float32)
    if is_sparse(rows) and footing.shift.any():
        return np.vstack([embed(tile, footing, projection, centre) for _, tile in tiles(rows)])
    points = product(footing.apply(rows), projection.astype(np.float32))
    return unit_rows(points - centre.astype(np.float32))


class Axes:
    """The principal axes of rows on one footing, from which several geometries follow cheaply."""

    def __init__(self, rows: Matrix, footing: Footing) -> None:
        # Without their mean, rows far from the origin keep their differences in float32.
        self.footing, (directions, mean) = footing, without_mean(footing.apply(rows), MOST_AXES)
        span = np.column_stack([mean.astype(np.float32), _leading_axes(directions)])
        self._basis = scipy.linalg.qr(span, mode="economic", check_finite=False)[0]
        self._offsets, self._mean = directions @ self._basis, mean @ self._basis
        self._scatter = gram(self._offsets)

    @cached_property
    def _about_origin(self) -> tuple[np.ndarray, np.ndarray]:
        return _principal(self._scatter + len(self._offsets) * np.outer(self._mean, self._mean))

    @cached_property
    def _about_mean(self) -> tuple[np.ndarray, np.ndarray]:
        return _principal(self._scatter)

    @property
    def is_resolved(self) -> bool:
        """Whether the rows' directions differ by more than rounding, which a vast offset hides."""
        return bool(self._scatter.trace() > _NEGLIGIBLE * len(self._offsets))

    @property
    def half_white(self) -> np.ndarray:
        """The rows' directions, half-way between the data and its whitening."""
        energies, turn = (part[..., :_HALF_WHITE_AXES] for part in self._about_origin)
        return self._directions(turn / energies**0.25, centred=False)

    def by_angle(self, name: str, description: str, white: bool) -> Placed:
        """Angles at the origin or, if `white`, half-whitened and at the mean."""
        width = _HALF_WHITE_AXES if white else _PLAIN_AXES
        energies, turn = self._about_mean if white else self._about_origin
        turn = turn[:, :width] / (energies[:width] ** 0.25 if white else 1)
        centre = white * self._mean @ turn
        geometry = Geometry(
            name, description, self._basis @ turn, centre, "euclidean", self.footing
        )
        return geometry, self._directions(turn, centred=white)

    def by_distance(self, rows: Matrix) -> Placed:
        """For a plain footing, as is `closed_forms`."""
        scale = float(self.footing.scale[0])
        points = (self._offsets + self._mean) * (scale * row_norms(rows))[:, None]
        mean = points.mean(axis=0)
        points -= mean
        turn = _principal(points.T @ points)[1][:, :_PLAIN_AXES]
        place = scale * (self._basis @ turn), mean @ turn
        return Geometry("distance", "distances", *place, "euclidean"), (points @ turn).astype(
            np.float32
        )

    def closed_forms(self, n_clusters: int | None) -> Iterator[Placed]:
        """LRR's solutions for dense noise, each of which shrinks the singular values."""
        energies, turn = self._about_origin
        # The trace of Z when each energy in turn is the last to be shrunk to nothing.
        traces = np.arange(1, len(energies) + 1) - energies * np.cumsum(1 / energies)
        wanted = [_CLUSTER_TRACES[-1], *_MOST_TRACES]
        if n_clusters:
            wanted = list(np.minimum(_CLUSTER_TRACES * n_clusters, _MOST_TRACES))
        for trace in np.minimum(wanted, len(self._offsets) / 3):
            rank = int(np.searchsorted(traces, trace))
            whole = trace > 0.75 * len(energies)
            shift = 0 if whole else (rank - trace) / np.sum(1 / energies[:rank])
            kept = energies[: None if whole else rank]
            gains = turn[:, : len(kept)] * np.sqrt((1 - shift / kept) / kept)
            projection = self.footing.scale[0] * (self._basis @ gains)
            description = f"LRR's closed form of rank {len(kept)}"
            geometry = Geometry("lrr", description, projection, np.zeros(len(kept)))
            yield geometry, self._directions(gains, centred=False)
            if whole or trace == len(self._offsets) / 3:
                return

    def _directions(self, turn: np.ndarray, centred: bool) -> np.ndarray:
        mean = (0 if centred else 1) * self._mean @ turn
        return unit_rows(self._offsets @ turn.astype(np.float32) + mean.astype(np.float32))


def geometries_of(rows: Matrix, plain: Axes, n_clusters: int | None) -> Iterator[Placed]:
    """Those that have room: lines need two dimensions, and angles say little in under three."""
    if plain.is_resolved:
        yield from (each for each in plain.closed_forms(n_clusters) if each[1].shape[1] > 1)
        yield from _angles(plain, ("angle", "angles"), ("whitened", "half-whitened angles"))
    yield plain.by_distance(rows)
    yield from _angles(
        Axes(rows, Footing.even(rows)),
        ("standardized", "angles of standardized features"),
        ("standardized", "half-whitened standardized features"),
    )


def _angles(axes: Axes, plain: tuple[str, str], white: tuple[str, str]) -> Iterator[Placed]:
    both = axes.by_angle(*plain, white=False), axes.by_angle(*white, white=True)
    return (each for each in both if each[1].shape[1] > 2)


def _signed_roots(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.sqrt(np.abs(values)), values)


def _typical_length(rows: Matrix) -> float:
    return float(row_norms(rows).mean()) or 1.0


def _principal(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The squared singular values that are not rounding, at least one, and their axes."""
    energies, turn = eigh_descending(scatter)
    count = max(1, np.count_nonzero(energies > _NEGLIGIBLE * energies[0]))
    return np.maximum(energies[:count], np.finfo(np.float32).tiny), turn[:, :count]


def _leading_axes(rows: Any) -> np.ndarray:
    """Columns that about span the leading principal axes, by subspace iteration."""
    n, d = rows.shape
    if min(n, d) <= MOST_AXES:
        return np.eye(d, dtype=np.float32) if d <= n else rows.T
    products = rows @ rows.T if n < d else rows.T @ rows
    axes = np.random.default_rng(0).standard_normal((min(n, d), MOST_AXES), np.float32)
    for _ in range(3):
        axes = scipy.linalg.lu(products @ axes, permute_l=True, check_finite=False)[0]
    return rows.T @ axes if n < d else axes
