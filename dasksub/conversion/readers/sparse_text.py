"""The text formats of sparse matrices: Matrix Market and LIBSVM."""

import io
from contextlib import ExitStack
from pathlib import Path

import scipy.io

from dasksub.conversion.limits import require_dense_fits
from dasksub.conversion.readers.files import open_bytes
from dasksub.conversion.variables import Variable, Variables
from dasksub.errors import InputError


def open_matrix_market(path: Path, stack: ExitStack) -> Variables:
    # SciPy's parser runs past the end of a line that has no line break, or has a NUL in it.
    text = stack.enter_context(open_bytes(path)).read() + b"\n"
    if b"\0" in text:
        raise InputError("it is damaged: it holds bytes that are not text")
    *shape, entries, _, _, symmetry = scipy.io.mminfo(io.BytesIO(text))
    require_dense_fits(tuple(shape), float)
    if not 0 < entries <= 2 * len(text) or (symmetry != "general" and shape[0] != shape[1]):
        raise InputError(f"it is empty, damaged or cut short: it declares {entries:,} values")
    matrix = scipy.io.mmread(io.BytesIO(text), spmatrix=False)
    return Variables({path.stem: Variable(matrix)}, usual_axes=None)


def open_libsvm(path: Path, stack: ExitStack) -> Variables:
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(stack.enter_context(open_bytes(path)))
    return Variables({"X": Variable(X), "y": Variable(y)})
