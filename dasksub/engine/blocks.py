"""The engine's two operations: reduce over blocks, and map blocks to per-sample results."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from dasksub.data.columns import Column
from dasksub.data.source import Graph, Source
from dasksub.data.values import require_usable
from dasksub.data.writer import Writer
from dasksub.engine.graphs import Pass, Recipe, Tree
from dasksub.engine.plan import Plan, Worker

if TYPE_CHECKING:
    from dasksub.engine.core import Engine

T = TypeVar("T")
Results = Mapping[str, np.ndarray]
# Derived rows may take this share of the cache beyond its room.
_SMALL_SHARE = 0.2


class Block(NamedTuple):
    """Rows `start` onward of each source, read-only: a cached block is used again."""

    start: int
    views: tuple[np.ndarray, ...]

    @property
    def rows(self) -> np.ndarray:
        return self.views[0]


class Shared(NamedTuple):
    """State that has been sent to the workers already."""

    handle: Any


def add(parts: Sequence[Any]) -> Any:
    """Add up arrays, numbers or named tuples of them, in order and without changing any."""
    first = parts[0]
    if isinstance(first, tuple):
        return first._make(add(fields) for fields in zip(*parts, strict=True))  # type: ignore[attr-defined]
    return sum(parts[1:], start=first)


def make_block(start: int, require_finite: bool, *views: np.ndarray) -> Block:
    for at, view in enumerate(views):
        if require_finite:
            require_usable(view, start, f"view {at}" if len(views) > 1 else "the data")
    views = tuple(view.view() for view in views)
    for view in views:
        view.flags.writeable = False
    return Block(start, views)


def block_nodes(
    sources: Sequence[Source], block_rows: int, require_finite: bool, remote: bool
) -> tuple[Graph, list[GraphNode]]:
    """A node that makes each `Block`, and the graph that those nodes depend on."""
    graph: Graph = {}
    columns = []
    for source in sources:
        needed, nodes = source.tasks(block_rows)
        graph |= needed
        # Each task must carry its own rows, not a reader that holds the whole array.
        columns.append(
            [DataNode(None, n({})) for n in nodes] if remote and source.on_driver else nodes
        )
    return graph, [
        Task(None, make_block, at * block_rows, require_finite, *views)
        for at, views in enumerate(zip(*columns, strict=True))
    ]


@dataclass(frozen=True)
class Blocks:
    """The rows of a job. A kernel is a pure function `kernel(block, state)` of one `Block`.

    `nodes[i]` gives block i as a task's argument, in any graph that includes `graph`.
    """

    engine: "Engine"
    plan: Plan
    graph: Graph
    nodes: list[Any]

    @classmethod
    def of(
        cls, engine: "Engine", plan: Plan, workers: Sequence[Worker], require_finite: bool
    ) -> "Blocks":
        graph, nodes = block_nodes(
            engine.sources, plan.block_rows, require_finite, engine.runner.remote
        )
        # A block is known by its data, however that reaches the task.
        cut = engine.replay.digest((engine.sources, plan.block_rows, require_finite))
        for at, node in enumerate(nodes):
            node.key = engine.key("block")
            engine.replay.assign(node.key, cut and f"{cut}/{at}")
        reads, namer = dict(graph), engine.namer.branch()
        keys = [namer.task(reads, "read", _identity, node) for node in nodes[: len(plan.homes)]]
        # Blocks that are simply read go to a chosen worker, so that all get the same load.
        groups: dict[str | None, list[int]] = {}
        for at, home in enumerate(plan.homes):
            groups.setdefault(None if graph else workers[home].address, []).append(at)
        for worker, members in groups.items():
            wanted = [keys[at] for at in members]
            own = reads if graph else {key: reads[key] for key in wanted}
            for at, handle in zip(members, engine.persist(own, wanted, worker), strict=True):
                nodes[at] = handle
        if len(keys) == len(nodes):
            return cls(engine, plan, {}, Recipe(nodes, _kept_nodes, keys[0][0], len(keys)))
        if graph or any(source.on_driver for source in engine.sources):
            return cls(engine, plan, graph, nodes)
        kept = (keys[0][0] if keys else "", len(keys))
        rest = (engine.sources, plan.block_rows, require_finite, True)
        return cls(engine, plan, {}, Recipe(nodes, _kept_and_read_nodes, kept, rest))

    def reduce(
        self,
        kernel: Callable[[Block, Any], T],
        state: Any = None,
        *,
        combine: Callable[[Sequence[T]], T] = add,
        finalize: Callable[[T], Any] | None = None,
    ) -> Any:
        """One pass: combine the kernel's results in row order, as a tree, on the workers."""
        arguments = (self.engine.share(state).handle,)
        tree = self._tree(kernel.__name__, kernel, arguments, combine, finalize)
        return self.engine.compute(tree, [tree.root], tree.milestones)[0]

    def tally(self, name: str, function: Callable[..., int], *arguments: Any) -> int:
        """One pass that writes: the sum of `function(block, *arguments)`, which may be handles."""
        tree = self._tree(name, function, arguments, sum)
        # A part that has reached the driver is not done again when its worker dies.
        return sum(self.engine.compute(tree, tree.milestones or [tree.root]))

    def map(
        self, kernel: Callable[[Block, Any], Results], state: Any, columns: Mapping[str, Column]
    ) -> dict[str, np.ndarray]:
        """One pass that gives each column for every row.

        If the job has an output, the workers write the columns there and nothing is returned.
        """
        engine, graph = self.engine, dict(self.graph)
        n_rows, output = engine.sources[0].n_rows, engine.output
        writer = output.writer(columns, n_rows, self.plan.block_rows) if output else None
        shared = engine.share(state).handle
        if writer:
            self.tally(kernel.__name__, _write_block, kernel, shared, columns, writer)
            return {}
        keys = [
            engine.task(graph, kernel.__name__, map_block, kernel, node, shared, columns)
            for node in self.nodes
        ]
        parts = engine.compute(graph, keys)
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def derive(
        self, kernel: Callable[[Block, Any], np.ndarray], state: Any, row_bytes: int
    ) -> "Blocks | None":
        """The kernel's rows for each block, kept beside these blocks; None if there is no room."""
        engine, graph = self.engine, dict(self.graph)
        size, room = engine.sources[0].n_rows * row_bytes, sum(self.plan.cache_bytes)
        # Rows that are small beside the room are kept even if it is full. They save whole reads.
        if engine.data_bytes + size > room and size > _SMALL_SHARE * room:
            return None
        shared, namer = engine.share(state).handle, engine.namer.branch()
        keys = [namer.task(graph, "derive", _derive, kernel, node, shared) for node in self.nodes]
        nodes = Recipe(engine.persist(graph, keys), _kept_nodes, keys[0][0], len(keys))
        return replace(self, graph={}, nodes=nodes)

    def _tree(self, name: str, *steps: Any) -> Tree:
        namer = self.engine.namer.branch()
        return Tree(Pass(namer.token, namer.release, name, self.nodes, self.graph, *steps))


def map_block(
    kernel: Callable[[Block, Any], Results],
    block: Block,
    state: Any,
    columns: Mapping[str, Column],
) -> Results:
    found = kernel(block, state)
    return {name: np.asarray(found[name], column.dtype) for name, column in columns.items()}


def _write_block(
    block: Block,
    kernel: Callable[[Block, Any], Results],
    state: Any,
    columns: Mapping[str, Column],
    writer: Writer,
) -> int:
    writer(block.start, map_block(kernel, block, state, columns))
    return 1


def _kept_nodes(name: str, count: int) -> list[Any]:
    return [TaskRef((name, at)) for at in range(count)]


def _kept_and_read_nodes(kept: tuple[str, int], reading: tuple[Any, ...]) -> list[Any]:
    return _kept_nodes(*kept) + block_nodes(*reading)[1][kept[1] :]


def _identity(block: Block) -> Block:
    return block


def _derive(kernel: Callable[[Block, Any], np.ndarray], block: Block, state: Any) -> Block:
    return make_block(block.start, False, kernel(block, state))
