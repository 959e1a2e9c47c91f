"""HDF5, and MATLAB's version 7.3, which is HDF5 with its own conventions."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.conversion.matlab import Cell, flatten
from dasksub.conversion.stored import Key, Stored
from dasksub.conversion.variables import Variables
from dasksub.data.decoding import decode as unpack
from dasksub.extras import needing

with needing("convert", "reading HDF5 and MATLAB 7.3"):
    import h5py

_PACKING = ("scale_factor", "add_offset", "missing_value", "_FillValue")


def open_hdf5(path: Path, stack: ExitStack) -> Variables:
    found = Variables({})

    def visit(name: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape:
            if h5py.check_string_dtype(node.dtype):
                text = node.asstr("utf-8")  # h5py declares NumPy's bytes to be ASCII
                found.arrays[name] = Stored(node.shape, np.dtype(object), text.__getitem__)
            elif node.dtype.kind in "OV":
                found.unread[name] = "records, or rows of different lengths"
            else:
                found.arrays[name] = _unpacked(node)

    stack.enter_context(h5py.File(path, "r")).visititems(visit)
    return found


def _unpacked(dataset: Any) -> Stored:
    """The values that netCDF's attributes say the stored numbers stand for."""
    packing = {name: np.ravel(dataset.attrs[name])[0] for name in _PACKING if name in dataset.attrs}

    def fetch(key: Key) -> np.ndarray:
        values = dataset[key]
        return unpack(values.reshape(1, -1), packing).reshape(values.shape)

    dtype = unpack(np.zeros((1, 1), dataset.dtype), packing).dtype
    return Stored(dataset.shape, dtype, fetch, dataset.chunks)


def open_matlab(path: Path, stack: ExitStack) -> Variables:
    file = stack.enter_context(h5py.File(path, "r"))
    return flatten({name: _value(file[name]) for name in file if not name.startswith("#")})


def _value(node: Any) -> Any:
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
    if "MATLAB_empty" in node.attrs:
        return "" if kind == "char" else Stored.of(np.zeros((0, 0)))
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        starts = node["jc"][:].astype(np.int64)
        values, rows = (np.asarray(node.get(name, ())) for name in ("data", "ir"))
        shape = int(node.attrs["MATLAB_sparse"]), len(starts) - 1
        return Stored.of(scipy.sparse.csc_array((values, np.array(rows, np.int64), starts), shape))
    if isinstance(node, h5py.Group):
        return {name: _value(member) for name, member in node.items()}
    if h5py.check_ref_dtype(node.dtype):
        return Cell(_value(node.file[reference]) for reference in node[:].ravel())
    if kind == "char":
        lines = [row.astype("<u2").tobytes().decode("utf-16-le") for row in node[:].T]
        return lines[0] if len(lines) == 1 else Cell(lines)
    # MATLAB's first axis is the file's last.
    return None if node.dtype.names else Stored.of(node).transposed()
