"""MATLAB's `.mat` files: structs become `name.field`, and cell arrays `name{1}`, `name{2}`, ..."""

import io
import struct
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from dasksub.conversion.stored import Key, Stored
from dasksub.conversion.variables import Variables

# A longer cell array of equal matrices holds one sample in each cell, not one view.
MAX_VIEWS = 16
_HEADER_BYTES, _VARIABLE_TAGS = 128, (14, 15)


class Cell(list):
    """The members of a cell array."""


def open_mat(path: Path, stack: ExitStack) -> Variables:
    file: Any = stack.enter_context(path.open("rb"))
    version = scipy.io.matlab.matfile_version(file)[0]
    if version == 2:
        from dasksub.conversion.hdf5 import open_matlab

        return open_matlab(path, stack)
    size = path.stat().st_size
    end = _end_of_variables(file, size) if version == 1 else size
    file.seek(0)
    loaded = scipy.io.loadmat(io.BytesIO(file.read(end)) if end < size else file)
    found = flatten({name: _value(loaded[name]) for name in loaded if not name.startswith("__")})
    if end < size:
        found.unread[f"the last {size - end:,} bytes"] = "damaged, or not MATLAB data"
    return found


def _end_of_variables(file: Any, size: int) -> int:
    """Some published files have stray bytes after their last variable, which SciPy refuses."""
    file.seek(_HEADER_BYTES - 2)
    layout, position = "<II" if file.read(2) == b"IM" else ">II", _HEADER_BYTES
    while position + 8 <= size:
        file.seek(position)
        tag, length = struct.unpack(layout, file.read(8))
        if tag not in _VARIABLE_TAGS:
            break
        position += 8 + length
    return position


def _value(value: Any) -> Any:
    if scipy.sparse.issparse(value):
        return Stored.of(value)
    if type(value) is not np.ndarray:  # an object, such as a table or a function
        return None
    members = value.ravel(order="F")
    if value.dtype.names:
        fields = {name: Cell(map(_value, members[name])) for name in value.dtype.names}
        return {name: cell[0] if len(cell) == 1 else cell for name, cell in fields.items()}
    if value.dtype == object:
        return Cell(map(_value, members))
    if value.dtype.kind == "U":
        return Cell(members.tolist()) if value.size > 1 else "".join(members)
    return Stored.of(value)


def flatten(values: dict[str, Any]) -> Variables:
    """Name every array in a tree of structs (dicts), cells, text and arrays."""
    found = Variables({}, from_matlab=True)

    def visit(name: str, value: Any) -> None:
        if isinstance(value, Cell):
            value = _joined(value) or value
        if isinstance(value, Stored):
            found.arrays[name] = value
        elif isinstance(value, dict):
            for field, member in value.items():
                visit(f"{name}.{field}", member)
        elif isinstance(value, Cell):
            for number, member in enumerate(value, 1):
                visit(f"{name}{{{number}}}", member)
        elif value is None:
            found.unread[name] = "a MATLAB object or complex numbers: save it as a real matrix"

    for name, value in values.items():
        visit(name, value)
    return found


def _joined(cell: Cell) -> Stored | None:
    """One array, if the cells hold a word, a number or a sample each."""
    if cell and all(isinstance(member, str) for member in cell):
        return Stored.of(np.array(cell, object))
    if not cell or not all(isinstance(m, Stored) and m.shape == cell[0].shape for m in cell):
        return None
    if cell[0].size > 1 and len(cell) <= MAX_VIEWS:
        return None
    dtype = np.result_type(*{member.dtype for member in cell})

    def fetch(key: Key) -> np.ndarray:
        return np.stack([member.fetch(key[1:]) for member in cell[key[0]]], dtype=dtype)

    return Stored((len(cell), *cell[0].shape), dtype, fetch)
