"""`.npy` and `.npz`. Arrays of Python objects are never unpickled."""

import math
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from dasksub.conversion.limits import require_memory
from dasksub.conversion.variables import Variable, Variables
from dasksub.data.inputs import Reading, open_source
from dasksub.data.source import ReadableSource, Source
from dasksub.errors import InputError
from dasksub.report import times


@dataclass(frozen=True, kw_only=True)
class _Consecutive(ReadableSource):
    """Samples that follow one another in a file, which may be compressed and so not mapped."""

    file: IO[bytes] = field(repr=False)
    offset: int

    def read(self, start: int, stop: int) -> np.ndarray:
        self.file.seek(self.offset + start * self.row_bytes)
        values = np.frombuffer(self.file.read((stop - start) * self.row_bytes), self.dtype)
        return values.reshape(stop - start, self.n_features)


def open_npy(path: Path, stack: ExitStack) -> Variables:
    file = stack.enter_context(path.open("rb"))
    array = _variable(file, path.stat().st_size, lambda *_: np.load(path, mmap_mode="r"))
    if array is None:
        raise InputError("it holds pickled objects, which could run code: save plain arrays")
    if array.dtype.names:
        raise InputError("it holds records: in Python, convert pandas.DataFrame(numpy.load(path))")
    return Variables({path.stem: array})


def open_npz(path: Path, stack: ExitStack) -> Variables:
    archive, found = stack.enter_context(zipfile.ZipFile(path)), Variables({})

    def load(member: zipfile.ZipInfo, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        require_memory(shape, dtype)
        return npy.read_array(stack.enter_context(archive.open(member)))

    for member in (member for member in archive.infolist() if member.filename.endswith(".npy")):
        name, file = member.filename.removesuffix(".npy"), archive.open(member)
        if array := _variable(stack.enter_context(file), member.file_size, partial(load, member)):
            found.arrays[name] = array
        else:
            found.unread[name] = "pickled objects, which could run code"
    if {"format", "shape", "data"} <= found.arrays.keys():
        return Variables({path.stem: Variable.of(scipy.sparse.load_npz(path))})
    return found


def _variable(file: IO[bytes], size: int, load: Callable[..., np.ndarray]) -> Variable | None:
    """An array that streams along its slowest axis, and is else loaded. None for a pickle."""
    first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
    shape, fortran_order, dtype = read_header(file)
    offset, load = file.tell(), cache(load)
    if dtype.hasobject:
        return None
    if not 0 <= math.prod(shape) * dtype.itemsize <= size - offset:
        raise InputError(f"it is cut short: it declares {times(shape)} values in {size:,} bytes")
    stored = (shape[::-1] if fortran_order else shape) or (1,)

    def along(axis: int, reading: Reading) -> Source:
        if axis == 0:
            return _Consecutive(shape=stored, dtype=dtype, file=file, offset=offset)
        array = load(shape, dtype)
        return open_source(array.T if fortran_order else array, sample_axis=axis)

    array = Variable(stored, dtype, along)
    return array.transposed() if fortran_order else array
