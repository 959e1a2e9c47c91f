"""`.npy` and `.npz`. Arrays of Python objects are never unpickled."""

import functools
import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from dasksub.conversion.stored import Key, Stored
from dasksub.conversion.variables import Variables
from dasksub.errors import InputError


def open_npy(path: Path, stack: ExitStack) -> Variables:
    with path.open("rb") as file:
        shape, _, dtype = _header(file)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which could run code: save plain arrays")
    if dtype.names:
        raise InputError("it holds records: save them as a matrix, or as CSV or Parquet")
    # A new map for each slab, so that the pages read so far do not stay in this process.
    return Variables({path.stem: Stored(shape, dtype, lambda key: npy.open_memmap(path, "r")[key])})


def open_npz(path: Path, stack: ExitStack) -> Variables:
    archive = stack.enter_context(zipfile.ZipFile(path))
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    if {"format.npy", "shape.npy", "data.npy"} <= set(members):
        return Variables({path.stem: Stored.of(scipy.sparse.load_npz(path))})
    found = Variables({})
    for member in members:
        name = member.removesuffix(".npy")
        if array := _streamed(stack.enter_context(archive.open(member))):
            found.arrays[name] = array
        else:
            found.unread[name] = "pickled objects, which could run code"
    return found


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(file)


def _streamed(file: IO[bytes]) -> Stored | None:
    """A member that is read in runs along its slowest axis, and else all at once."""
    shape, fortran_order, dtype = _header(file)
    if dtype.hasobject:
        return None
    shape = (shape[::-1] if fortran_order else shape) or (1,)
    offset, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize

    def rows(start: int, stop: int) -> np.ndarray:
        file.seek(offset + start * row_bytes)
        values = np.frombuffer(file.read((stop - start) * row_bytes), dtype)
        return values.reshape(stop - start, *shape[1:])

    whole = functools.cache(lambda: rows(0, shape[0]))

    def fetch(key: Key) -> np.ndarray:
        return whole()[key] if key[0] == slice(None) else rows(*key[0].indices(shape[0])[:2])

    array = Stored(shape, dtype, fetch)
    return array.transposed() if fortran_order else array
