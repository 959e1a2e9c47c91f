"""Values as JSON and arrays, to be stored, and rebuilt without running any code."""

import sys
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.data.identity import is_ours
from dasksub.data.location import Location
from dasksub.data.source import Source


class NotPlainError(Exception):
    """Only code could rebuild the value."""


def refuse(value: Any) -> Any:
    raise NotPlainError(type(value).__name__)


def flatten(value: Any, arrays: list[np.ndarray]) -> Any:
    """The value as JSON, with its arrays moved to `arrays`."""

    def each(items: Any) -> list[Any]:
        return [flatten(item, arrays) for item in items]

    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if kind in (list, tuple):
        return {kind.__name__: each(value)}
    if kind is dict:
        return {"dict": each(value.items())}
    if kind in (np.ndarray, np.memmap) and value.dtype == object:
        return {"objects": each(value.flat), "shape": value.shape}
    if (kind in (np.ndarray, np.memmap) or isinstance(value, np.generic)) and not (
        value.dtype.hasobject
    ):
        arrays.append(np.asarray(value))
        return {"array" if isinstance(value, np.ndarray) else "scalar": len(arrays) - 1}
    if scipy.sparse.issparse(value) and value.format in ("csr", "csc"):
        parts = each([value.data, value.indices, value.indptr])
        return {"sparse": kind.__name__, "parts": parts, "shape": value.shape}
    if names := _record_fields(kind):
        members = each(getattr(value, name) for name in names)
        return {"record": [kind.__module__, kind.__name__], "fields": members}
    return refuse(value)


def rebuild(tree: Any, arrays: Sequence[np.ndarray]) -> Any:
    """What `flatten` was given. The only classes that it can make are dasksub's own records."""

    def each(items: Any) -> list[Any]:
        return [rebuild(item, arrays) for item in items]

    match tree:
        case None | int() | float() | str():
            return tree
        case {"list": items}:
            return each(items)
        case {"tuple": items}:
            return tuple(each(items))
        case {"dict": pairs}:
            return dict(each(pairs))
        case {"objects": items, "shape": shape}:
            return np.fromiter(each(items), object).reshape(shape)
        case {"array": at}:
            return arrays[at]
        case {"scalar": at}:
            return arrays[at][()]
        case {"sparse": "csr_array" | "csc_array" | "csr_matrix" | "csc_matrix" as name}:
            return getattr(scipy.sparse, name)(tuple(each(tree["parts"])), tuple(tree["shape"]))
        case {"record": [module, name], "fields": members}:
            return _record(vars(sys.modules[module])[name], each(members))
    return refuse(tree)


def _record_fields(kind: Any) -> Sequence[str]:
    # The fields of these say nothing of what is stored there, and may hold credentials.
    if not is_ours(kind) or issubclass(kind, Source | Location):
        return ()
    return [f.name for f in fields(kind)] if is_dataclass(kind) else getattr(kind, "_fields", ())


def _record(kind: Any, members: list[Any]) -> Any:
    names = _record_fields(kind) or refuse(kind)
    if not is_dataclass(kind):
        return kind._make(members)
    record = object.__new__(kind)  # type: ignore[arg-type]
    for name, member in zip(names, members, strict=True):
        object.__setattr__(record, name, member)
    return record
