"""Which reader takes a file, and the labels that come in a file of their own."""

import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

import numpy as np
from scipy.io.matlab import MatReadError

from dasksub.conversion.arrays import read_arrays
from dasksub.conversion.contents import Batch, Contents
from dasksub.conversion.request import Request, option
from dasksub.conversion.variables import Variables, label_values
from dasksub.errors import InputError
from dasksub.extras import MissingExtraError

# Each format's module and function, imported on use because most need an extra.
_ARRAY_FILES = {
    "npy": ("numpy_files", "open_npy"),
    "npz": ("numpy_files", "open_npz"),
    "mat": ("matlab", "open_mat"),
    "hdf5": ("hdf5", "open_hdf5"),
}
_READERS = {
    "text": ("text", "read_text"),
    "parquet": ("parquet", "read_parquet"),
    "images": ("images", "read_images"),
}
FORMATS = (*_ARRAY_FILES, *_READERS)
_SUFFIXES = {"h5": "hdf5", "hdf": "hdf5", "he5": "hdf5", "pq": "parquet", "parq": "parquet"}
_DAMAGE = (MatReadError, zipfile.BadZipFile, zlib.error)
_ELSEWHERE = {
    "is a spreadsheet: save it as CSV": ("xls", "xlsx", "ods"),
    "is a pickle, which could run code: save it as .npz": ("pkl", "pickle", "pt", "joblib"),
    "is an archive: unpack it first": ("zip", "tar", "tgz", "7z", "rar"),
    "is netCDF: open it with xarray, and pass that to any method": ("nc", "nc4"),
    "is one image: give the folder that holds them all": ("png", "jpg", "jpeg", "pgm", "tif"),
}


def format_of(path: Path) -> str:
    suffix = path.suffix.lower().removeprefix(".")
    if path.is_dir():
        if any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup")):
            raise InputError("it is Zarr already, which every command reads")
        parts = (next(path.glob(f"{depth}*.parquet"), None) for depth in ("", "*=*/", "*=*/*=*/"))
        return "parquet" if any(parts) else "images"
    for advice, suffixes in _ELSEWHERE.items():
        if suffix in suffixes:
            raise InputError(f"it {advice}")
    return suffix if suffix in (*_ARRAY_FILES, "parquet") else _SUFFIXES.get(suffix, "text")


def read(path: Path, format: str | None, request: Request, stack: ExitStack) -> Contents:
    format = format or format_of(path)
    if format in _ARRAY_FILES:
        return read_arrays(_load(_ARRAY_FILES[format])(path, stack), request)
    return _load(_READERS[format])(path, request, stack)


def read_labels(path: Path, encoding: str | None) -> np.ndarray:
    """The one array in a file, or a text file's lines."""
    with blaming(path), ExitStack() as stack:
        if (format := format_of(path)) == "text":
            return _load(("text", "read_label_lines"))(path, encoding)
        if format not in _ARRAY_FILES:
            raise InputError("labels must be in a text, NumPy, MATLAB or HDF5 file")
        found: Variables = _load(_ARRAY_FILES[format])(path, stack)
        return label_values(found.arrays[found.only_labels()])


def _load(home: tuple[str, str]) -> Callable:
    return getattr(import_module(f"{__package__}.{home[0]}"), home[1])


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn what a library raises for a file that it cannot read into one line that names it."""
    try:
        yield
    except MissingExtraError:
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeError:
        raise InputError(
            f"{path} is not text in the expected encoding (UTF-8 by default): pass "
            f"{option('encoding')}, such as cp1252 or utf-16, or {option('format')}"
        ) from None
    except (OSError, EOFError, ValueError, TypeError, LookupError, *_DAMAGE) as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error


def blamed(path: Path, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Errors in reading, but not those in writing what was read."""
    with blaming(path):
        yield from batches
