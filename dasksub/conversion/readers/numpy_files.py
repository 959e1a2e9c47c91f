"""`.npy` and `.npz`. Arrays of Python objects are never unpickled."""

import math
import zipfile
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from dasksub.conversion.limits import require_memory
from dasksub.conversion.variables import Streamed, Variable, Variables
from dasksub.errors import InputError
from dasksub.report import times


def open_npy(path: Path, stack: ExitStack) -> Variables:
    *_, dtype = _declared(stack.enter_context(path.open("rb")), path.stat().st_size)
    if dtype.hasobject:
        raise InputError("it holds pickled objects, which could run code: save plain arrays")
    if dtype.names:
        raise InputError("it holds records: in Python, convert pandas.DataFrame(numpy.load(path))")
    return Variables({path.stem: Variable(np.load(path, mmap_mode="r"))})


def open_npz(path: Path, stack: ExitStack) -> Variables:
    archive, found = stack.enter_context(zipfile.ZipFile(path)), Variables({})
    for member in (m for m in archive.infolist() if m.filename.endswith(".npy")):
        name = member.filename.removesuffix(".npy")
        file = stack.enter_context(archive.open(member))
        shape, by_columns, dtype = _declared(file, member.file_size)
        if dtype.hasobject:
            found.unread[name] = "pickled objects, which could run code"
        elif len(shape) > 1 and dtype.kind in "biuf":
            stored = shape[::-1] if by_columns else shape
            array = Streamed(shape=stored, dtype=dtype, file=file, offset=file.tell())
            found.arrays[name] = Variable(array, is_transposed=by_columns)
        else:
            require_memory(shape, dtype)
            file.seek(0)
            found.arrays[name] = Variable(npy.read_array(file))
    if {"format", "shape", "data"} <= found.arrays.keys():
        return Variables({path.stem: Variable(scipy.sparse.load_npz(path))})
    return found


def _declared(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran's order, and its type. NumPy would trust them."""
    is_first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if not (dtype.hasobject or 0 <= math.prod(shape) * dtype.itemsize <= size - file.tell()):
        raise InputError(f"it is cut short: it declares {times(shape)} values in {size:,} bytes")
    return shape, by_columns, dtype
