"""A model that no one worker can hold: each keeps some shards, and every block visits them all."""

import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from dask.task_spec import DataNode, List, Task
from dask.utils import format_bytes

from dasksub.data.source import Graph
from dasksub.engine.blocks import extended
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Division, Step
from dasksub.engine.mask import Mask
from dasksub.engine.plan import Worker
from dasksub.errors import NotEnoughMemoryError

# Above this share of its limit a worker spills, and would read its shards back for every block.
_RESIDENT_SHARE = 0.7
# What is computed for one block is kept to this size, unless that is too few rows for GEMM. Then
# it gets up to the second number of rows if there is room, and at least the first.
_BLOCK_BYTES, _FEW_ROWS = 48 << 20, (16, 128)
# Blocks in flight for each thread: enough to hide the waits, and so few that their partial
# results stay small and the scheduler sees no gain in moving shards.
_WAVE_BLOCKS = 3


def _room(worker: Worker, task_bytes: int) -> int:
    return max(0, int(_RESIDENT_SHARE * worker.limit) - worker.used - worker.threads * task_bytes)


def fits_each(workers: Sequence[Worker], nbytes: int, task_bytes: int) -> bool:
    """Whether every worker has room for a whole model, of which a third again is in transit."""
    return all(4 * nbytes <= 3 * _room(worker, task_bytes) for worker in workers)


class Shards:
    """Sends each shard to one worker, once. Each worker's share is in proportion to its room."""

    def __init__(
        self, engine: Engine, division: Division, workers: Sequence[Worker], mask: Mask | None
    ) -> None:
        """The `mask` is for blocks that come as they are stored."""
        sizes = [np.array([sys.getsizeof(shard) for shard in s.shards]) for s in division.stages]
        total, threads = int(sum(map(np.sum, sizes))), np.array([w.threads for w in workers])
        spare = (sum(_room(worker, 0) for worker in workers) - total) // int(threads.sum())
        rows = min(
            spare // division.row_bytes, max(_BLOCK_BYTES // division.row_bytes, _FEW_ROWS[1])
        )
        self.block_rows = max(rows, _FEW_ROWS[0])
        work = self.block_rows * division.row_bytes
        rooms = np.array([_room(worker, work) for worker in workers], float)
        if total > rooms.sum():
            raise NotEnoughMemoryError(
                f"the model takes {format_bytes(total)}, but {len(workers)} worker(s) have room "
                f"for {format_bytes(int(rooms.sum()))} between them: add workers or memory"
            )
        # Of a worker's memory, for each of its threads.
        self.task_bytes = work // 2 + int((total * rooms / rooms.sum() / threads).min())
        self._engine, self._finish = engine, division.finish
        self._mask = engine.share(mask).handle if mask else None
        self._wave = _WAVE_BLOCKS * int(threads.min())
        self._stages: list[tuple[Step, dict[str, list[Any]]]] = []
        for (prepare, shards), size in zip(division.stages, sizes, strict=True):
            middles = (np.cumsum(size) - size / 2) / size.sum()
            homes = np.searchsorted(np.cumsum(rooms)[:-1] / rooms.sum(), middles)
            held: dict[str, list[Any]] = {}
            for shard, home in zip(shards, homes, strict=True):
                key, address = engine.key("shard"), workers[home].address
                handles = engine.persist({key: DataNode(key, shard)}, [key], address)
                held.setdefault(address, []).extend(handles)
            self._stages.append((prepare, held))
        engine.progress.note(
            f"the model, {format_bytes(total)}, is in parts on {len(held)} workers"
        )

    def waves(self, graph: Graph, nodes: Sequence[Any]) -> Iterator[tuple[Graph, list[Any]]]:
        """A few of the blocks at a time, each with its scores as a last array."""
        engine = self._engine
        for first in range(0, len(nodes), self._wave):
            reads = dict(graph)
            keys = [
                engine.task(reads, "read", _with_usable, node, self._mask)
                for node in nodes[first : first + self._wave]
            ]
            blocks = engine.runner.persist(reads, keys)
            earlier: list[list[Any]] = [[] for _ in blocks]
            for prepare, held in self._stages:
                results = []
                for address, shards in held.items():
                    visits: Graph = {}
                    keys = [
                        engine.task(
                            visits, "visit", _visit, prepare, List(*shards), block, List(*past)
                        )
                        for block, past in zip(blocks, earlier, strict=True)
                    ]
                    results.append(engine.runner.persist(visits, keys, address))
                for past, stage in zip(earlier, zip(*results, strict=True), strict=True):
                    past.append(List(*stage))
            yield (
                {},
                [
                    Task(None, _scored, self._finish, block, List(*past))
                    for block, past in zip(blocks, earlier, strict=True)
                ],
            )


def _with_usable(block: Block, mask: Mask | None) -> tuple[Block, Block]:
    return block, mask.apply(block) if mask else block


def _call(step: Step, usable: Block, earlier: Sequence[Sequence[Sequence[Any]]]) -> Any:
    rows: Any = usable.rows
    return step(rows, [[result for worker in stage for result in worker] for stage in earlier])


def _visit(
    prepare: Step, shards: Sequence[Callable[[Any], Any]], both: tuple[Block, Block], earlier: Any
) -> list[Any]:
    if not both[1].n_rows:
        return []
    prepared = _call(prepare, both[1], earlier)
    return [shard(prepared) for shard in shards]


def _scored(finish: Step, both: tuple[Block, Block], earlier: Any) -> Block:
    """A row that the mask passes over has NaN for its scores."""
    block, usable = both
    scores = _call(finish, usable, earlier) if usable.n_rows else np.empty((0, 1))
    return extended(block, block.among(usable.spread(scores, np.nan)))
