"""Short names for values and stores, which are the same in any process and change with them."""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse
from dask.tokenize import tokenize

from dasksub.data.location import Location

# What file systems and object stores report that changes when a file is written again.
_STAMPS = ("mtime", "created", "ino", "ETag", "etag", "LastModified", "last_modified", "generation")
_RUN_VALUES = 1 << 20


def digest(*values: Any) -> str:
    """A hash of arrays, numbers, text, functions, and collections and dataclasses of those."""
    hasher = hashlib.sha256()
    for piece in _pieces(values):
        hasher.update(piece)
    return hasher.hexdigest()[:24]


def files_digest(location: Location) -> str | None:
    """A hash of the sizes and dates of a store's files, or None if it does not tell them."""
    filesystem, path = location.filesystem()
    try:
        files = filesystem.find(path, detail=True)
    except (OSError, NotImplementedError):  # readable, but not open to listing
        return None
    stamps = {name: [str(info[s]) for s in _STAMPS if s in info] for name, info in files.items()}
    if not stamps or not all(stamps.values()):
        return None
    return digest(str(location), str(sorted((n, files[n]["size"], s) for n, s in stamps.items())))


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.generic):
        value = value.item()
    if scipy.sparse.issparse(value):
        value = (value.shape, *value.tocoo().coords, value.tocoo().data)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield f"array {value.dtype} {value.shape}".encode()
        rows = np.atleast_1d(value)
        step = max(1, _RUN_VALUES // max(1, math.prod(rows.shape[1:])))
        for start in range(0, len(rows), step):
            yield np.ascontiguousarray(rows[start : start + step])
    elif isinstance(value, np.ndarray):
        yield f"array {value.tolist()!r}".encode()
    elif is_dataclass(value) and not isinstance(value, type):
        yield type(value).__name__.encode()
        yield from _pieces({field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}".encode()
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, bool | int | float | str | None):
        yield f"{value!r},".encode()
    else:
        yield tokenize(value).encode()
