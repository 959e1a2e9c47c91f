"""A small file can declare any size, so sizes are checked before anything is read."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import scipy.sparse

from dasksub.data.location import Location
from dasksub.data.source import Source
from dasksub.errors import InputError
from dasksub.report import Bytes, times

# Sparse matrices are stored dense, and compressed. This is the limit before compression,
MAX_DENSE_BYTES = 256 << 30
# which shrinks zeros by about this much.
ZEROS_COMPRESSION = 200
# A sample, or a line of a cube, is one chunk, and Blosc takes none of 2 GiB.
MAX_SAMPLE_BYTES = 1 << 30


def require_room(out: Location, samples: Source, count: int) -> None:
    """For samples that are stored as so many rows, or lines of a cube."""
    size = samples.n_rows * samples.row_bytes
    declared = f"its {math.prod(samples.shape):,} values take {Bytes(size)}"
    if size > MAX_SAMPLE_BYTES * count:
        raise InputError(f"{declared}, and one sample may take {Bytes(MAX_SAMPLE_BYTES)} at most")
    is_sparse = scipy.sparse.issparse(getattr(samples, "array", None))
    require_disk(out, size, ZEROS_COMPRESSION if is_sparse else 1)


def require_disk(out: Location, size: int, compression: int = 1) -> None:
    if out.is_local:
        free = shutil.disk_usage(next(filter(Path.exists, Path(out.url).parents))).free
        if size > free * compression:
            raise InputError(f"it takes {Bytes(size)}, but {out}'s disk has {Bytes(free)} free")


def require_memory(shape: tuple[int, ...], dtype: Any) -> None:
    """For an array that has to be read whole."""
    size, memory = math.prod(shape) * np.dtype(dtype).itemsize, psutil.virtual_memory().total
    if size > memory:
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


def checked(matrix: Any) -> Any:
    """SciPy's compiled loops trust a sparse matrix's indices, and a wrong one crashes them."""
    if not scipy.sparse.issparse(matrix):
        return matrix
    require_dense_fits(matrix.shape, matrix.dtype)
    if matrix.format in ("csr", "csc", "bsr"):
        try:
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():
                raise ValueError("its rows or columns start out of order")
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"the sparse matrix is damaged: {error}") from None
    return matrix
