"""A pass over every pair of blocks, in bounded memory.

Each thread keeps a panel of as many blocks as it has room for, and the blocks that follow stream
past it. When all have passed, the next wave of panels is loaded. Data that fits is read a few
times, and larger data once more for each panel. Tasks keep no state, so any can be run again.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
from dask.task_spec import DataNode, GraphNode

from dasksub.data.source import Graph, spans
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Block, Kernel, Needs, Stream
from dasksub.engine.mask import STRICT, Mask
from dasksub.engine.plan import Worker, plan_blocks
from dasksub.engine.progress import Meter

# Of a thread's room for blocks. A panel is in constant use, so it must never have to spill.
_PANEL_SHARE = 0.75
# Larger panels would save little more reading.
_LARGEST_PANEL = 1 << 30
# Every worker meets every block, so blocks are kept only if each worker can hold them all.
_KEPT_SHARE = 0.2
# The bytes that stream past a panel in one task.
_STRETCH_BYTES = 256 << 20
_LEAST_BLOCK_BYTES = 1 << 20

Span = tuple[int, int]


class Notes(NamedTuple):
    handles: list[Any]
    identity: str | None


class _Unread(NamedTuple):
    read: Callable[[], Block]


@dataclass(frozen=True)
class BlockPairs:
    blocks: Blocks
    threads: tuple[str, ...]  # each one's worker
    panel_bytes: int
    present: np.ndarray  # whether the blocks hold each of the store's rows

    @classmethod
    def of(
        cls, engine: Engine, needs: Needs, mask: Mask = STRICT, wanted: np.ndarray | None = None
    ) -> BlockPairs:
        """Cut the engine's source into blocks that suit such passes, or refuse the job."""
        source = engine.sources[0]
        workers = engine.runner.workers(engine.data_bytes + needs.task + source.n_rows * needs.row)
        keep = engine.data_bytes < _KEPT_SHARE * min(worker.limit for worker in workers)
        keep |= engine.runner.remote and source.on_driver
        block_rows = _as_before(engine, ("pair rows", needs), _block_rows(engine, needs, workers))
        blocks = engine.blocks(needs, cache=keep, block_rows=block_rows, mask=mask, wanted=wanted)
        rooms = zip(blocks.plan.cache_bytes, workers, strict=True)
        kept = min(keep * engine.data_bytes, max(blocks.plan.cache_bytes) // 2)
        room = min((room - kept) / worker.threads for room, worker in rooms)
        # Blocks that a task does not read itself all arrive before the panel is built from them.
        room /= 2 if blocks.graph else 1
        threads = tuple(worker.address for worker in workers for _ in range(worker.threads))
        panel_bytes = min(_LARGEST_PANEL, int(_PANEL_SHARE * room))
        panel_bytes = _as_before(engine, ("panel bytes", needs), panel_bytes)
        return cls(blocks, threads, panel_bytes, blocks.presence())

    def numbers_in(self, span: Span) -> np.ndarray:
        """Those of the rows that a block holds."""
        return span[0] + np.flatnonzero(self.present[slice(*span)])

    def _occupied(self) -> tuple[list[Any], list[Span]]:
        """The blocks that hold any rows, and their spans. The others are not read again."""
        rows = spans(len(self.present), self.blocks.plan.block_rows)
        places = [at for at, span in enumerate(rows) if self.present[slice(*span)].any()]
        return [self.blocks.nodes[at] for at in places], [rows[at] for at in places]

    def notes(self, kernel: Kernel, state: Any) -> Notes:
        """One pass whose small results stay on the workers, to travel with their blocks."""
        engine, graph, nodes = self.blocks.engine, dict(self.blocks.graph), self._occupied()[0]
        shared = engine.share(state)
        keys = [engine.task(graph, kernel.__name__, kernel, node, shared.handle) for node in nodes]
        return Notes(engine.persist(graph, keys), engine.checkpoint.key(shared.identity, kernel))

    def sweep(
        self,
        hold: Callable[[Stream, int, Any], Any],
        meet: Callable[[Any, Stream, Any, Any], Any],
        state: Any,
        *,
        brief: Callable[[Sequence[Span], Sequence[Span]], Any],
        held_row_bytes: int,
        notes: Notes | None = None,
    ) -> Iterator[Any]:
        """Yield results that cover each pair of blocks i <= j once, with i in the panel.

        `hold(stream, n_rows, state)` builds a panel, and `meet(panel, stream, briefing, state)`
        gives a result. A briefing is `brief(rows held, rows passing)`. It is made on the driver as
        late as possible, so it can use earlier results.
        """
        engine, (nodes, rows) = self.blocks.engine, self._occupied()
        source, block_rows = engine.sources[0], self.blocks.plan.block_rows
        shared, known = engine.share(state)
        bases = [self.blocks.identity, known, *([notes.identity] if notes else [])]
        identity = engine.checkpoint.key(known if all(bases) else None, bases, hold, meet)
        depth = max(1, self.panel_bytes // (block_rows * held_row_bytes))
        length = max(
            1, min(_STRETCH_BYTES, self.panel_bytes // 3) // block_rows // source.row_bytes
        )
        waves = [range(*wave) for wave in spans(len(nodes), depth * len(self.threads))]
        meter = Meter(sum(len(nodes) - wave.start for wave in waves))

        def stream(members: Iterable[int]) -> list[Any]:
            return [
                x for at in members for x in (_deferred(nodes[at]), notes and notes.handles[at])
            ]

        def load(members: Sequence[int], graph: Graph) -> Any:
            n_rows = sum(len(self.numbers_in(rows[at])) for at in members)
            return engine.task(graph, "panel", _hold, hold, n_rows, shared, *stream(members))

        def pass_by(stretch: range, dealt: Mapping[int, list[int]]) -> list[Any]:
            graph, keys, briefings = dict(self.blocks.graph), [], []
            for thread, held in dealt.items():
                if passing := [at for at in stretch if at >= held[0]]:
                    briefing = brief([rows[at] for at in held], [rows[at] for at in passing])
                    briefings.append((held, passing, briefing))
                    arguments = meet, panels[thread], briefing, shared, *stream(passing)
                    keys.append(engine.task(graph, meet.__name__, _meet, *arguments))
            # One milestone, so that progress is counted by stretch and not by thread.
            return engine.compute(graph, keys, keys[:1], engine.checkpoint.key(identity, briefings))

        panels: dict[int, Any] = {}
        for wave in waves:
            dealt = _deal(wave, len(self.threads))
            try:
                for worker in dict.fromkeys(self.threads[thread] for thread in dealt):
                    graph = dict(self.blocks.graph)
                    own = [thread for thread in dealt if self.threads[thread] == worker]
                    keys = [load(dealt[thread], graph) for thread in own]
                    panels.update(zip(own, engine.runner.persist(graph, keys, worker), strict=True))
                for first in range(wave.start, len(nodes), length):
                    stretch = range(first, min(first + length, len(nodes)))
                    yield from pass_by(stretch, dealt)
                    meter.done += len(stretch)
                    engine.progress.advance(meter)
            finally:
                while panels and engine.runner.remote:
                    panels.popitem()[1].release()
                panels.clear()


def _as_before(engine: Engine, identity: Any, size: int) -> int:
    """A job that continues keeps its sizes if they still about fit, to find its checkpoints."""
    earlier = engine.as_before(identity, size)
    return earlier if earlier <= 1.2 * size else size


def _block_rows(engine: Engine, needs: Needs, workers: Sequence[Worker]) -> int:
    """Two blocks or more for each thread, since an early block meets more than a late one."""
    source = engine.sources[0]
    usual = plan_blocks(engine.sources, needs, workers, cache=False).block_rows
    even = math.ceil(source.n_rows / (2 * sum(worker.threads for worker in workers)))
    even = max(even, _LEAST_BLOCK_BYTES // max(source.row_bytes, needs.row))
    whole_chunks = source.grain if 4 * source.grain <= even else 1
    return min(usual, math.ceil(even / whole_chunks) * whole_chunks)


def _deal(wave: range, n_threads: int) -> dict[int, list[int]]:
    """Deal blocks back and forth, which evens out the threads' work."""
    dealt: dict[int, list[int]] = {}
    turns = cycle([*range(n_threads), *reversed(range(n_threads))])
    for thread, at in zip(islice(turns, len(wave)), wave, strict=True):
        dealt.setdefault(thread, []).append(at)
    return dealt


def _deferred(node: Any) -> Any:
    alone = isinstance(node, GraphNode) and not node.dependencies
    return DataNode(None, _Unread(node)) if alone else node


def _stream(items: Sequence[Any]) -> Stream:
    for block, note in zip(items[::2], items[1::2], strict=True):
        yield block.read() if isinstance(block, _Unread) else block, note


def _hold(hold: Callable[..., Any], n_rows: int, state: Any, *items: Any) -> Any:
    return hold(_stream(items), n_rows, state)


def _meet(meet: Callable[..., Any], panel: Any, briefing: Any, state: Any, *items: Any) -> Any:
    return meet(panel, _stream(items), briefing, state)
