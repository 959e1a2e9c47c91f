"""MATLAB's `.mat` files."""

import io
import math
import struct
import zlib
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import scipy.io
import scipy.sparse

from dasksub.conversion.readers.cells import Cell, flatten
from dasksub.conversion.variables import Variable, Variables
from dasksub.errors import InputError

_HEADER_BYTES = 128
# The tags of the format's elements, and the classes that do not store each of their values.
_MATRIX, _COMPRESSED, _PLAIN = 14, 15, (*range(1, 8), 9, 12, 13, 16, 17, 18)
_SPARSE_CLASS, _OPAQUE_CLASS = 5, 17


def open_mat(path: Path, stack: ExitStack) -> Variables:
    file: Any = stack.enter_context(path.open("rb"))
    version = scipy.io.matlab.matfile_version(file)[0]
    if version == 2:
        from dasksub.conversion.readers.hdf5 import open_matlab

        return open_matlab(path, stack)
    size = path.stat().st_size
    loaded, end = _load(file, size) if version else (scipy.io.loadmat(file, spmatrix=False), size)
    found = flatten({name: _value(loaded[name]) for name in loaded if not name.startswith("__")})
    if end < size:
        found.unread[f"the last {size - end:,} bytes"] = "damaged, or not MATLAB data"
    return found


def _load(file: IO[bytes], size: int) -> tuple[dict[str, Any], int]:
    """The variables, and where they end: some published files go on with stray bytes."""
    file.seek(0)
    header, checked = file.read(_HEADER_BYTES), io.BytesIO()
    order, end, is_plain = "<" if header.endswith(b"IM") else ">", _HEADER_BYTES, True
    while end + 8 <= size:
        file.seek(end)
        tag, length = struct.unpack(f"{order}II", file.read(8))
        if tag not in (_MATRIX, _COMPRESSED):
            break
        is_plain &= tag == _MATRIX
        end += 8 + length
    if end > size:
        raise InputError("it is cut short")
    if is_plain and end == size:
        checked = file  # type: ignore[assignment]
    else:
        checked.write(header)
        file.seek(_HEADER_BYTES)
        while file.tell() < end:
            tag, length = struct.unpack(f"{order}II", start := file.read(8))
            content = file.read(length)
            checked.write(start + content if tag == _MATRIX else zlib.decompress(content))
    _check_elements(checked, _HEADER_BYTES, checked.seek(0, io.SEEK_END), order)
    return scipy.io.loadmat(checked, spmatrix=False), end


def _check_elements(file: IO[bytes], at: int, end: int, order: str) -> None:
    """SciPy trusts each element's tag and shape: a wrong one crashes it, or takes all memory."""
    while at + 8 <= end:
        file.seek(at)
        tag, length = struct.unpack(f"{order}II", file.read(8))
        tag, length = (tag & 0xFFFF, 0) if tag >> 16 else (tag, length)  # a short element
        sound = at + 8 + length <= end and tag in (_MATRIX, *_PLAIN)
        if sound and tag == _MATRIX and length:
            _, _, flags, _, _, n_bytes = struct.unpack(f"{order}6I", file.read(24))
            if flags & 0xFF not in (_SPARSE_CLASS, _OPAQUE_CLASS):
                shape = np.frombuffer(file.read(min(n_bytes, 128)), f"{order}u4")
                sound = math.prod(shape.tolist()) <= length
            _check_elements(file, at + 8, at + 8 + length, order)
        if not sound:
            raise InputError("it is damaged, or declares more values than it holds")
        at += 8 + length + (0 if tag == _MATRIX else -length % 8)


def _value(value: Any) -> Any:
    if scipy.sparse.issparse(value):
        return Variable(value)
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
    return Variable(value)
