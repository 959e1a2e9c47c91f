"""What the workers compute for SRMP from one block of rows."""

from typing import NamedTuple

import numpy as np

from dasksub.engine.blocks import Block, Results
from dasksub.engine.sampling import Draw, draw, uniform
from dasksub.pursuit.coder import Coder, view_columns
from dasksub.pursuit.gallery import Gallery, ResidualScorer


class CodeRequest(NamedTuple):
    coder: Coder
    lengths: np.ndarray  # atoms x views: the lengths that the atoms were given with
    weight_shapes: tuple[tuple[int, ...], ...]  # one sample of each view; none for no weights


def code_block(block: Block, request: CodeRequest) -> Results:
    coder, n = request.coder, len(block.rows)
    dtype, k, n_views = coder.atoms.dtype, coder.settings.n_nonzero, len(coder.widths)
    support, coef = np.empty((n, k), np.int32), np.empty((n, n_views, k), dtype)
    left = np.empty(n, dtype)
    weights = [np.empty((n, *shape), dtype) for shape in request.weight_shapes]
    lengths = np.where(request.lengths > 0, request.lengths, np.inf)
    for span, tile, count in coder.pursue(block.views):
        support[span], left[span] = tile.support[:count], tile.left[:count].sum(axis=1)
        coef[span] = tile.coef[:count] * tile.units[:count, :, None] / lengths[support[span]].mT
        for out, columns in zip(weights, view_columns(coder.widths), strict=False):
            out[span] = tile.weights[:count, columns].reshape(count, *out.shape[1:])
    results = {"support": support, "coef": coef, "residual": np.sqrt(np.maximum(left, 0))}
    return results | {f"weights{at}": values for at, values in enumerate(weights)}


def copy_block(block: Block, _: None) -> Results:
    return {str(at): view for at, view in enumerate(block.views)}


def landmarks_block(block: Block, request: tuple[int, int, float]) -> Draw:
    """A uniform draw of rows, with their views side by side."""
    size, seed, cutoff = request
    priorities = uniform(block, seed)
    rows = np.flatnonzero(priorities < cutoff)
    return draw(np.hstack([view[rows] for view in block.views]), priorities[rows], size)


def edges_of(gallery: Gallery, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    return gallery.edges(start, stop)


def cluster_block(block: Block, scorer: ResidualScorer) -> Results:
    step, labels = scorer.gallery.run_rows, np.empty(len(block.rows), np.int32)
    for start in range(0, len(labels), step):
        scores = scorer.scores(*(view[start : start + step] for view in block.views))
        labels[start : start + step] = np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))
    return {"label": labels}
