"""What the engine needs of a place to run task graphs, and the one made of local threads."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import dask
import dask.threaded
from dask.task_spec import DataNode

from dasksub.data.source import Graph
from dasksub.engine.blas import blas_threads, thread_limit
from dasksub.engine.compat import host_memory
from dasksub.engine.plan import Worker

# Is given a key that has finished, and a function that fetches its value.
OnDone = Callable[[Any, Callable[[], Any]], None]


class Runner(Protocol):
    remote: bool

    def workers(self, expected_bytes: int) -> list[Worker]:
        """Who will do a job of about that size, and the memory that each has."""

    def compute(
        self,
        graph: Graph,
        keys: Sequence[Any],
        on_done: OnDone | None,
        milestones: Sequence[Any] = (),
    ) -> list[Any]:
        """The values of the keys. `on_done` hears of each, and of milestones on the way."""

    def persist(self, graph: Graph, keys: Sequence[Any], worker: str | None = None) -> list[Any]:
        """Keep the keys' values, as handles that later tasks can take as arguments."""

    def close(self) -> None: ...


def local_threads() -> int:
    """Dask's own setting comes first: with it, one BLAS thread is usually meant for each task."""
    return int(dask.config.get("num_workers", None) or thread_limit())


def this_process(threads: int, expected_bytes: int) -> Worker:
    """This process as a worker, within its container's limit if it has one."""
    if expected_bytes < 64 << 20:  # fits anywhere, and is not worth importing `distributed` for
        return Worker("this process", threads, threads << 30, 0)
    import psutil

    used = psutil.Process().memory_info().rss
    limit = min(host_memory(), used + psutil.virtual_memory().available)
    return Worker("this process", threads, limit, used)


class ThreadRunner:
    remote = False

    def __init__(self) -> None:
        self._threads = local_threads()
        self._pool = ThreadPoolExecutor(self._threads, thread_name_prefix="dasksub")

    def workers(self, expected_bytes: int) -> list[Worker]:
        return [this_process(self._threads, expected_bytes)]

    def compute(
        self,
        graph: Graph,
        keys: Sequence[Any],
        on_done: OnDone | None,
        milestones: Sequence[Any] = (),
    ) -> list[Any]:
        if len(keys) == 1 and not graph[keys[0]].dependencies:
            value = graph[keys[0]]()
            if on_done:
                on_done(keys[0], lambda: value)
            return [value]
        watched = {*keys, *milestones}

        def after_task(key: Any, value: Any, *_: Any) -> None:
            if on_done and key in watched:
                on_done(key, lambda: value)

        callbacks = [(None, None, None, after_task, None)]
        with blas_threads(1):
            return list(dask.threaded.get(graph, list(keys), pool=self._pool, callbacks=callbacks))

    def persist(self, graph: Graph, keys: Sequence[Any], worker: str | None = None) -> list[Any]:
        return [DataNode(None, value) for value in self.compute(graph, keys, None)]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def current_client() -> Any:
    """The default Dask client, unless this is itself a task, which must not wait on others."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        try:
            return distributed.default_client()
        except ValueError:
            pass
    return None
