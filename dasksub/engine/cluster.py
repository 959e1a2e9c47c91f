"""Task graphs on a Dask client, after a check that its workers can do the job."""

import warnings
from collections.abc import Sequence
from typing import Any

import dask
import dask.config
import psutil
from dask.utils import parse_timedelta
from distributed import Client, as_completed
from distributed.system import MEMORY_LIMIT

import dasksub
from dasksub.data.location import Location
from dasksub.data.source import Graph
from dasksub.engine.plan import Worker
from dasksub.engine.progress import Progress
from dasksub.engine.runners import OnDone
from dasksub.errors import InputError

# NumPy, SciPy, Zarr and Numba's compiler, which a fresh worker has yet to load.
_LIBRARY_BYTES = 250 << 20


def _describe(locations: Sequence[Location], dask_worker: Any) -> tuple[str, list[str], Worker]:
    """Runs on each worker: its release, the stores that it cannot see, and its memory."""
    unseen = [str(location) for location in locations if not location.exists()]
    used = psutil.Process().memory_info().rss - dask_worker.state.nbytes
    worker = Worker(
        dask_worker.address,
        dask_worker.state.nthreads,
        dask_worker.memory_manager.memory_limit or MEMORY_LIMIT,
        max(used, _LIBRARY_BYTES),
    )
    return dasksub.__version__, unseen, worker


class ClusterRunner:
    remote = True

    def __init__(self, client: Client, locations: Sequence[Location], progress: Progress) -> None:
        if not isinstance(client, Client):
            raise InputError(f"client must be a distributed.Client, not {type(client).__name__}")
        if client.status != "running":
            raise InputError(f"the Dask client is {client.status}")
        self._client = client
        if not client.nthreads():
            self._wait_for_a_worker(progress)
        self._workers = self._survey(locations)

    def _wait_for_a_worker(self, progress: Progress) -> None:
        seconds = parse_timedelta(dask.config.get("dasksub.worker-timeout", "10 minutes"))
        progress.step(f"waiting up to {seconds:g} s for a worker")
        try:
            # An adaptive cluster starts workers only when there is a task.
            self._client.submit(int, pure=False).result(timeout=seconds)
        except TimeoutError:
            raise InputError(f"no worker joined the cluster in {seconds:g} s") from None

    def _survey(self, locations: Sequence[Location]) -> list[Worker]:
        workers = []
        for address, reply in self._client.run(_describe, locations, on_error="return").items():
            if isinstance(reply, ImportError):
                raise InputError(f"worker {address} needs dasksub {dasksub.__version__}: {reply}")
            if isinstance(reply, OSError):  # it has just left, and the job goes on without it
                continue
            if isinstance(reply, BaseException):
                raise reply
            version, unseen, worker = reply
            if version != dasksub.__version__:
                raise InputError(
                    f"worker {address} has dasksub {version}, but this is {dasksub.__version__}"
                )
            if unseen:
                raise InputError(
                    f"worker {address} cannot see {unseen[0]}: use storage that all workers share"
                )
            workers.append(worker)
        if not workers:
            raise InputError("no worker of the cluster answers")
        return workers

    def workers(self, expected_bytes: int) -> list[Worker]:
        return self._workers

    def compute(self, graph: Graph, keys: Sequence[Any], on_done: OnDone | None) -> list[Any]:
        futures = self.persist(graph, keys)
        try:
            if on_done:
                for future in as_completed(futures, loop=self._client.loop):
                    if future.status != "finished":
                        future.result()
                    on_done()
            return self._client.gather(futures)
        finally:
            # An exception's traceback would keep them, and the rest of the job, alive.
            for future in futures:
                future.release()

    def persist(self, graph: Graph, keys: Sequence[Any], worker: str | None = None) -> list[Any]:
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        with warnings.catch_warnings():
            # Shared matrices travel as tasks on purpose: scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.get(graph, list(keys), sync=False, **placement)

    def close(self) -> None:
        """The client is the caller's."""
