"""Which reader takes a file, and the labels that come in a file of their own."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np

from dasksub.conversion.arrays import array_contents
from dasksub.conversion.contents import Batch, Contents
from dasksub.conversion.options import Options, option
from dasksub.conversion.readers.files import open_bytes
from dasksub.conversion.readers.tenx import matrices_in
from dasksub.conversion.variables import Variables
from dasksub.errors import InputError
from dasksub.extras import MissingExtraError

# Each format's module and function, imported on use because most need an extra.
_ARRAY_FILES = {
    "npy": "numpy_files.open_npy",
    "npz": "numpy_files.open_npz",
    "mat": "matlab.open_mat",
    "hdf5": "hdf5.open_hdf5",
    "tiff": "tiff.open_tiff",
}
_READERS = {
    "hdf5": "hdf5.read_hdf5",
    "mtx": "sparse_text.read_matrix_market",
    "libsvm": "sparse_text.read_libsvm",
    "text": "text.read_text",
    "arff": "arff.read_arff",
    "parquet": "parquet.read_parquet",
    "netcdf": "objects.read_netcdf",
    "images": "images.read_images",
}
FORMATS = tuple(_ARRAY_FILES | _READERS)
_SUFFIXES = {
    **{format: format for format in ("npy", "npz", "mat", "mtx", "libsvm", "arff")},
    **dict.fromkeys(("h5", "hdf5", "hdf", "he5", "h5ad"), "hdf5"),
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("nc", "nc4", "cdf"), "netcdf"),
    **dict.fromkeys(("tif", "tiff"), "tiff"),
}
# How the text formats that are not plain tables begin, whatever their suffix.
_OPENINGS = {
    "mtx": re.compile(rb"\A(\xef\xbb\xbf)?\s*%%MatrixMarket", re.I),
    "arff": re.compile(rb"^@relation\s", re.I | re.M),
    "libsvm": re.compile(rb"^[-+.,\d]+([ \t]+(\d+|qid):[-+.\deE]+)+[ \t\r]*(#|$)", re.M),
}
_OPENING_BYTES = 1 << 16
_ELSEWHERE = {
    "is a spreadsheet: save it as CSV": ("xls", "xlsx", "ods"),
    "is a pickle, which could run code: save it as .npz": ("pkl", "pickle", "pt", "joblib"),
    "is an archive: unpack it first": ("zip", "tar", "tgz", "7z", "rar"),
    "is one image: give the folder that holds them all": ("png", "jpg", "jpeg", "pgm"),
}


def format_of(path: Path) -> str:
    if path.is_dir():
        if matrices_in(path):
            return "mtx"
        parts = (next(path.glob(f"{depth}*.parquet"), None) for depth in ("", "*=*/", "*=*/*=*/"))
        return "parquet" if any(parts) or (path / "_delta_log").is_dir() else "images"
    suffix = path.suffix.lower().removeprefix(".")
    for advice, suffixes in _ELSEWHERE.items():
        if suffix in suffixes:
            raise InputError(f"it {advice}")
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    with open_bytes(path) as file:
        opening = file.read(_OPENING_BYTES).rpartition(b" ")[0]  # so as not to end within a value
    return next((name for name, mark in _OPENINGS.items() if mark.search(opening)), "text")


def read(path: Path, format: str | None, options: Options, stack: ExitStack) -> Contents:
    format = format or format_of(path)
    if format in _READERS:
        return _load(_READERS[format])(path, options, stack)
    return array_contents(_load(_ARRAY_FILES[format])(path, stack), options)


def read_labels(path: Path, encoding: str | None) -> np.ndarray:
    """The one array in a file, or a text file's lines."""
    with blaming(path), ExitStack() as stack:
        if (format := format_of(path)) == "text":
            return _load("text.read_label_lines")(path, encoding)
        if format not in _ARRAY_FILES:
            raise InputError("labels must be in a text, NumPy, MATLAB, HDF5 or TIFF file")
        found: Variables = _load(_ARRAY_FILES[format])(path, stack)
        return found.label_values(found.only_labels())


def _load(name: str) -> Callable:
    module, function = name.split(".")
    return getattr(import_module(f"{__name__}.{module}"), function)


@contextmanager
def blaming(path: Path | None) -> Iterator[None]:
    """Turn what a library raises for a file that it cannot read into one line that names it."""
    try:
        yield
    # Each library has errors of its own for a damaged file, and raises built-in ones too.
    except Exception as error:
        if path is None or isinstance(error, MissingExtraError):
            raise
        reason = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, InputError):
            raise InputError(f"{path}: {error}") from None
        if isinstance(error, UnicodeError):
            raise InputError(
                f"{path} is not text in the expected encoding (UTF-8 by default): pass "
                f"{option('encoding')}, such as cp1252 or utf-16, or {option('format')}"
            ) from None
        raise InputError(f"cannot read {path}: {reason}") from error


def blamed(path: Path | None, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Errors in reading, but not those in writing what was read."""
    with blaming(path):
        yield from batches
