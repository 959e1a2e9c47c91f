"""`.npy` and `.npz`. Arrays of Python objects are never unpickled."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO

import numpy as np
import scipy.sparse
from numpy.lib import format as npy

from dasksub.conversion import entries
from dasksub.conversion.limits import require_memory
from dasksub.conversion.variables import Streamed, Variable, Variables
from dasksub.data.source import spans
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
    if {"format.npy", "shape.npy", "data.npy"} <= set(archive.namelist()):
        return Variables({path.stem: _sparse_matrix(path, archive, stack)})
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
    return found


def _sparse_matrix(path: Path, archive: zipfile.ZipFile, stack: ExitStack) -> Variable:
    """As `scipy.sparse.save_npz` writes one."""

    def part(name: str) -> Streamed:
        file = stack.enter_context(archive.open(member := archive.getinfo(f"{name}.npy")))
        shape, _, dtype = _declared(file, member.file_size)
        return Streamed(shape=shape or (1,), dtype=dtype, file=file, offset=file.tell())

    layout, shape = part("format").whole.astype(str).item(), tuple(part("shape").whole.tolist())
    if len(shape) != 2:
        raise InputError(f"it holds a sparse array of {times(shape)}, which is no matrix")
    if layout in ("csr", "csc"):
        parts = map(part, ("data", "indices", "indptr"))
        return Variable.sparse(parts, layout, shape, "the matrix")
    if layout != "coo":
        matrix = scipy.sparse.load_npz(path)
        if layout == "bsr":  # whose compiled loops trust its indices
            matrix.check_format()
        return Variable(matrix)
    values, rows, columns = map(part, ("data", "row", "col"))

    def pieces() -> Iterator[entries.Piece]:
        for span in spans(values.n_rows, entries.RUN_ENTRIES):
            data, *places = (each.read(*span).ravel() for each in (values, rows, columns))
            if any(at.min() < 0 or at.max() >= n for at, n in zip(places, shape, strict=True)):
                raise InputError(f"the matrix has an index out of range for {times(shape)}")
            yield places[0], places[1], data

    return Variable(entries.scattered(pieces, shape, values.dtype, values.n_rows))


def _declared(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """An array's shape, whether it is in Fortran's order, and its type. NumPy would trust them."""
    is_first = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_columns, dtype = read_header(file)
    if not (dtype.hasobject or 0 <= math.prod(shape) * dtype.itemsize <= size - file.tell()):
        raise InputError(f"it is cut short: it declares {times(shape)} values in {size:,} bytes")
    return shape, by_columns, dtype
