"""Checksums of samples that do not depend on the blocks in which they are read.

They are stored in results, so their values are format. They guard against accidents only.
"""

from collections.abc import Sequence

import numpy as np

_RUN_VALUES = 1 << 18


def row_checksums(views: Sequence[np.ndarray], first_row: int) -> np.ndarray:
    """A uint64 for each row, from the bits of its values and from its number."""
    checksums = _mixed(np.arange(len(views[0]), dtype=np.uint64) + np.uint64(first_row))
    for rows in views:
        # With words of half the weights' size, no change of sign is lost off the top.
        word = np.dtype(f"u{min(rows.itemsize, 4)}")
        n_words = rows.shape[1] * rows.itemsize // word.itemsize
        weights = _mixed(np.arange(n_words, dtype=np.uint64)) | np.uint64(1)
        step = max(1, _RUN_VALUES // n_words)
        for start in range(0, len(rows), step):
            words = np.ascontiguousarray(rows[start : start + step]).view(word)
            checksums[start : start + step] += np.einsum("ij,j->i", words, weights)
        checksums = _mixed(checksums)
    return checksums


def combined(checksums: Sequence[int] | np.ndarray) -> int:
    """Their sum modulo 2**64."""
    return int(np.asarray(checksums, np.uint64).sum())


def _mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's first output for each seed."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        values = (values ^ (values >> np.uint64(shift))) * np.uint64(factor)
    return values ^ (values >> np.uint64(31))
