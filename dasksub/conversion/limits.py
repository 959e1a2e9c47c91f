"""A small file can declare any size, so sizes are checked before anything is read."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from dasksub.data.location import Location
from dasksub.errors import InputError
from dasksub.report import Bytes, times

# Sparse matrices are stored dense, and compressed. This is the limit before compression,
MAX_DENSE_BYTES = 256 << 30
# which shrinks zeros by about this much.
ZEROS_COMPRESSION = 200
# A sample, or a line of a cube, is one chunk, and Blosc takes none of 2 GiB.
MAX_SAMPLE_BYTES = 1 << 30


def require_room(
    out: Location, n_values: int, dtype: Any, count: int = 0, sparse: bool = False
) -> None:
    """For so many values, in `count` samples if that is known."""
    size = n_values * np.dtype(dtype).itemsize
    declared = f"its {n_values:,} values take {Bytes(size)}"
    if count and size > MAX_SAMPLE_BYTES * count:
        raise InputError(f"{declared}, and one sample may take {Bytes(MAX_SAMPLE_BYTES)} at most")
    if out.is_local:
        free = shutil.disk_usage(next(filter(Path.exists, Path(out.url).parents))).free
        if size > free * (ZEROS_COMPRESSION if sparse else 1):
            raise InputError(f"{declared}, but the disk of {out} has {Bytes(free)} free")


def require_memory(shape: tuple[int, ...], dtype: Any) -> None:
    """For an array that has to be read whole."""
    if (size := math.prod(shape) * np.dtype(dtype).itemsize) > (
        memory := psutil.virtual_memory().total
    ):
        raise InputError(
            f"{times(shape)} values take {Bytes(size)} and must be read at once, but there is "
            f"{Bytes(memory)} of memory"
        )


def require_dense_fits(shape: tuple[int, ...], dtype: Any) -> None:
    if math.prod(shape) * np.dtype(dtype).itemsize > MAX_DENSE_BYTES:
        raise InputError(
            f"a sparse matrix of {times(shape)} is over {MAX_DENSE_BYTES >> 30} GiB when dense: "
            "keep fewer features"
        )


def checked_sparse(matrix: Any) -> Any:
    """SciPy's compiled loops trust the indices, and a wrong one crashes the process."""
    require_dense_fits(matrix.shape, matrix.dtype)
    if matrix.format in ("csr", "csc", "bsr"):
        try:
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("its rows or columns start out of order")
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the sparse matrix is damaged: {error}") from None
    return matrix
