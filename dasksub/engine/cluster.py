"""Task graphs on a Dask client, after a check that its workers can do the job.

A cluster that is lost, or has no workers for too long, raises `ConnectionError`.
"""

import pkgutil
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.config
from dask.tokenize import TokenizationError
from dask.utils import parse_timedelta
from distributed import Client, Future, KilledWorker, as_completed
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

import dasksub
from dasksub.data.location import Location
from dasksub.data.retries import is_store_error
from dasksub.data.source import Graph
from dasksub.engine.allocator import return_freed_memory
from dasksub.engine.plan import Worker
from dasksub.engine.progress import Progress, logger
from dasksub.engine.runners import OnDone
from dasksub.engine.worker import survey
from dasksub.errors import InputError

_WATCH_SECONDS = 2.0
# What a question to the scheduler raises once it, or the worker or task asked about, has gone.
_LOSSES = (CancelledError, ClosedClientError, KeyError, OSError)
# A question that any process can answer, whichever release it has.
_RELEASE = (pkgutil.resolve_name, "dasksub:__version__")


def worker_timeout() -> float:
    return parse_timedelta(dask.config.get("dasksub.worker-timeout", "10 minutes"))


def _require_release(who: str, reply: Any) -> None:
    if isinstance(reply, ImportError | AttributeError):
        raise InputError(f"{who} needs dasksub {dasksub.__version__}: {reply}")
    if isinstance(reply, str) and reply != dasksub.__version__:
        raise InputError(f"{who} has dasksub {reply}, but this is {dasksub.__version__}")


def stalled_workers(client: Client, is_ours: Callable[[Any], bool]) -> list[str]:
    """Those that Dask has paused for want of memory, and that this job cannot do without."""
    workers = client.scheduler_info(n_workers=-1)["workers"]
    paused = [
        address
        for address, facts in workers.items()
        if facts["status"] == "paused" and not facts["metrics"]["task_counts"].get("executing")
    ]
    if not paused or all(facts["status"] != "running" for facts in workers.values()):
        return paused
    return [worker for worker, keys in client.processing(paused).items() if any(map(is_ours, keys))]


