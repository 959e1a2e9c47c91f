"""An array inside a file, which is read only when it is sliced."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.errors import InputError
from dasksub.report import times

# Sparse matrices are stored dense, and compressed. This is the limit before compression.
MAX_DENSE_BYTES = 256 << 30

Key = tuple[slice, ...]


@dataclass(frozen=True)
class Stored:
    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[Key], np.ndarray]
    chunks: tuple[int, ...] | None = None  # what the file decompresses at a time

    @classmethod
    def of(cls, array: Any) -> "Stored":
        """Wrap anything that slices like a NumPy array."""
        if scipy.sparse.issparse(array):
            return cls(array.shape, array.dtype, _densifier(array))
        return cls(array.shape, array.dtype, array.__getitem__, getattr(array, "chunks", None))

    @property
    def long_axes(self) -> list[int]:
        """Axes of length one mean nothing: MATLAB has no vectors without them."""
        return [axis for axis, length in enumerate(self.shape) if length != 1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OSTU"

    def slab(self, axis: int, start: int, stop: int) -> np.ndarray:
        key = [slice(None)] * len(self.shape)
        key[axis] = slice(start, stop)
        return np.asarray(self.fetch(tuple(key)))

    def whole(self) -> np.ndarray:
        return np.asarray(self.fetch((slice(None),) * len(self.shape)))

    def transposed(self) -> "Stored":
        chunks = self.chunks and self.chunks[::-1]
        return Stored(self.shape[::-1], self.dtype, lambda key: self.fetch(key[::-1]).T, chunks)


def _densifier(matrix: Any) -> Callable[[Key], np.ndarray]:
    def fetch(key: Key) -> np.ndarray:
        nonlocal matrix
        if math.prod(matrix.shape) * matrix.dtype.itemsize > MAX_DENSE_BYTES:
            raise InputError(
                f"a sparse matrix of {times(matrix.shape)} is over {MAX_DENSE_BYTES >> 30} GiB "
                "when dense: keep fewer features"
            )
        matrix = matrix.asformat("csr" if key[1] == slice(None) else "csc")
        return matrix[key].toarray()

    return fetch
