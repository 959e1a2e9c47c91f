"""Arrays that a thread uses again for each tile.

Under a Dask nanny, the allocator maps every array above 128 kB afresh, and the page faults cost a
third as much as the products that fill it.
"""

import math
import threading
from typing import Any

import numpy as np

# Larger arrays are not worth holding on to: NumPy gives them huge pages.
_MOST_BYTES = 4 << 20
_held = threading.local()


def scratch(name: str, shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array with any values in it, valid until this thread next asks for the same name."""
    nbytes, held = math.prod(shape) * np.dtype(dtype).itemsize, vars(_held)
    if nbytes > _MOST_BYTES:
        return np.empty(shape, dtype)
    if name not in held:
        held[name] = np.empty(_MOST_BYTES, np.uint8)
    return np.ndarray(shape, dtype, held[name])


def copied(name: str, values: np.ndarray, dtype: Any) -> np.ndarray:
    copy = scratch(name, values.shape, dtype)
    copy[...] = values
    return copy
