"""HDF5, and MATLAB's version 7.3, which is HDF5 with its own conventions."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from dasksub.conversion.arrays import array_contents
from dasksub.conversion.contents import Contents
from dasksub.conversion.limits import require_memory
from dasksub.conversion.options import Options
from dasksub.conversion.readers import tenx
from dasksub.conversion.readers.annotated import annotated_at, read_annotated, sparse_variable
from dasksub.conversion.readers.cells import Cell, flatten
from dasksub.conversion.variables import Variable, Variables
from dasksub.data.inputs import open_source
from dasksub.extras import needing

with needing("convert", "reading HDF5 and MATLAB 7.3"):
    import h5py


def read_hdf5(path: Path, options: Options, stack: ExitStack) -> Contents:
    file = stack.enter_context(h5py.File(path, "r"))
    if found := annotated_at(file, None):
        return read_annotated(*found, options)
    if tenx.genomes_in(file):
        return tenx.read_genome(file, options)
    return array_contents(open_hdf5(path, stack), options)


def open_hdf5(path: Path, stack: ExitStack) -> Variables:
    file, found = stack.enter_context(h5py.File(path, "r")), Variables({})

    def visit(name: str, node: Any) -> None:
        if matrix := sparse_variable(node):
            found.arrays[name] = matrix
        if name.rpartition("/")[0] in found.arrays:
            return
        # A dimension's scale is a coordinate, and never data or classes.
        if not isinstance(node, h5py.Dataset) or not node.shape or node.is_scale:
            return
        if node.dtype.kind in "OV" and not h5py.check_string_dtype(node.dtype):
            found.unread[name] = "records, or rows of different lengths"
        else:
            found.arrays[name] = Variable(node)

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
        if "data" in node and node["data"].dtype.names:
            return None
        parts = (open_source(node.get(key, np.zeros(0, int))) for key in ("data", "ir", "jc"))
        shape = node.attrs["MATLAB_sparse"], len(node["jc"]) - 1
        return Variable.sparse(parts, "csc", shape, node.name.strip("/"))
    if isinstance(node, h5py.Group):
        return {name: _value(member) for name, member in node.items()}
    if h5py.check_ref_dtype(node.dtype):
        return Cell(_value(node.file[reference]) for reference in _whole(node).ravel())
    if kind == "char":
        lines = [row.astype("<u2").tobytes().decode("utf-16-le") for row in _whole(node).T]
        return lines[0] if len(lines) == 1 else Cell(lines)
    # MATLAB's first axis is the file's last.
    return None if node.dtype.names else Variable(node, is_transposed=True)
