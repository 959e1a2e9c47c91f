"""Blocks that are made from a job's blocks: on the fly, or as state carried from pass to pass."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from dasksub.data.location import Location
from dasksub.data.source import Graph
from dasksub.engine.blocks import Block, Blocks, make_block

Arrays = tuple[np.ndarray, ...]
# A dead worker costs at most this many steps of its blocks.
_STEPS_PER_SNAPSHOT = 25


def mapped(blocks: Blocks, kernel: Callable[[Block, Any], np.ndarray], state: Any) -> Blocks:
    """The kernel's rows for each block, worked out again whenever a pass needs them."""
    shared = blocks.engine.share(state).handle
    return replace(blocks, nodes=[Task(None, _map, kernel, node, shared) for node in blocks.nodes])


class Carried:
    """Arrays with a row for each sample, which stay on the workers and change with each step.

    Dask recovers a lost result by running all that led to it. So on a cluster the arrays are
    parked in a scratch folder now and then, and the chain of tasks starts afresh from there.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._engine = blocks, blocks.engine
        self._nodes: list[Any] = [None] * len(blocks.nodes)
        self._steps = 0
        self._scratch: Location | None = None
        self._parked: list[str] = []

    def __enter__(self) -> Self:
        if self._engine.runner.remote:
            output = self._engine.output
            folder = output.staging.suffixed("/state") if output else None
            self._scratch = folder or Location.of(tempfile.mkdtemp(prefix="dasksub-"))
            if folder is None and not self._all_workers_see(self._scratch):
                self.__exit__()
                self._engine.progress.note(
                    "the workers share no folder, so a lost one will replay its blocks from the "
                    "start: pass out= on shared storage"
                )
        return self

    def __exit__(self, *_: object) -> None:
        self._nodes = []
        if self._scratch is not None:
            filesystem, path = self._scratch.filesystem()
            with suppress(FileNotFoundError):
                filesystem.rm(path, recursive=True)
            self._scratch = None

    def step(self, kernel: Callable[..., Arrays], *states: Any) -> None:
        """Replace each block's arrays, at first None, with `kernel(block, arrays, *states)`."""
        if self._scratch and self._steps and self._steps % _STEPS_PER_SNAPSHOT == 0:
            self._snapshot(self._scratch)
        engine, graph = self._engine, dict(self._blocks.graph)
        shared = [engine.share(state).handle for state in states]
        keys = [
            engine.task(graph, kernel.__name__, kernel, block, arrays, *shared)
            for block, arrays in zip(self._blocks.nodes, self._nodes, strict=True)
        ]
        self._nodes = engine.runner.persist(graph, keys)
        self._steps += 1

    def reduce(self, kernel: Callable[[Block, Any], Any], state: Any) -> Any:
        """Add up a kernel's results over blocks whose views are the rows and then the arrays."""
        pairs = zip(self._blocks.nodes, self._nodes, strict=True)
        joined = replace(self._blocks, nodes=[Task(None, _join, *pair) for pair in pairs])
        return joined.reduce(kernel, state)

    def _all_workers_see(self, folder: Location) -> bool:
        engine, answers = self._engine, []
        graph: Graph = {}
        for worker in engine.runner.workers(0):
            key = engine.key("exists")
            answers += engine.runner.persist({key: Task(key, folder.exists)}, [key], worker.address)
        key = engine.task(graph, "all", _all, *answers)
        return bool(engine.runner.compute(graph, [key], None)[0])

    def _snapshot(self, folder: Location) -> None:
        engine = self._engine
        graph: Graph = {}
        files = [folder.suffixed(f"/{self._steps}-{at}.npz") for at in range(len(self._nodes))]
        pairs = zip(files, self._nodes, strict=True)
        engine.runner.compute(graph, [engine.task(graph, "park", _park, *p) for p in pairs], None)
        self._nodes = [Task(None, _unpark, file) for file in files]
        for stale in self._parked:
            folder.filesystem()[0].rm_file(stale)
        self._parked = [file.filesystem()[1] for file in files]


def _map(kernel: Callable[[Block, Any], np.ndarray], block: Block, state: Any) -> Block:
    return make_block(block.start, False, kernel(block, state))


def _join(block: Block, arrays: Arrays) -> Block:
    return make_block(block.start, False, *block.views, *arrays)


def _all(*answers: bool) -> bool:
    return all(answers)


def _park(file: Location, arrays: Arrays) -> None:
    filesystem, path = file.filesystem()
    if file.is_local:
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    with filesystem.open(path, "wb") as stream:
        np.savez(stream, *arrays)


def _unpark(file: Location) -> Arrays:
    filesystem, path = file.filesystem()
    with filesystem.open(path, "rb") as stream, np.load(stream, allow_pickle=False) as parked:
        return tuple(parked.values())
