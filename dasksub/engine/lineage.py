"""A digest of all that a task's result depends on, which is the same in any process.

It covers the code, the arguments and, through the tasks before it, the data. Where any of those
cannot be pinned down, as with a user's own function, the task has no digest.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from types import MethodType
from typing import Any

import numpy as np
from dask.task_spec import Alias, DataNode, Task, TaskRef

import dasksub
from dasksub.data.location import Location
from dasksub.data.source import Graph, Source
from dasksub.engine.plain import NotPlainError, flatten, is_ours, refuse
from dasksub.engine.worker import run_task

_LIBRARIES = ("builtins", "_operator", "numpy", "scipy", "sklearn", "dask")


@cache
def _release() -> bytes:
    """The source itself, since every checkout of a branch has the same version number."""
    code = hashlib.sha256(dasksub.__version__.encode())
    for path in sorted(Path(dasksub.__file__).parent.rglob("*.py")):
        code.update(path.read_bytes())
    return code.digest()


class Lineage:
    def __init__(self, made_here: Callable[[Any], bool]) -> None:
        self._made_here = made_here  # tells the keys of the job from those of a Dask array
        self._digests: dict[Any, str | None] = {}  # of the keys that outlive their graph
        self._fingerprints: dict[int, tuple[Source, str | None]] = {}

    def digest(self, value: Any) -> str | None:
        return self._digest(value, {})

    def assign(self, key: Any, digest: str | None) -> None:
        """Say what a handle or a nested task of that key stands for."""
        self._digests[key] = digest

    def of_keys(self, graph: Graph, keys: Any) -> Mapping[Any, str | None]:
        """The digests of the keys, and of the tasks in the graph that they come from."""
        found: dict[Any, str | None] = {}
        waiting = list(filter(self._made_here, keys))
        while waiting:  # not by recursion, as a chain of tasks may be long
            key = waiting.pop()
            if key in found:
                continue
            node = graph[key]
            inputs = [k for k in node.dependencies if k in graph and self._made_here(k)]
            if before := [k for k in inputs if k not in found]:
                waiting += [key, *before]
            else:
                found[key] = self._digest(node, found)
        return found

    def _digest(self, value: Any, found: Mapping[Any, str | None]) -> str | None:
        arrays: list[np.ndarray] = []
        try:
            tree = flatten(value, arrays, partial(self._stand_in, found))
        except (NotPlainError, RecursionError):
            return None
        digest = hashlib.sha256(_release() + json.dumps(tree).encode())
        for array in arrays:
            digest.update(f"{array.dtype.descr}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        return digest.hexdigest()[:40]

    def _stand_in(self, found: Mapping[Any, str | None], value: Any) -> Any:
        match value:
            case TaskRef() | Task() | DataNode() if value.key in self._digests:
                return self._digests[value.key] or refuse(value)
            case TaskRef():
                return found.get(value.key) or refuse(value)
            case Alias():
                return TaskRef(value.target)
            case DataNode():
                return "data", value.value
            case Task() if value.func is run_task:  # so that threads can finish a cluster's job
                return "task", value.args[1], value.args[2:], value.kwargs
            case Task():
                return "task", value.func, value.args, value.kwargs
            case Source():
                if id(value) not in self._fingerprints:
                    self._fingerprints[id(value)] = value, value.fingerprint()
                lenient = getattr(value, "allow_missing_chunks", False)
                return "source", self._fingerprints[id(value)][1] or refuse(value), lenient
            case Location():  # what is stored there is not known, and a task may write to it
                return refuse(value)
            case partial():
                return "partial", value.func, value.args, value.keywords
            case MethodType():
                return "method", value.__func__, value.__self__
            case np.dtype() | slice() | range():
                return repr(value)
        if _is_library_code(value):
            return "code", value.__module__, value.__qualname__
        if is_ours(type(value)) and hasattr(value, "__dict__"):
            return "object", type(value), vars(value)
        return refuse(value)


def _is_library_code(value: Any) -> bool:
    """A function or class that is the same in every run: not a closure, and not the user's."""
    name = getattr(value, "__qualname__", "<>")
    package = str(getattr(value, "__module__", "")).partition(".")[0]
    return "<" not in name and (is_ours(value) or package in _LIBRARIES)
