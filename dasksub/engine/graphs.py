"""Task graphs that the scheduler builds for itself, so that sending one costs the same for any
number of blocks."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, NamedTuple

from dask.task_spec import Task, TaskRef

from dasksub.data.source import Graph
from dasksub.engine.compat import DEALT_OUT
from dasksub.engine.kernels import Reduction
from dasksub.engine.worker import run_task

# Names the keys of state that any worker may fetch.
SHARED = "shared"
# How many partial results one task combines.
FAN_IN = 4
# A slow pass is checkpointed, and its progress is counted, in at most this many parts.
_MILESTONES = 16


class Namer:
    """Names tasks in turn. `release` is the driver's if they run on a cluster, and else None."""

    def __init__(self, token: str, release: str | None) -> None:
        self.token, self.release, self._serial = token, release, count()

    def key(self, name: str) -> tuple[str, int]:
        return f"{name.strip('_')}-{self.token}", next(self._serial)

    def task(self, graph: Graph, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        key = self.key(name)
        if self.release:
            function, arguments = run_task, (self.release, function, *arguments)
        task = Task(key, function, *arguments)
        # Dask would put a few such tasks all on the worker that has their state.
        if self.release and all(
            str(need[0]).startswith(f"{SHARED}-") for need in task.dependencies
        ):
            task = Task(key, function, *arguments, **DEALT_OUT)
        graph[key] = task
        return key

    def branch(self) -> Namer:
        """Another, whose names are new and whose count starts at zero."""
        return Namer(f"{next(self._serial)}-{self.token}", self.release)


class Pass(NamedTuple):
    """`reduction.block(block, *arguments)` for each of the nodes, combined as a tree."""

    token: str
    release: str | None
    nodes: Sequence[Any]
    needed: Graph  # what the nodes depend on
    reduction: Reduction
    arguments: tuple[Any, ...]


class Tree(dict[Any, Any]):
    """The graph of a pass. It is pickled as the pass itself, so it must not be changed."""

    def __init__(self, work: Pass) -> None:
        super().__init__(work.needed)
        self._work, namer = work, Namer(work.token, work.release)
        name, kernel, combine, finalize = work.reduction
        keys = [namer.task(self, name, kernel, node, *work.arguments) for node in work.nodes]
        self.milestones: list[Any] = []
        self.milestone_blocks = 1  # that each of them covers, but for the last
        while len(keys) > 1:
            if not self.milestones and len(keys) <= _MILESTONES:
                self.milestones = keys
            elif not self.milestones:
                self.milestone_blocks *= FAN_IN
            groups = [keys[at : at + FAN_IN] for at in range(0, len(keys), FAN_IN)]
            keys = [
                namer.task(self, "combine", _combine, combine, *map(TaskRef, group))
                if len(group) > 1
                else group[0]
                for group in groups
            ]
        (self.root,) = keys
        if finalize:
            self.root = namer.task(self, "finalize", finalize, TaskRef(self.root), *work.arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tree, (self._work,)

    def __dask_tokenize__(self) -> str:
        return self._work.token


class Rebuilt(list[Any]):
    """A list that is pickled as the call that makes it again."""

    def __init__(self, items: Sequence[Any], make: Callable[..., Any], *arguments: Any) -> None:
        super().__init__(items)
        self._call = make, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _combine(combine: Callable[[Sequence[Any]], Any], *parts: Any) -> Any:
    return combine(parts)
