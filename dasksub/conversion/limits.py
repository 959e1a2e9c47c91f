"""A small file can declare any size, so sizes are checked before anything is read."""

import math
import shutil
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from dasksub.data.location import Location
from dasksub.data.source import Source
from dasksub.errors import InputError
from dasksub.report import Bytes, times

# Of a sparse matrix that is stored dense, before compression,
MAX_DENSE_BYTES = 256 << 30
# which shrinks zeros by about this much.
ZEROS_COMPRESSION = 200
# A sample, or a line of a cube, is one chunk, and Blosc takes none of 2 GiB.
MAX_SAMPLE_BYTES = 1 << 30
# Of each axis of a sparse matrix. Empty rows and columns take room too, for their names.
MAX_SPARSE_LENGTH, MAX_EMPTY = (1 << 31) - 1, 1 << 26


def require_room(out: Location, samples: Source, count: int, dense: bool) -> None:
    """For samples that are stored as so many rows, or lines of a cube."""
    if samples.entries:
        require_filled(samples.shape, samples.entries.total)
        if not dense:
            return require_disk(out, samples.nbytes)
        _require_dense_fits(samples.shape, samples.dtype)
    size = samples.n_rows * samples.dense_row_bytes
    declared = f"its {math.prod(samples.shape):,} values take {Bytes(size)}"
    if size > MAX_SAMPLE_BYTES * count:
        raise InputError(f"{declared}, and one sample may take {Bytes(MAX_SAMPLE_BYTES)} at most")
    return require_disk(out, size, ZEROS_COMPRESSION if samples.is_sparse else 1)


def require_disk(out: Location, size: int, compression: int = 1) -> None:
    if out.is_local and size > (free := shutil.disk_usage(folder_above(out)).free) * compression:
        raise InputError(f"it takes {Bytes(size)}, but {out}'s disk has {Bytes(free)} free")


def folder_above(out: Location) -> Path:
    return next(filter(Path.exists, Path(out.url).parents))


def require_memory(shape: tuple[int, ...], dtype: Any) -> None:
    """For an array that has to be read whole."""
    size, memory = math.prod(shape) * np.dtype(dtype).itemsize, psutil.virtual_memory().total
    if size > memory:
        raise InputError(
            f"{times(shape)} values take {Bytes(size)} and must be read at once, but there is "
            f"{Bytes(memory)} of memory"
        )


def _require_dense_fits(shape: tuple[int, ...], dtype: Any) -> None:
    if math.prod(shape) * np.dtype(dtype).itemsize > MAX_DENSE_BYTES:
        raise InputError(
            f"a sparse matrix of {times(shape)} is over {MAX_DENSE_BYTES >> 30} GiB when dense: "
            "keep it sparse, or keep fewer features"
        )


def require_filled(shape: tuple[int, ...], n_entries: int) -> None:
    if max(shape) > (most := min(MAX_SPARSE_LENGTH, n_entries + MAX_EMPTY)):
        raise InputError(
            f"a sparse matrix with {n_entries:,} entries may have {most:,} rows or columns, not "
            f"{times(shape)}: drop the empty ones"
        )
