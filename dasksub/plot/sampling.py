"""A few rows of a source of any size, at a cost that stops growing with it."""

from typing import Any

import dask
import numpy as np

from dasksub.data.matrices import Matrix, side_by_side, stacked
from dasksub.data.source import DaskSource, ReadableSource, Source

# A store above this size is sampled in evenly spaced chunks, but never in fewer than so many.
_READ_BYTES, _LEAST_CHUNKS = 512 << 20, 32
_RUN_BYTES = 16 << 20


def choose(source: Source, size: int) -> np.ndarray:
    """Ascending numbers of at most `size` rows, the same each time."""
    n, grain = source.n_rows, source.grain
    if n <= size:
        return np.arange(n)
    n_chunks = -(-n // grain)
    affordable = max(
        _LEAST_CHUNKS, _READ_BYTES // (grain * source.row_bytes), -(-size // grain) + 1
    )
    generator = np.random.default_rng(0)
    if min(n_chunks, size) <= affordable:
        return np.sort(generator.choice(n, size, replace=False))
    starts = np.linspace(0, n_chunks - 1, affordable).round().astype(int) * grain
    n_reachable = (affordable - 1) * grain + n - starts[-1]
    chunk, offset = np.divmod(np.sort(generator.choice(n_reachable, size, replace=False)), grain)
    return starts[chunk] + offset


def take(source: Source, rows: np.ndarray) -> Matrix:
    """Those rows, flattened. Their numbers must ascend."""
    if isinstance(source, DaskSource):
        if source.is_sparse:
            return _take_sparse(source.array, rows)
        return np.asarray(source.array[rows]).reshape(len(rows), -1)
    assert isinstance(source, ReadableSource)
    # Rows in the same chunk, or close together, are read at once.
    dense = len(rows) * source.grain * 1000 > source.n_rows and source.row_bytes < 64
    run = source.grain * max(1, dense * _RUN_BYTES // (source.grain * source.row_bytes))
    groups = np.split(rows, np.flatnonzero(np.diff(rows // run)) + 1)
    return stacked([source.read(g[0], g[-1] + 1)[g - g[0]] for g in groups])


def _take_sparse(array: Any, rows: np.ndarray) -> Matrix:
    """Dask's own indexing does not keep SciPy's chunks in order."""
    tops = np.cumsum([0, *array.chunks[0]])
    lines, firsts = np.unique(np.searchsorted(tops, rows, "right") - 1, return_index=True)
    chunks, groups = array.to_delayed(), np.split(rows, firsts[1:])
    parts = [
        [chunk[own - tops[at]] for chunk in chunks[at]]
        for at, own in zip(lines, groups, strict=True)
    ]
    return stacked([side_by_side(strips) for strips in dask.compute(*parts)])


def take_values(source: Source, positions: np.ndarray) -> np.ndarray:
    """The values of a source that has one for each sample, in any order."""
    distinct, at = np.unique(positions, return_inverse=True)
    return take(source, distinct)[at, 0]
