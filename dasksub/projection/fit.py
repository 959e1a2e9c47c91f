"""2DLPP's scatter matrices, as one pass over blocks and one over pairs of blocks."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from dasksub.data.source import Source
from dasksub.engine.kernels import Needs
from dasksub.engine.pairs import BlockPairs, Span
from dasksub.errors import InputError
from dasksub.graph.neighbors.links import measurable
from dasksub.projection import scatter
from dasksub.projection.directions import Scatter


def memory_needs(
    source: Source, shape: tuple[int, int], sides: Sequence[bool], more: Needs
) -> Needs:
    """What the scatter matrices need, on top of `more` for the graph."""
    matrices = 8 * sum(shape[0 if transposed else 1] ** 2 for transposed in sides)
    tiles = 32 * source.n_features * min(source.n_rows, -(-256 // min(shape)))
    return replace(
        more, task=max(more.task, 6 * matrices + tiles), driver=more.driver + 12 * matrices
    )


def scatter_matrices(
    pairs: BlockPairs,
    graph: scipy.sparse.csr_array,
    shape: tuple[int, int],
    sides: tuple[bool, ...],
) -> list[Scatter]:
    """For a symmetric graph, and each side: False projects rows, and True columns."""
    blocks, engine = pairs.blocks, pairs.blocks.engine
    if not pairs.present.all():  # a graph that was given may link samples that have no data
        kept = scipy.sparse.diags_array(pairs.present.astype(float))
        graph = (kept @ graph @ kept).tocsr()
    source, degrees = engine.sources[0], graph.sum(axis=1)
    if not degrees.any():
        raise InputError(
            "the graph has no edges: its weights are all zero, kernel_width is far too small, or "
            "no class has two samples"
        )
    engine.progress.step("summing the scatter matrices", 0)
    origin = blocks.take(degrees.argmax(keepdims=True)).reshape(shape).astype(np.float64)
    viewpoint = scatter.Viewpoint(origin, sides)
    moments = blocks.reduce(scatter.IMAGE_SUMS, (viewpoint, degrees))

    # Each edge once, from its later end.
    earlier = scipy.sparse.tril(graph, -1, "csr")
    if (loops := graph.diagonal()).any():
        earlier += scipy.sparse.diags_array(loops / 2)

    def edges(held: Sequence[Span], passing: Sequence[Span]) -> list[scipy.sparse.csr_array]:
        columns = np.concatenate([pairs.numbers_in(span) for span in held])
        return [earlier[pairs.numbers_in(span)][:, columns] for span in passing]

    row_bytes = source.n_features * measurable(source.dtype).itemsize
    cross = sum(
        pairs.sweep(
            scatter.hold_images,
            scatter.cross_blocks,
            viewpoint,
            brief=edges,
            held_row_bytes=row_bytes,
        ),
        np.zeros_like(moments.second),
    )
    seconds, crosses = (
        scatter.split_sides(moments.second, viewpoint),
        scatter.split_sides(cross, viewpoint),
    )
    return [
        Scatter.of(origin.T, degrees.sum(), moments.first.T, second, cross)
        if transposed
        else Scatter.of(origin, degrees.sum(), moments.first, second, cross)
        for transposed, second, cross in zip(sides, seconds, crosses, strict=True)
    ]
