"""HDF5, and MATLAB's version 7.3, which is HDF5 with its own conventions."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.conversion.limits import require_memory
from dasksub.conversion.options import anndata_advice
from dasksub.conversion.readers.cells import Cell, flatten
from dasksub.conversion.variables import Variable, Variables
from dasksub.errors import InputError
from dasksub.extras import needing

with needing("convert", "reading HDF5 and MATLAB 7.3"):
    import h5py


def open_hdf5(path: Path, stack: ExitStack) -> Variables:
    file, found = stack.enter_context(h5py.File(path, "r")), Variables({})

    def visit(name: str, node: Any) -> None:
        if "encoding-type" in node.attrs:
            raise InputError(anndata_advice("read_h5ad"))
        # A dimension's scale is a coordinate, and never data or classes.
        if not isinstance(node, h5py.Dataset) or not node.shape or node.is_scale:
            return
        if node.dtype.kind in "OV" and not h5py.check_string_dtype(node.dtype):
            found.unread[name] = "records, or rows of different lengths"
        else:
            found.arrays[name] = Variable(node)

    visit("", file)
    file.visititems(visit)
    return found


def open_matlab(path: Path, stack: ExitStack) -> Variables:
    file = stack.enter_context(h5py.File(path, "r"))
    return flatten({name: _value(file[name]) for name in file if not name.startswith("#")})


def _whole(node: Any) -> np.ndarray:
    require_memory(np.shape(node), np.int64)
    return np.asarray(node)


def _value(node: Any) -> Any:
    kind = np.bytes_(node.attrs.get("MATLAB_class", b"")).decode()
    if "MATLAB_empty" in node.attrs:
        return "" if kind == "char" else Variable(np.zeros((0, 0)))
    if "MATLAB_object_decode" in node.attrs:
        return None
    if "MATLAB_sparse" in node.attrs:
        values, *places = (_whole(node.get(name, ())) for name in ("data", "ir", "jc"))
        rows, starts = (indices.astype(np.int64) for indices in places)
        shape = int(node.attrs["MATLAB_sparse"]), len(starts) - 1
        return Variable(scipy.sparse.csc_array((values, rows, starts), shape))
    if isinstance(node, h5py.Group):
        return {name: _value(member) for name, member in node.items()}
    if h5py.check_ref_dtype(node.dtype):
        return Cell(_value(node.file[reference]) for reference in _whole(node).ravel())
    if kind == "char":
        lines = [row.astype("<u2").tobytes().decode("utf-16-le") for row in _whole(node).T]
        return lines[0] if len(lines) == 1 else Cell(lines)
    # MATLAB's first axis is the file's last.
    return None if node.dtype.names else Variable(node, is_transposed=True)
