"""A job's rows, and the passes over them: reduce, map, and sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from dask.utils import funcname

from dasksub.data.columns import Column
from dasksub.data.matrices import Matrix, as_dense, stacked
from dasksub.data.source import Graph, Source, spans
from dasksub.data.writer import Writer
from dasksub.engine.counting import Counted, counting, merge_counted
from dasksub.engine.graphs import Pass, Rebuilt, Tree
from dasksub.engine.kernels import Block, Kernel, Reduction, Results, Tally
from dasksub.engine.mask import Mask, masked_block
from dasksub.engine.plan import Plan, Worker
from dasksub.engine.progress import Meter
from dasksub.engine.sampling import SAMPLE, Lottery
from dasksub.errors import BadValueError

if TYPE_CHECKING:
    from dasksub.engine.core import Engine
    from dasksub.engine.shards import Shards

# Derived rows may take this share of the cache beyond its room.
_SMALL_SHARE = 0.2
# One task checks this many of an earlier run's blocks.
_CHECKED_TOGETHER = 16


class Mapped(NamedTuple):
    arrays: dict[str, np.ndarray]  # empty if they went to an output
    tally: Any


@dataclass(frozen=True)
class Blocks:
    """`nodes[i]` gives block i as a task's argument, in any graph that includes `graph`."""

    engine: Engine
    plan: Plan
    graph: Graph
    nodes: list[Any]
    identity: str | None  # of their values, if the job is checkpointed and those are known
    sparse: bool  # whether they hold sparse rows
    mask: Mask | None
    wanted: np.ndarray | None  # whether each row is; None if all are

    @classmethod
    def of(
        cls,
        engine: Engine,
        plan: Plan,
        workers: Sequence[Worker],
        mask: Mask | None,
        wanted: np.ndarray | None,
    ) -> Blocks:
        wanted = None if wanted is None or wanted.all() else wanted
        sent = engine.share(mask).handle if mask and mask.filler else mask
        reading = engine.sources, plan.block_rows, engine.runner.remote, sent, wanted
        graph, nodes = block_nodes(*reading)
        identity = engine.checkpoint.key(engine.identity, plan.block_rows, mask, wanted)
        reads, namer = dict(graph), engine.namer.branch()
        keys = [namer.task(reads, "read", unchanged, node) for node in nodes[: len(plan.homes)]]
        # Blocks that are simply read go to a chosen worker, so that all get the same load.
        groups: dict[str | None, list[int]] = {}
        for at, home in enumerate(plan.homes):
            groups.setdefault(None if graph else workers[home].address, []).append(at)
        for worker, members in groups.items():
            held = [keys[at] for at in members]
            own = reads if graph else {key: reads[key] for key in held}
            for at, handle in zip(members, engine.persist(own, held, worker), strict=True):
                nodes[at] = handle
        kept = (keys[0][0] if keys else "", len(keys))
        if len(keys) == len(nodes):
            graph, nodes = {}, Rebuilt(nodes, _kept_nodes, *kept)
        elif not graph and not any(source.on_driver for source in engine.sources):
            nodes = Rebuilt(nodes, _kept_and_read_nodes, kept, reading)
        sparse = any(source.is_sparse for source in engine.sources)
        return cls(engine, plan, graph, nodes, identity, sparse, mask, wanted)

    def reduce(self, reduction: Reduction, state: Any = None) -> Any:
        """One pass: combine the blocks' results in row order, as a tree."""
        return self._whole(reduction, state).value

    def reduce_with_presence(self, reduction: Reduction, state: Any) -> tuple[Any, np.ndarray]:
        """The same, and whether the blocks hold each of the store's rows."""
        found = self._whole(reduction, state, with_masks=True)
        return found.value, found.presence(self.engine.sources[0].n_rows)

    def presence(self) -> np.ndarray:
        """Whether the blocks hold each row. It takes a pass if their type can hold NaN."""
        if self.engine.may_have_gaps:
            return self.reduce_with_presence(Reduction("presence", _nothing), None)[1]
        return np.ones(self.engine.sources[0].n_rows, bool) if self.wanted is None else self.wanted

    def counted(self, reduction: Reduction, state: Any = None, with_masks: bool = False) -> Counted:
        """One pass, which counts the rows and may find none."""
        engine, shared = self.engine, self.engine.share(state)
        tree = self._tree(counting(reduction, with_masks), shared.handle)
        key = engine.checkpoint.key(self.identity, reduction, with_masks, shared.identity)
        return engine.compute(tree, [tree.root], tree.milestones, shared.identity and key)[0]

    def map(
        self,
        kernel: Kernel,
        state: Any,
        columns: Mapping[str, Column],
        tally: Tally | None = None,
        shards: Shards | None = None,
    ) -> Mapped:
        """One pass that gives each column for every row, and the `tally` of all blocks.

        If the job has an output, the workers write there what an earlier run has not.
        """
        engine, output, name = self.engine, self.engine.output, funcname(kernel)
        writer = output.writer(columns, self.plan.block_rows) if output else None
        tally, earlier = tally or Tally(_nothing), {}
        combine = partial(merge_counted, tally.combine)
        if output and writer and output.resumed:
            earlier = self._finished(writer, columns, tally)
        missing = [node for at, node in enumerate(self.nodes) if at not in earlier]
        sizes = [size for at, size in enumerate(self._sizes(1)) if at not in earlier]
        meter = Meter(engine.sources[0].n_rows, "samples")
        meter.skipped = meter.total - sum(sizes)
        shared = engine.share(state)
        arguments = shared.handle, kernel, columns, writer, tally
        if writer and not shards and not earlier:
            tree = self._tree(Reduction(name, _write, combine), *arguments)
            # A part that has reached the driver is not done again when its worker dies.
            parts, sizes = tree.milestones or [tree.root], self._sizes(tree.milestone_blocks)
            return Mapped({}, combine(engine.compute(tree, parts, meter=meter, sizes=sizes)).value)
        key = None
        if not writer and not shards and shared.identity:
            key = engine.checkpoint.key(self.identity, shared.identity, *arguments[1:])
        done: list[tuple[Results, Counted]] = []
        waves = shards.waves(self.graph, missing) if shards else [(dict(self.graph), missing)]
        for graph, nodes in waves:
            keys = [engine.task(graph, name, _map, node, *arguments) for node in nodes]
            done += engine.compute(graph, keys, (), key, meter, sizes[len(done) :][: len(keys)])
        names = () if writer else columns
        arrays = {name: np.concatenate([part[name] for part, _ in done]) for name in names}
        return Mapped(arrays, combine([*earlier.values(), *(found for _, found in done)]).value)

    def sample(self, size: int, seed: int, **odds: Any) -> Matrix:
        """One pass that draws rows, whatever the blocks. `odds` are those of a `Lottery`."""
        return self.counted_sample(size, seed, **odds)[0]

    def counted_sample(self, size: int, seed: int, **odds: Any) -> tuple[Matrix, int]:
        """The same, and how many rows the blocks hold. If they lack many, it takes two passes."""
        n_rows = self.engine.sources[0].n_rows
        drawn, count, _ = self._whole(SAMPLE, Lottery.among(n_rows, size, seed)._replace(**odds))
        if count < n_rows and drawn.rows.shape[0] < min(size, count) and "cutoff" not in odds:
            drawn = self.reduce(SAMPLE, Lottery.among(count, size, seed)._replace(**odds))
        return drawn.rows, count

    def take(self, numbers: np.ndarray) -> Matrix:
        """The rows that have these numbers, read from only the blocks that hold them.

        Rows that were passed over are left out, for which the numbers must ascend.
        """
        distinct, order = np.unique(numbers, return_inverse=True)
        holders, firsts = np.unique(distinct // self.plan.block_rows, return_index=True)
        engine, graph = self.engine, dict(self.graph)
        keys = [
            engine.task(graph, "take", Block.take, self.nodes[at], own)
            for at, own in zip(holders, np.split(distinct, firsts[1:]), strict=True)
        ]
        key = engine.checkpoint.key(self.identity, "take", distinct)
        rows = stacked(engine.compute(graph, keys, (), key))
        return rows if np.array_equal(distinct, numbers) else rows[order]

    def dense(self) -> Blocks:
        """The same blocks, which are read, sent and kept as they are, and made dense when used."""
        if not self.sparse:
            return self
        return replace(
            self, nodes=Rebuilt(dense_nodes(self.nodes), dense_nodes, self.nodes), sparse=False
        )

    def derive(self, kernel: Kernel, state: Any) -> Blocks:
        """The kernel's rows for each block, worked out again whenever a pass needs them."""
        shared = self.engine.share(state)
        nodes = [Task(None, _derive, kernel, node, shared.handle) for node in self.nodes]
        key = self.engine.checkpoint.key(self.identity, kernel, shared.identity)
        return replace(self, nodes=nodes, identity=shared.identity and key)

    def cached(self, row_bytes: int) -> Blocks | None:
        """Derived blocks, kept beside the job's own; None if there is no room."""
        engine, graph = self.engine, dict(self.graph)
        size, room = engine.sources[0].n_rows * row_bytes, sum(self.plan.cache_bytes)
        # Rows that are small beside the room are kept even if it is full. They save whole reads.
        if engine.data_bytes + size > room and size > _SMALL_SHARE * room:
            return None
        namer = engine.namer.branch()
        keys = [namer.task(graph, "derive", unchanged, node) for node in self.nodes]
        nodes = Rebuilt(engine.persist(graph, keys), _kept_nodes, keys[0][0], len(keys))
        return replace(self, graph={}, nodes=nodes)

    def beside(self, *arrays: np.ndarray) -> Blocks:
        """The blocks, each followed by its own rows of these per-sample arrays."""
        cuts = spans(len(arrays[0]), self.plan.block_rows)
        nodes = [
            Task(None, _beside, node, *(array[start:stop] for array in arrays))
            for node, (start, stop) in zip(self.nodes, cuts, strict=True)
        ]
        return replace(
            self, nodes=nodes, identity=self.engine.checkpoint.key(self.identity, arrays)
        )

    def _whole(self, reduction: Reduction, state: Any, with_masks: bool = False) -> Counted:
        if not (found := self.counted(reduction, state, with_masks)).n_rows:
            raise lack_of_data(self.engine.sources, self.mask, self.wanted)
        return found

    def _sizes(self, n_blocks: int) -> list[int]:
        """The rows in each run of that many blocks."""
        runs = spans(self.engine.sources[0].n_rows, n_blocks * self.plan.block_rows)
        return [stop - start for start, stop in runs]

    def _tree(self, reduction: Reduction, *arguments: Any) -> Tree:
        namer = self.engine.namer.branch()
        return Tree(Pass(namer.token, namer.release, self.nodes, self.graph, reduction, arguments))

    def _finished(
        self, writer: Writer, columns: Mapping[str, Column], tally: Tally
    ) -> dict[int, Counted]:
        """The tally of each block that the output holds whole, by the block's place."""
        engine, rows, needed = self.engine, self.plan.block_rows, tally.needs_rows
        graph, keys = dict(self.graph if needed else {}), []
        for first, last in spans(len(self.nodes), 1 if needed else _CHECKED_TOGETHER):
            starts, block = range(first * rows, last * rows, rows), self.nodes[first]
            checking = writer, starts, columns, tally, block if needed else None
            keys.append(engine.task(graph, "check", _check, *checking))
        found = {start // rows: each for run in engine.compute(graph, keys) for start, each in run}
        engine.progress.note(f"an earlier run finished {len(found)} block(s)")
        return found


def lack_of_data(
    sources: Sequence[Source], mask: Mask | None, wanted: np.ndarray | None
) -> BadValueError:
    name = "the data" if sources[1:] else sources[0].name
    sample = "sample" if wanted is None or wanted.all() else "labelled sample"
    if mask and mask.missing == "skip":
        return BadValueError(
            f"every {sample} of {name} lacks some value, so missing='skip' leaves none: "
            "missing='fill' (--missing fill) uses what they have"
        )
    return BadValueError(f"no {sample} of {name} has any data: every value is NaN")


def block_nodes(
    sources: Sequence[Source],
    block_rows: int,
    remote: bool,
    mask: Any,
    wanted: np.ndarray | None = None,
) -> tuple[Graph, list[GraphNode]]:
    """A node that makes each `Block`, and the graph that those nodes depend on.

    `mask` is a `Mask`, a reference to one, or None.
    """
    graph: Graph = {}
    columns = []
    for source in sources:
        needed, nodes = source.tasks(block_rows)
        graph |= needed
        # Each task must carry its own rows, not a reader that holds the whole array.
        columns.append(
            [DataNode(None, n({})) for n in nodes] if remote and source.on_driver else nodes
        )
    cuts = spans(sources[0].n_rows, block_rows)
    return graph, [
        Task(None, masked_block, mask, None if wanted is None else wanted[a:b], a, *views)
        for (a, b), *views in zip(cuts, *columns, strict=True)
    ]


def dense_nodes(nodes: Sequence[Any]) -> list[Any]:
    return [Task(None, dense_block, node) for node in nodes]


def dense_block(block: Block) -> Block:
    return block.holding(*map(as_dense, block.arrays))


def map_block(block: Block, state: Any, kernel: Kernel, columns: Mapping[str, Column]) -> Results:
    """Each column for every row of the store, and so with blanks for those passed over."""
    if block.n_rows:
        found = kernel(block, state)
    else:
        found = {name: np.empty((0, *c.axes.values()), c.dtype) for name, c in columns.items()}
    return {
        name: block.spread(np.asarray(found[name], column.dtype), column.blank)
        for name, column in columns.items()
    }


def extended(block: Block, *arrays: np.ndarray) -> Block:
    return block.holding(*block.arrays, *arrays)


def unchanged(block: Block) -> Block:
    return block


def _map(
    block: Block,
    state: Any,
    kernel: Kernel,
    columns: Mapping[str, Column],
    writer: Writer | None,
    tally: Tally,
) -> tuple[Results, Counted]:
    results = map_block(block, state, kernel, columns)
    if writer:
        writer(block.start, results)
    return {} if writer else results, _tallied(tally, block, results)


def _tallied(tally: Tally, block: Block | None, results: Results) -> Counted:
    if block is None:
        return Counted(tally.block(None, results), len(next(iter(results.values()))))
    own = {name: block.among(values) for name, values in results.items()}
    return Counted(tally.block(block, own) if block.n_rows else None, block.n_rows)


def _write(*arguments: Any) -> Any:
    return _map(*arguments)[1]


def _check(
    writer: Writer, starts: range, columns: Mapping[str, Column], tally: Tally, block: Block | None
) -> list[tuple[int, Counted]]:
    written = ((start, writer.read_back(start, columns)) for start in starts)
    return [(start, _tallied(tally, block, found)) for start, found in written if found is not None]


def _nothing(*_: Any) -> int:
    return 0


def _derive(kernel: Kernel, block: Block, state: Any) -> Block:
    return block.holding(kernel(block, state)) if block.n_rows else block


def _beside(block: Block, *arrays: np.ndarray) -> Block:
    return extended(block, *map(block.among, arrays))


def _kept_nodes(name: str, count: int) -> list[Any]:
    return [TaskRef((name, at)) for at in range(count)]


def _kept_and_read_nodes(kept: tuple[str, int], reading: tuple[Any, ...]) -> list[Any]:
    return _kept_nodes(*kept) + block_nodes(*reading)[1][kept[1] :]
