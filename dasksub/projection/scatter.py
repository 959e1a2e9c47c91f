"""The sums over images from which 2DLPP's scatter matrices follow.

An image is used as it is to project its rows, and transposed to project its columns. Images are
taken relative to one of them, which leaves A as it is and keeps a common background out of it.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from dasksub.engine.compiler import compiled
from dasksub.engine.kernels import Block, Reduction, Stream
from dasksub.graph.neighbors.links import measurable
from dasksub.graph.neighbors.meetings import require_squarable
from dasksub.linalg.dense import tiles

# Two tiles of this many float64 values stay in a core's cache.
_TILE_VALUES = 1 << 15


class Viewpoint(NamedTuple):
    origin: np.ndarray  # height x width, float64
    transposed: tuple[bool, ...]  # one for each scatter matrix wanted


class ImageSums(NamedTuple):
    """Σ Dᵢᵢ Xᵢ, and Σ Dᵢᵢ XᵢᵀXᵢ for each side, one after another in a flat array."""

    first: np.ndarray
    second: np.ndarray


def split_sides(flat: np.ndarray, viewpoint: Viewpoint) -> list[np.ndarray]:
    """Views of the square matrices that lie one after another in `flat`."""
    sizes = _sizes(viewpoint)
    parts = np.split(flat, np.cumsum(np.square(sizes))[:-1])
    return [part.reshape(size, size) for part, size in zip(parts, sizes, strict=True)]


def image_sums_block(block: Block, state: tuple[Viewpoint, np.ndarray]) -> ImageSums:
    require_squarable(block.rows, numbers := block.numbers)
    viewpoint, degrees = state
    origin, step = viewpoint.origin.ravel(), _tile_rows(viewpoint)
    roots = np.sqrt(degrees[numbers])
    first, second = np.zeros(len(origin)), _zeros(viewpoint)
    totals = split_sides(second, viewpoint)
    for span, rows in tiles(block.rows, size=step):
        tile = np.subtract(rows, origin, dtype=np.float64)
        tile *= roots[span, None]
        first += roots[span] @ tile
        _add_products(totals, tile, tile, viewpoint)
    return ImageSums(first.reshape(viewpoint.origin.shape), second)


IMAGE_SUMS = Reduction("moments", image_sums_block)


def hold_images(stream: Stream, n_rows: int, viewpoint: Viewpoint) -> np.ndarray:
    images, filled = None, 0
    for block, _ in stream:
        if images is None:
            images = np.empty((n_rows, viewpoint.origin.size), measurable(block.rows.dtype))
        images[filled : filled + len(block.rows)] = block.rows
        filled += len(block.rows)
    assert images is not None
    return images


def cross_blocks(
    held: np.ndarray, stream: Stream, edges: list[scipy.sparse.csr_array], viewpoint: Viewpoint
) -> np.ndarray:
    """Σ Sᵢⱼ XᵢᵀXⱼ for each side, over the edges from each passing block to the images held."""
    origin, step, cross = viewpoint.origin.ravel(), _tile_rows(viewpoint), _zeros(viewpoint)
    totals, buffer = split_sides(cross, viewpoint), np.empty((step, len(origin)))
    for (block, _), weights in zip(stream, edges, strict=True):
        ends, others = weights.indptr.astype(np.int64), weights.indices.astype(np.int64)
        linked = np.flatnonzero(np.diff(ends))
        for start in range(0, len(linked), step):
            rows = linked[start : start + step]
            sums = buffer[: len(rows)]
            _weigh(held, origin, rows, ends, others, weights.data, sums)
            _add_products(
                totals, np.subtract(block.rows[rows], origin, dtype="f8"), sums, viewpoint
            )
    return cross


@compiled()
def _weigh(
    images: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Some rows of a CSR matrix times `images - origin`, with no float64 copy of the images."""
    for at in range(len(rows)):
        total = sums[at]
        total[:] = 0
        for edge in range(ends[rows[at]], ends[rows[at] + 1]):
            image, weight = images[others[edge]], weights[edge]
            for pixel in range(len(total)):
                total[pixel] += weight * (image[pixel] - origin[pixel])


def _add_products(
    totals: list[np.ndarray], a: np.ndarray, b: np.ndarray, viewpoint: Viewpoint
) -> None:
    def lines(images: np.ndarray, transposed: bool) -> np.ndarray:
        images = images.reshape(-1, *viewpoint.origin.shape)
        images = images.mT if transposed else images
        return images.reshape(-1, images.shape[2])

    for total, transposed in zip(totals, viewpoint.transposed, strict=True):
        total += lines(a, transposed).T @ lines(b, transposed)


def _sizes(viewpoint: Viewpoint) -> list[int]:
    return [viewpoint.origin.shape[0 if transposed else 1] for transposed in viewpoint.transposed]


def _zeros(viewpoint: Viewpoint) -> np.ndarray:
    return np.zeros(sum(size * size for size in _sizes(viewpoint)))


def _tile_rows(viewpoint: Viewpoint) -> int:
    # At least 256 lines to a product, for images that are a few long rows.
    return max(_TILE_VALUES // viewpoint.origin.size, -(-256 // min(viewpoint.origin.shape)))
