"""Short names for values and stores, which are the same in any process and change with them."""

import hashlib
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
import scipy.sparse

import dasksub
from dasksub.data.folders import files_in
from dasksub.data.location import Location
from dasksub.data.retries import is_store_error

# What stores report that changes when a file is written again, and not with its permissions.
_STAMPS = (
    "ETag",
    "etag",
    "generation",
    "mtime",
    "LastModified",
    "last_modified",
    "modify",
    "created",
)
# Zarr's metadata and chunks, in both formats, or a store that is one file.
_STORE_FILE = re.compile(r"|(.*/)?(zarr\.json|\.z(array|attrs|group)|c|(c\.)?\d+(\.\d+)*)")
_RUN_VALUES = 1 << 20
_LIBRARIES = ("builtins", "dasksub", "numpy", "scipy", "sklearn")


class _UnknownError(TypeError):
    """Nothing but running it could tell a value, such as a user's function, from another."""


def digest_if_known(*values: Any) -> str | None:
    try:
        return digest(*values)
    except _UnknownError:
        return None


@cache
def code_digest() -> str:
    """The source itself, since every checkout of a branch has the same version number."""
    sources = sorted(Path(dasksub.__file__).parent.rglob("*.py"))
    return digest(dasksub.__version__, [path.read_bytes() for path in sources])


def is_ours(code: Any) -> bool:
    return str(getattr(code, "__module__", "")).startswith("dasksub.")


def digest(*values: Any) -> str:
    """A hash of arrays, numbers, text, libraries' code, and collections and records of those."""
    hasher = hashlib.sha256()
    for piece in _pieces(values):
        hasher.update(piece)
    return hasher.hexdigest()[:24]


def files_digest(location: Location) -> str | None:
    """A hash of the sizes and dates of a store's files, or None if it does not tell them."""
    try:
        files = files_in(location)
    except Exception as error:
        if is_store_error(error) or isinstance(error, NotImplementedError):
            return None  # readable, but not open to listing
        raise
    stamped = []
    for name in sorted(filter(_STORE_FILE.fullmatch, files)):
        facts = files[name]
        if (stamp := next((facts[key] for key in _STAMPS if key in facts), None)) is None:
            return None
        stamped.append((name, facts["size"], str(stamp), facts.get("target")))
    return digest(str(location), str(stamped)) if stamped else None


def _pieces(value: Any) -> Iterator[Any]:
    if isinstance(value, np.float64 | np.int64 | np.bool_ | np.str_):  # as a stored model has them
        value = value.item()
    elif isinstance(value, np.generic):
        value = np.asarray(value)
    if scipy.sparse.issparse(value):
        value = (value.shape, (rows := value.tocsr()).indptr, rows.indices, rows.data)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        yield f"array {value.dtype} {value.shape}".encode()
        rows = np.atleast_1d(value)
        step = max(1, _RUN_VALUES // max(1, math.prod(rows.shape[1:])))
        for start in range(0, len(rows), step):
            yield np.ascontiguousarray(rows[start : start + step])
    elif isinstance(value, np.ndarray) and value.size and hasattr(value.flat[0], "fit"):
        yield from _pieces(("estimators", value.tolist()))
    elif isinstance(value, np.ndarray):
        yield f"array {value.dtype} {value.tolist()!r}".encode()
    # A place says nothing of what is stored there.
    elif is_dataclass(value) and not isinstance(value, type | Location):
        yield from _pieces(type(value))
        yield from _pieces({field.name: getattr(value, field.name) for field in fields(value)})
    elif isinstance(value, Mapping):
        yield from _pieces(sorted(value.items(), key=lambda item: str(item[0])))
    elif isinstance(value, list | tuple):
        yield from _pieces(type(value))
        yield f"{len(value)},".encode()
        for item in value:
            yield from _pieces(item)
    elif isinstance(value, bytes):
        yield from (f"bytes {len(value)}".encode(), value)
    elif isinstance(value, bool | int | float | str | np.dtype | slice | range | None):
        yield f"{value!r},".encode()
    elif isinstance(value, partial):
        yield from _pieces(("partial", value.func, value.args, value.keywords))
    elif isinstance(value, MethodType):
        yield from _pieces(("method", value.__func__, value.__self__))
    elif _is_library_code(value):
        yield f"code {value.__module__} {value.__qualname__},".encode()
    elif isinstance(value, np.random.RandomState):
        yield from _pieces(value.get_state())
    elif isinstance(value, np.random.Generator):
        yield from _pieces(value.bit_generator.state)
    elif type(value).__module__.startswith("sklearn."):
        # As pickle sees it, but for a search tree, whose state also counts the queries so far.
        state = value.get_arrays() if hasattr(value, "get_arrays") else value.__reduce_ex__(2)[1:3]
        yield from _pieces((type(value), state))
    else:
        raise _UnknownError(type(value).__name__)


def _is_library_code(value: Any) -> bool:
    """A function or class that is the same in every run: not a closure, and not the user's."""
    name = getattr(value, "__qualname__", "<>")
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return "<" not in name and package in _LIBRARIES