class ClusterRunner:
    remote = True

    def __init__(
        self, client: Client, locations: Sequence[Location], progress: Progress, token: str
    ) -> None:
        if not isinstance(client, Client):
            raise InputError(f"client must be a distributed.Client, not {type(client).__name__}")
        if client.asynchronous:
            raise InputError(
                "the Dask client is asynchronous, but dasksub waits for its results: pass "
                "client=Client(address), and call dasksub by asyncio.to_thread"
            )
        if client.status != "running":
            raise InputError(f"the Dask client is {client.status}")
        self._client, self._progress, self._timeout = client, progress, worker_timeout()
        self._awaited: dict[Any, Future] = {}
        self._failure: Exception | None = None
        self._token = token
        self._input_tasks: set[Any] = set()  # those of Dask arrays, which lack the job's token
        self._placed: dict[Any, tuple[weakref.ref[Future], str]] = {}
        self._troubles: dict[str, float] = {}  # and since when
        with self._explaining_losses():
            try:
                self._check_scheduler()
            except CommClosedError:  # a new TLS connection may break while the scheduler lives
                self._check_scheduler()
            self._workers: list[Worker] = []
            while not self._workers:
                self._wait_for_a_worker()
                self._workers = self._survey(locations)
        self._known = {worker.address for worker in self._workers}
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="dasksub-watch", daemon=True).start()

    def _check_scheduler(self) -> None:
        """It unpacks each graph, so it imports dasksub as the workers do."""
        try:
            reply = self._client.run_on_scheduler(*_RELEASE)
        except (ImportError, AttributeError) as error:
            reply = error
        _require_release("the scheduler", reply)

    def _wait_for_a_worker(self) -> None:
        if self._client.nthreads():
            return
        self._progress.step(f"waiting up to {self._timeout:g} s for a worker")
        try:
            # An adaptive cluster starts workers only when there is a task.
            self._client.submit(int, pure=False).result(timeout=self._timeout)
        except TimeoutError:
            raise ConnectionError(f"no worker joined the cluster in {self._timeout:g} s") from None

    def _check_releases(self, workers: list[str]) -> None:
        for worker, reply in self._client.run(
            *_RELEASE, workers=workers, on_error="return"
        ).items():
            _require_release(f"worker {worker}", reply)

    def _survey(self, locations: Sequence[Location]) -> list[Worker]:
        workers = []
        for address, reply in self._client.run(survey, locations, on_error="return").items():
            if isinstance(reply, BaseException):
                if self._answers(address):
                    self._check_releases([address])
                    if isinstance(reply, InputError) or is_store_error(reply):
                        kind = InputError if isinstance(reply, InputError) else OSError
                        raise kind(f"worker {address}: {reply}")
                    raise reply
                continue  # it has just left, and the job goes on without it
            release, unseen, worker = reply
            _require_release(f"worker {address}", release)
            if unseen:
                raise InputError(
                    f"worker {address} cannot see {unseen[0]}: use storage that all workers share"
                )
            workers.append(worker)
        return workers

    def _answers(self, worker: str) -> bool:
        present = worker in self._client.nthreads()
        return present and bool(self._client.run(int, workers=[worker], on_error="ignore"))

    def _watch(self) -> None:
        """Follow the workers as they come and go, and cancel the job if it cannot go on."""
        while not self._closed.wait(_WATCH_SECONDS):
            try:
                if not self._failure:
                    self._look_at_workers()
                if self._failure:
                    self._client.cancel(list(self._awaited.values()))
            except _LOSSES as error:  # a lost scheduler cancels the futures by itself
                logger.debug("cannot ask the scheduler: %r", error)
            except Exception as error:  # the job raises it, once the next round has cancelled that
                self._failure = self._failure or error

    def _look_at_workers(self) -> None:
        present, known = self._present(), self._known
        if present != known and not self._closed.is_set():
            self._progress.note(f"the cluster now has {len(present)} worker(s)")
        if stalled := stalled_workers(self._client, self._is_ours):
            if not self._troubles:
                self._progress.note(f"worker {stalled[0]} is paused for want of memory")
            self._client.run(return_freed_memory, workers=stalled, on_error="ignore")
        troubles = [f"worker {each} has been paused for want of memory" for each in stalled]
        troubles += [] if present else ["the cluster has had no workers"]
        # Each has its own clock: workers that pause in turn still get the job done.
        self._troubles = {each: self._troubles.get(each, time.monotonic()) for each in troubles}
        for trouble, began in self._troubles.items():
            if time.monotonic() > began + self._timeout:
                self._failure = ConnectionError(f"{trouble} for {self._timeout:g} s")
        if joined := present - known:
            self._check_releases(sorted(joined))
        self._known = present
        if present and not self._failure:
            self._resubmit_stranded(present)

    def _resubmit_stranded(self, present: set[str]) -> None:
        """Dask moves a task whose preferred worker is gone, unless no worker is running just then.

        Then it waits for ever, unless it is submitted again.
        """
        placed = ((held(), worker) for held, worker in list(self._placed.values()))
        stranded = [f for f, worker in placed if f and worker not in present and not f.done()]
        if stranded:
            running = set().union(*self._client.processing().values())
            self._client.retry([future for future in stranded if future.key not in running])

    def _is_ours(self, key: Any) -> bool:
        return key in self._input_tasks or self._token in str(key)

    def _present(self) -> set[str]:
        try:
            return set(self._client.nthreads(callback_timeout=self._timeout))
        except TimeoutError:
            message = f"the scheduler has not answered for {self._timeout:g} s"
            self._failure = ConnectionError(message)
            raise

    @contextmanager
    def _explaining_losses(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise self._failure or ConnectionError(
                f"{error.allowed_failures + 1} workers died in turn while they had the same task. "
                "If they ran out of memory, give them more; if they were pre-empted, raise Dask's "
                "distributed.scheduler.allowed-failures"
            ) from error
        except (CancelledError, ClosedClientError, CommClosedError) as error:
            message = "lost the connection to the scheduler, or it cancelled the job"
            raise self._failure or ConnectionError(message) from error

    def workers(self, expected_bytes: int) -> list[Worker]:
        return self._workers

    def compute(
        self,
        graph: Graph,
        keys: Sequence[Any],
        on_done: OnDone | None,
        milestones: Sequence[Any] = (),
    ) -> list[Any]:
        watched = list(dict.fromkeys([*keys, *milestones]))
        self._awaited = futures = dict(zip(watched, self.persist(graph, watched), strict=True))
        values: dict[Any, Any] = {}
        wanted = set(keys)
        try:
            with self._explaining_losses():
                batches: Any = [list(futures.values())]
                if len(futures) > 1:
                    batches = as_completed(futures.values(), loop=self._client.loop).batches()
                for batch in batches:
                    due = {
                        f.key: f
                        for f in batch
                        if f.key in wanted or f.status in ("error", "cancelled")
                    }
                    values |= zip(due, self._client.gather(list(due.values())), strict=True)
                    for future in batch:
                        fetch = partial(values.get, future.key) if future.key in due else None
                        if on_done:
                            on_done(future.key, fetch or future.result)
                        future.release()
                    if len(values) == len(wanted):
                        break
            return [values[key] for key in keys]
        finally:
            # An exception's traceback would keep them, and the rest of the job, alive.
            for future in futures.values():
                future.release()

    def persist(self, graph: Graph, keys: Sequence[Any], worker: str | None = None) -> list[Any]:
        if worker is None:
            return self._submit(graph, keys)
        # Only tasks that this client can submit again, by their futures, may prefer a worker.
        needed = set().union(*(graph[key].dependencies for key in keys)) & graph.keys()
        before = self._submit(graph, list(needed)) if needed else []
        own = {key: graph[key] for key in keys}
        futures = self._submit(own, keys, workers=[worker], allow_other_workers=True)
        del before  # the scheduler keeps them for as long as they are needed
        for future in futures:
            forget = partial(self._placed.pop, future.key)
            self._placed[future.key] = weakref.ref(future, forget), worker
        return futures

    def _submit(self, graph: Graph, keys: Sequence[Any], **placement: Any) -> list[Future]:
        self._input_tasks.update(key for key in graph if self._token not in str(key))
        with warnings.catch_warnings(), self._explaining_losses():
            # Shared matrices travel as tasks on purpose: scattered data dies with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                return self._client.get(graph, list(keys), sync=False, **placement)
            except (TokenizationError, TypeError) as error:
                if isinstance(error, TypeError) and "serialize" not in str(error.args[:1]):
                    raise
                raise InputError(
                    "the job holds something that cannot be sent to the workers. If it is a Dask "
                    "array over an open file, pass the h5py dataset itself, or a Zarr store"
                ) from error

    def close(self) -> None:
        """The client is the caller's."""
        self._closed.set()
