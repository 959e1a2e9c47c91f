"""State with a row for each sample, which an iterative solver carries from pass to pass."""

import tempfile
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from dask.task_spec import Task

from dasksub.data import folders
from dasksub.data.destination import WORKING
from dasksub.data.location import Location, redact
from dasksub.data.source import Graph
from dasksub.engine.blocks import Blocks, extended
from dasksub.engine.core import Shared
from dasksub.engine.kernels import Block, Reduction
from dasksub.engine.progress import logger
from dasksub.errors import InputError

Arrays = tuple[np.ndarray, ...]
# A dead worker costs at most this many steps of its blocks.
_STEPS_PER_SNAPSHOT = 25
# Threads do not die, so they take snapshots only for the checkpoint's sake, and less often.
_INTERVALS_PER_SNAPSHOT = 12


class BlockIterates:
    """Arrays with a row for each sample, which stay on the workers and change with each step.

    Dask recovers a lost result by running all that led to it. So the arrays are saved in files
    now and then, and the chain of tasks starts afresh from there. Where those lie in the job's
    checkpoint, a job that continues skips every step before them.
    """

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._engine = blocks, blocks.engine
        self._checkpoint = blocks.engine.checkpoint
        self._nodes: list[Any] = [None] * len(blocks.nodes)
        # Steps wait until a result is wanted that the checkpoint lacks.
        self._waiting: list[tuple[Callable[..., Arrays], tuple[Any, ...]]] = []
        self._identity = blocks.identity
        self._steps, self._saved_at = 0, time.monotonic()
        self._saved: list[Location] = []
        self._checkpointed = False
        self._scratch: Location | None = None

    def __enter__(self) -> Self:
        self._checkpointed = self._identity is not None and self._workers_share_the_checkpoint()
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
            folders.remove(self._scratch)
            self._scratch = None

    def step(self, kernel: Callable[..., Arrays], *states: Any) -> None:
        """Replace each block's arrays, at first None, with `kernel(block, arrays, *states)`."""
        if self._steps and self._steps % _STEPS_PER_SNAPSHOT == 0:
            self._snapshot_or_skip_ahead()
        self._waiting.append((kernel, states))
        for state in states:
            self._identity = self._following(kernel, state)
        self._steps += 1

    def reduce(self, reduction: Reduction, state: Any) -> Any:
        """One pass over blocks that hold the rows and then the arrays."""

        def one_pass() -> Any:
            self._catch_up()
            pairs = zip(self._blocks.nodes, self._nodes, strict=True)
            nodes = [Task(None, _join, *pair) for pair in pairs]
            return replace(self._blocks, nodes=nodes, identity=None).reduce(reduction, state)

        return self._checkpoint.remembered(self._following(reduction, state), one_pass)

    def _following(self, work: Any, state: Any) -> str | None:
        if isinstance(state, Shared):
            return state.identity and self._checkpoint.key(self._identity, work, state.identity)
        return self._checkpoint.key(self._identity, work, state)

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

    def _snapshot_or_skip_ahead(self) -> None:
        blocks, checkpoint = range(len(self._nodes)), self._checkpoint
        if self._scratch:
            self._snapshot([self._scratch.suffixed(f"/{self._steps}-{at}.npz") for at in blocks])
        elif self._checkpointed:
            name = self._identity or uuid.uuid4().hex
            checkpoint.make_folder()
            files = [checkpoint.file(f"{name}-{at}") for at in blocks]
            slow = time.monotonic() > self._saved_at + _INTERVALS_PER_SNAPSHOT * checkpoint.interval
            if self._identity in checkpoint and all(file.exists() for file in files):
                self._start_from(files)
            elif not self._waiting and (slow or self._engine.runner.remote):
                self._snapshot(files)

    def _snapshot(self, files: list[Location]) -> None:
        self._catch_up()
        engine = self._engine
        graph: Graph = {}
        pairs = zip(files, self._nodes, strict=True)
        engine.runner.compute(
            graph, [engine.task(graph, "snapshot", _save, *p) for p in pairs], None
        )
        if self._checkpointed and self._identity:
            self._checkpoint.record(self._identity, "saved")
            self._checkpoint.flush()
        self._start_from(files)

    def _start_from(self, files: list[Location]) -> None:
        for stale in self._saved:
            _discard(stale)
        self._nodes = [Task(None, _load, file) for file in files]
        self._saved, self._saved_at, self._waiting = files, time.monotonic(), []

    def _workers_share_the_checkpoint(self) -> bool:
        if not self._engine.runner.remote:
            return True
        probe = self._checkpoint.file(uuid.uuid4().hex)
        try:
            self._checkpoint.make_folder()
            _save(probe, ())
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


def _join(block: Block, arrays: Arrays) -> Block:
    return extended(block, *arrays)


def _all(*answers: bool) -> bool:
    return all(answers)


def _save(file: Location, arrays: Arrays) -> None:
    filesystem, path = file.filesystem()
    file.parent.make_folder()
    with filesystem.open(path, "wb") as stream:
        np.savez(stream, *arrays)


def _load(file: Location) -> Arrays:
    filesystem, path = file.filesystem()
    try:
        with filesystem.open(path, "rb") as stream, np.load(stream, allow_pickle=False) as saved:
            return tuple(saved.values())
    except zipfile.BadZipFile, ValueError, EOFError:
        raise InputError(f"{file} is damaged: delete it, and run the job again") from None


def _discard(file: Location) -> None:
    filesystem, path = file.filesystem()
    try:
        filesystem.rm_file(path)
    except OSError as error:  # it goes with its folder
        logger.debug("cannot remove %s: %s", file, redact(str(error)))
