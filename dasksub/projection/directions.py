"""The generalised eigenproblem A a = λ B a, among the directions along which images differ."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg

from dasksub.base.transformer import Transformer
from dasksub.linalg.dense import tiles

# A direction with less than this share of the greatest variance is rounding error.
_BLANK = 1e-11
_TILE_VALUES = 1 << 16


class Scatter(NamedTuple):
    local: np.ndarray  # A = Σ Lᵢⱼ XᵢᵀXⱼ
    spread: np.ndarray  # B about the weighted mean image
    mean: np.ndarray  # that image, times the root of the graph's volume: B = spread + meanᵀmean

    @classmethod
    def of(
        cls,
        origin: np.ndarray,
        volume: float,
        first: np.ndarray,
        second: np.ndarray,
        cross: np.ndarray,
    ) -> Scatter:
        """From sums over images less `origin`; `cross` has each edge in one direction."""
        mean = np.sqrt(volume) * (origin + first / volume)
        return cls(second - cross - cross.T, second - first.T @ first / volume, mean)


def locality_directions(scatter: Scatter, scaling: str) -> tuple[np.ndarray, np.ndarray]:
    """All eigenvalues, smallest first, and their vectors as columns.

    A direction that gives every image the same features is left out. That is B's null space when
    the blank is zero, and also the false solution λ = 0 that a white border would give.
    """
    variances, axes = np.linalg.eigh(scatter.spread)
    varying = variances > max(0, _BLANK * variances[-1])
    if not varying.any():
        return np.empty(0), axes[:, :0]
    basis = axes[:, varying] / np.sqrt(variances[varying])
    # B is now I + MᵀM. The SVD of M whitens it however far the images lie from zero.
    mean = scatter.mean @ basis
    _, lengths, turn = scipy.linalg.svd(mean, full_matrices=len(mean) < mean.shape[1])
    basis = basis @ turn.T / np.hypot(1, np.pad(lengths, (0, len(turn) - len(lengths))))
    values, vectors = np.linalg.eigh(basis.T @ scatter.local @ basis)
    vectors = basis @ vectors
    # Where linked images agree along several directions, as duplicates do, rounding would choose
    # among them. The one with the most energy goes first instead.
    tied = values < _BLANK * (vectors * (scatter.spread @ vectors)).sum(axis=0)
    vectors[:, tied] = vectors[:, tied] @ np.linalg.eigh(vectors[:, tied].T @ vectors[:, tied])[1]
    values[tied] = 0
    if scaling == "unit":
        vectors /= np.linalg.norm(vectors, axis=0)
    # The first of the large entries is positive, so that mirror symmetry cannot flip a sign.
    large = np.abs(vectors) > 0.9 * np.abs(vectors).max(axis=0)
    signs = np.sign(vectors[large.argmax(axis=0), np.arange(len(values))])
    return np.maximum(values, 0), vectors * signs


@dataclass(frozen=True)
class Projector(Transformer):
    """leftᵀ X right, flattened. A side that is None is left as it is."""

    image_shape: tuple[int, int]
    left: np.ndarray | None
    right: np.ndarray | None

    @property
    def feature_shape(self) -> tuple[int, int]:
        height, width = self.image_shape
        return (
            height if self.left is None else self.left.shape[1],
            width if self.right is None else self.right.shape[1],
        )

    @property
    def n_outputs(self) -> int:
        return self.feature_shape[0] * self.feature_shape[1]

    def dtype_for(self, given: np.dtype) -> np.dtype:
        return np.result_type(given, np.float32)

    def features(self, rows: np.ndarray) -> np.ndarray:
        dtype, (height, width) = self.dtype_for(rows.dtype), self.image_shape
        left, right = (m if m is None else m.astype(dtype) for m in (self.left, self.right))
        features = np.empty((len(rows), *self.feature_shape), dtype)
        step = max(_TILE_VALUES // rows.shape[1], -(-256 // height))
        for span, tile in tiles(rows, dtype, step):
            lines = tile.reshape(-1, width)
            lines = lines if right is None else lines @ right
            images = lines.reshape(-1, height, lines.shape[1])
            features[span] = images if left is None else left.T @ images
        return features.reshape(len(rows), -1)
