"""Blocks that are made from a job's blocks: on the fly, or as state carried from pass to pass."""

import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from dasksub.data import folders
from dasksub.data.destination import WORKING
from dasksub.data.location import Location
from dasksub.data.source import Graph
from dasksub.engine.blocks import Block, Blocks, make_block
from dasksub.errors import InputError

Arrays = tuple[np.ndarray, ...]
# A dead worker costs at most this many steps of its blocks.
_STEPS_PER_SNAPSHOT = 25
# Threads do not die, so they park only for the checkpoint's sake, and less often.
_INTERVALS_PER_SNAPSHOT = 12


def mapped(blocks: Blocks, kernel: Callable[[Block, Any], np.ndarray], state: Any) -> Blocks:
    """The kernel's rows for each block, worked out again whenever a pass needs them."""
    shared = blocks.engine.share(state).handle
    return replace(blocks, nodes=[Task(None, _map, kernel, node, shared) for node in blocks.nodes])


class Carried:
    """Arrays with a row for each sample, which stay on the workers and change with each step.

    Dask recovers a lost result by running all that led to it. So the arrays are parked in files
    now and then, and the chain of tasks starts afresh from there. Where those lie in the job's
    checkpoint, a job that continues skips every step before them.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._engine, self._journal = (
            blocks,
            blocks.engine,
            blocks.engine.replay.journal,
        )
        self._nodes: list[Any] = [None] * len(blocks.nodes)
        # Steps wait until a result is wanted that the checkpoint lacks.
        self._waiting: list[tuple[Callable[..., Arrays], tuple[Any, ...]]] = []
        self._lineage = self._engine.replay.digest(list(blocks.nodes))
        self._steps, self._parked_at = 0, time.monotonic()
        self._parked: list[Location] = []
        self._checkpointed = False
        self._scratch: Location | None = None

    def __enter__(self) -> Self:
        self._checkpointed = self._lineage is not None and self._workers_share_the_journal()
        if self._engine.runner.remote and not self._checkpointed:
            output = self._engine.output
            folder = output.staging / f"{WORKING}state" if output else None
            self._scratch = folder or Location.of(tempfile.mkdtemp(prefix="dasksub-"))
            if folder is None and not self._all_workers_see(self._scratch):
                self.__exit__(None)
                self._engine.progress.note(
                    "the workers share no folder, so a lost one will replay its blocks from the "
                    "start: pass out= on shared storage"
                )
        return self

    def __exit__(self, *_: object) -> None:
        self._nodes = []
        if self._scratch is not None:
            with suppress(FileNotFoundError):
                folders.remove(self._scratch)
            self._scratch = None

    def step(self, kernel: Callable[..., Arrays], *states: Any) -> None:
        """Replace each block's arrays, at first None, with `kernel(block, arrays, *states)`."""
        if self._steps and self._steps % _STEPS_PER_SNAPSHOT == 0:
            self._park_or_skip_ahead()
        self._waiting.append((kernel, states))
        self._lineage = self._lineage and self._engine.replay.digest(
            (self._lineage, kernel, states)
        )
        self._steps += 1

    def reduce(self, kernel: Callable[[Block, Any], Any], state: Any) -> Any:
        """Add up a kernel's results over blocks whose views are the rows and then the arrays."""

        def one_pass() -> Any:
            self._catch_up()
            pairs = zip(self._blocks.nodes, self._nodes, strict=True)
            joined = replace(self._blocks, nodes=[Task(None, _join, *pair) for pair in pairs])
            return joined.reduce(kernel, state)

        if self._lineage is None:
            return one_pass()
        return self._engine.remembered((self._lineage, kernel, state), one_pass)

    def _catch_up(self) -> None:
        engine = self._engine
        while self._waiting:
            kernel, states = self._waiting.pop(0)
            graph, shared = dict(self._blocks.graph), [engine.share(s).handle for s in states]
            keys = [
                engine.task(graph, kernel.__name__, kernel, block, arrays, *shared)
                for block, arrays in zip(self._blocks.nodes, self._nodes, strict=True)
            ]
            self._nodes = engine.runner.persist(graph, keys)
            for node in self._nodes:  # or else a pass would hash the arrays themselves
                engine.replay.assign(node.key, None)

    def _park_or_skip_ahead(self) -> None:
        blocks, journal = range(len(self._nodes)), self._journal
        if self._scratch:
            self._park([self._scratch.suffixed(f"/{self._steps}-{at}.npz") for at in blocks])
        elif self._checkpointed:
            name = self._lineage or uuid.uuid4().hex
            journal.make_folder()
            files = [journal.file(f"{name}-{at}") for at in blocks]
            slow = time.monotonic() > self._parked_at + _INTERVALS_PER_SNAPSHOT * journal.interval
            if self._lineage in journal and all(file.exists() for file in files):
                self._start_from(files)
            elif not self._waiting and (slow or self._engine.runner.remote):
                self._park(files)

    def _park(self, files: list[Location]) -> None:
        self._catch_up()
        engine = self._engine
        graph: Graph = {}
        pairs = zip(files, self._nodes, strict=True)
        engine.runner.compute(graph, [engine.task(graph, "park", _park, *p) for p in pairs], None)
        if self._checkpointed and self._lineage:
            self._journal.record(self._lineage, "parked")
            self._journal.flush()
        self._start_from(files)

    def _start_from(self, files: list[Location]) -> None:
        for stale in self._parked:
            _discard(stale)
        self._nodes = [Task(None, _unpark, file) for file in files]
        self._parked, self._parked_at, self._waiting = files, time.monotonic(), []

    def _workers_share_the_journal(self) -> bool:
        if not self._engine.runner.remote:
            return True
        probe = self._journal.file(uuid.uuid4().hex)
        try:
            self._journal.make_folder()
            _park(probe, ())
            return self._all_workers_see(probe)
        except OSError:
            return False
        finally:
            _discard(probe)

    def _all_workers_see(self, folder: Location) -> bool:
        engine, answers = self._engine, []
        graph: Graph = {}
        for worker in engine.runner.workers(0):
            key = engine.key("exists")
            answers += engine.runner.persist({key: Task(key, folder.exists)}, [key], worker.address)
        key = engine.task(graph, "all", _all, *answers)
        return bool(engine.runner.compute(graph, [key], None)[0])


def _map(kernel: Callable[[Block, Any], np.ndarray], block: Block, state: Any) -> Block:
    return make_block(block.start, False, kernel(block, state))


def _join(block: Block, arrays: Arrays) -> Block:
    return make_block(block.start, False, *block.views, *arrays)


def _all(*answers: bool) -> bool:
    return all(answers)


def _park(file: Location, arrays: Arrays) -> None:
    filesystem, path = file.filesystem()
    file.parent.make_folder()
    with filesystem.open(path, "wb") as stream:
        np.savez(stream, *arrays)


def _unpark(file: Location) -> Arrays:
    filesystem, path = file.filesystem()
    try:
        with filesystem.open(path, "rb") as stream, np.load(stream, allow_pickle=False) as parked:
            return tuple(parked.values())
    except (zipfile.BadZipFile, ValueError, EOFError):
        raise InputError(f"{file} is damaged: delete it, and run the job again") from None


def _discard(file: Location) -> None:
    filesystem, path = file.filesystem()
    with suppress(OSError):
        filesystem.rm_file(path)
