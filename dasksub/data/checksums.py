"""Checksums of samples that do not depend on the blocks in which they are read.

They are stored in results, so their values are format. They guard against accidents only.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dasksub.data.matrices import is_sparse

_RUN_VALUES = 1 << 18


def row_checksums(views: Sequence[Any], first_row: int) -> np.ndarray:
    """A uint64 for each row, from the bits of its values and from its number."""
    checksums = _mixed(np.arange(views[0].shape[0], dtype=np.uint64) + np.uint64(first_row))
    for rows in views:
        # With words of half the weights' size, no change of sign is lost off the top.
        word = np.dtype(f"u{min(rows.dtype.itemsize, 4)}")
        n_words = rows.shape[1] * rows.dtype.itemsize // word.itemsize
        weights = _mixed(np.arange(n_words, dtype=np.uint64)) | np.uint64(1)
        weighed = _weighed_entries if is_sparse(rows) else _weighed_words
        step = max(1, _RUN_VALUES * rows.shape[0] // max(1, rows.size * n_words // rows.shape[1]))
        for start in range(0, rows.shape[0], step):
            checksums[start : start + step] += weighed(rows[start : start + step], word, weights)
        checksums = _mixed(checksums)
    return checksums


def _weighed_words(rows: Any, word: np.dtype, weights: np.ndarray) -> np.ndarray:
    return np.einsum("ij,j->i", np.ascontiguousarray(rows).view(word), weights)


def _weighed_entries(rows: Any, word: np.dtype, weights: np.ndarray) -> np.ndarray:
    """The same as for the dense rows, whose zeros add nothing."""
    own = weights.reshape(rows.shape[1], -1)[rows.indices]
    terms = np.einsum("ij,ij->i", rows.data.view(word).reshape(own.shape), own)
    return np.diff(np.cumulative_sum(terms, include_initial=True)[rows.indptr])


def combined(checksums: Sequence[int] | np.ndarray) -> int:
    """Their sum modulo 2**64."""
    return int(np.asarray(checksums, np.uint64).sum())


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's first output for each seed."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
