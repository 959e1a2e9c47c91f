"""One job's hold on a Dask client or on local threads."""

import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from dask.task_spec import DataNode
from dask.utils import format_bytes

import dasksub
from dasksub.data.identity import code_digest
from dasksub.data.outputs import Output
from dasksub.data.source import Graph, Source, is_stored
from dasksub.engine.blas import blas_threads
from dasksub.engine.blocks import Blocks
from dasksub.engine.checkpoints import SUFFIX, Checkpoint, current_checkpoint
from dasksub.engine.graphs import SHARED, Namer
from dasksub.engine.kernels import Needs
from dasksub.engine.mask import STRICT, Mask
from dasksub.engine.plan import Plan, Worker, densified_bytes, plan_blocks
from dasksub.engine.progress import Meter, Progress
from dasksub.engine.runners import Runner, ThreadRunner, current_client, local_threads, this_process
from dasksub.errors import InputError, NotEnoughMemoryError

# An array in memory that is smaller than this is done sooner here than sent to a cluster.
_WORTH_SENDING = 16 << 20


class Shared(NamedTuple):
    """State that has been sent to the workers already."""

    handle: Any
    identity: str | None


class Engine:
    """Runs a job over `sources`, which have the same rows, within a `with` block.

    With no `client` it uses the current Dask client if there is one, and else threads. Entering
    checks that every worker can see the sources and the `output`, and leaving publishes that.
    Passes are kept in the current checkpoint, or in one beside the output.
    """

    def __init__(
        self, *sources: Source, client: Any = None, title: str, output: Output | None = None
    ) -> None:
        self.sources, self.output = sources, output
        self.progress = Progress(title)
        self.data_bytes = sum(source.nbytes for source in sources)
        small = all(source.on_driver for source in sources) and self.data_bytes < _WORTH_SENDING
        self._client = client if client is not None or small else current_client()
        release = None if self._client is None else dasksub.__version__
        # Keys are new for each job, so a cluster never answers with results for older data.
        self.namer = Namer(uuid.uuid4().hex, release)
        self._handles: list[Any] = []
        self._continued = False

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            if self.output:
                stack.enter_context(self.output)
            self.progress.open()
            stack.callback(self.progress.close)
            self.checkpoint = self._open_checkpoint(stack)
            self.runner = self._connect()
            stack.callback(self.runner.close)
            stack.callback(self._release)
            # A BLAS that was loaded after a LocalCluster started has its workers' one thread.
            stack.enter_context(blas_threads(local_threads()))
            wanted = self.checkpoint.location is not None
            prints = [s.fingerprint() if wanted or s.locations else None for s in self.sources]
            stack.enter_context(self._requiring_the_same_files(prints))
            self.identity = self.checkpoint.key(code_digest() if all(prints) else None, prints)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def may_have_gaps(self) -> bool:
        return any(source.dtype.kind == "f" for source in self.sources)

    def blocks(
        self,
        needs: Needs,
        *,
        cache: bool = False,
        block_rows: int | None = None,
        mask: Mask | None = STRICT,
        wanted: np.ndarray | None = None,
    ) -> Blocks:
        """Cut the sources into blocks, or refuse if the job cannot fit.

        `cache` keeps as many blocks in memory as fit, for jobs of several passes. They hold
        the rows that are `wanted` and that the `mask` keeps. With no mask, those are as stored.
        """
        self.require_on_driver(needs.driver, needs.advice)
        workers = self._workers(needs)
        plan = self._plan(needs, workers, cache, block_rows)
        sent = self.runner.remote and any(source.on_driver for source in self.sources)
        if sent and cache and len(plan.homes) < plan.n_blocks:
            raise NotEnoughMemoryError(
                f"the array in memory takes {format_bytes(self.data_bytes)}, but the workers can "
                f"keep {format_bytes(sum(plan.cache_bytes))}: store it as Zarr and pass the path"
            )
        where = f"{len(workers)} worker(s)" if self.runner.remote else "this process"
        self.progress.note(
            f"{self.sources[0].name}, {' x '.join(map(str, self.sources[0].shape))} "
            f"{'sparse ' * self.sources[0].is_sparse}{self.sources[0].dtype}: "
            f"{plan.n_blocks} block(s) on {where}"
            + (f", {len(plan.homes)} kept in memory" if cache else "")
        )
        blocks = Blocks.of(self, plan, workers, mask, wanted)
        return blocks if needs.sparse else blocks.dense()

    def fits(self, needs: Needs) -> bool:
        """Whether the driver and the workers have room for a job with these needs."""
        try:
            self.require_on_driver(needs.driver)
            plan_blocks(self.sources, needs, self._workers(needs), cache=False)
        except NotEnoughMemoryError:
            return False
        return True

    def require_on_driver(self, nbytes: int, advice: str = "") -> None:
        driver = this_process(1, nbytes)
        if nbytes > driver.limit - driver.used:
            raise NotEnoughMemoryError(
                f"this process would need {format_bytes(nbytes)} for {self.sources[0].name} (shape "
                f"{self.sources[0].shape}), but has {format_bytes(driver.limit - driver.used)} "
                f"free. {advice}".strip()
            )

    def share(self, value: Any) -> Shared:
        """Send a value to the cluster once; each worker fetches it when first needed."""
        if isinstance(value, Shared):
            return value
        key = self.key(SHARED)
        (handle,) = self.runner.persist({key: DataNode(key, value)}, [key])
        return Shared(handle, self.checkpoint.key(self.identity, value))

    def each[T](
        self, function: Callable[[Any, Any], T], state: Any, items: Sequence[Any]
    ) -> list[T]:
        """`function(item, state)` for each item, on the workers: for work that needs no block."""
        graph: Graph = {}
        shared = self.share(state)
        keys = [self.task(graph, function.__name__, function, i, shared.handle) for i in items]
        return self.compute(graph, keys, (), self.checkpoint.key(shared.identity, function, items))

    def persist(self, graph: Graph, keys: Sequence[Any], worker: str | None = None) -> list[Any]:
        """Keep results until the job ends, as handles that later tasks can take as arguments."""
        handles = self.runner.persist(graph, keys, worker)
        self._handles += handles
        return handles

    def compute(
        self,
        graph: Graph,
        keys: Sequence[Any],
        milestones: Sequence[Any] = (),
        identity: str | None = None,
        meter: Meter | None = None,
        sizes: Sequence[int] = (),
    ) -> list[Any]:
        """The values of the keys, which are checkpointed if the work has an `identity`.

        Progress is counted by key, or by `milestones`: tasks on the way to the keys, whose values
        are fetched and checkpointed too once the work has proved slow. On a `meter` of the
        caller's, each counts for its own of the `sizes`.
        """
        watched = dict.fromkeys([*keys, *milestones] if identity else ())
        entries = {key: f"{identity}-{at}" for at, key in enumerate(watched)}
        values = self._recall(entries, keys)
        if not (missing := [key for key in keys if key not in values]):
            return [values[key] for key in keys]
        values |= self._recall(entries, milestones)
        if values:
            graph = graph | {key: DataNode(key, value) for key, value in values.items()}
        marks, wanted = milestones or keys, set(missing)
        counted = dict(zip(marks, sizes or [1] * len(marks), strict=True))
        pace = meter or Meter(len(counted))
        pace.skipped += sum(counted[key] for key in counted.keys() & values.keys())
        slow_from = time.monotonic() + self.checkpoint.interval

        def on_done(key: Any, fetch: Callable[[], Any]) -> None:
            matters = key in wanted or time.monotonic() >= slow_from
            if matters and key in entries:
                value = self.checkpoint.record(entries[key], fetch())
                if key in wanted:
                    values[key] = value
            pace.done += counted.get(key, 0)
            if key in counted and matters and pace.total > 1:
                self.progress.advance(pace)

        ahead = [key for key in milestones if key not in values]
        for key, value in zip(
            missing, self.runner.compute(graph, missing, on_done, ahead), strict=True
        ):
            values.setdefault(key, value)
        return [values[key] for key in keys]

    def as_before(self, what: Any, size: int) -> int:
        """The size that an earlier run chose, on which its checkpoints depend, or else this one."""
        return self.checkpoint.remembered(self.checkpoint.key(self.identity, what), lambda: size)

    def task(self, graph: Graph, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Add a task to the graph and return its key. Arguments may be handles or `TaskRef`s."""
        return self.namer.task(graph, name, function, *arguments)

    def key(self, name: str) -> tuple[str, int]:
        return self.namer.key(name)

    def _recall(self, entries: dict[Any, str], keys: Sequence[Any]) -> dict[Any, Any]:
        found = self.checkpoint.recall({entries[key] for key in keys if key in entries})
        if found and not self._continued:
            self._continued = True
            self.progress.announce(f"continuing from {self.checkpoint.location}")
        return {key: found[entries[key]] for key in keys if entries.get(key) in found}

    @contextmanager
    def _requiring_the_same_files(self, prints: Sequence[str | None]) -> Iterator[None]:
        """A result must not mix a store's old values with its new ones."""
        yield
        for source, before in zip(self.sources, prints, strict=True):
            if not source.locations or not before or (after := source.fingerprint()) == before:
                continue
            if after is None and all(location.exists() for location in source.locations):
                raise OSError(f"cannot list {source.name} again, to see that it did not change")
            if self.output:
                self.output.resumable = False
            raise InputError(f"{source.name} changed while the job read it: run the job again")

    def _workers(self, needs: Needs) -> list[Worker]:
        row_bytes = self.sources[0].n_rows * (needs.row + densified_bytes(self.sources, needs))
        return self.runner.workers(self.data_bytes + needs.task + row_bytes)

    def _plan(self, needs: Needs, workers: Sequence[Worker], cache: bool, rows: int | None) -> Plan:
        """A job that continues keeps its blocks if they fit, though its workers may differ."""
        plan = partial(plan_blocks, self.sources, needs, workers, cache=cache)
        fresh = plan(block_rows=rows)
        if not (earlier := self.output and self.output.begun_rows):
            earlier = rows or self.as_before(("block rows", needs), fresh.block_rows)
            # Blocks that were cut very small for want of memory would keep the job slow.
            earlier = earlier if 16 * earlier > fresh.block_rows else fresh.block_rows
        try:
            return fresh if earlier == fresh.block_rows else plan(block_rows=earlier)
        except NotEnoughMemoryError:
            return fresh

    def _open_checkpoint(self, stack: ExitStack) -> Checkpoint:
        if (given := current_checkpoint()) is None:
            # A map keeps its progress in its output.
            fitting = self.output and is_stored(self.sources) and not self.output.resumable
            place = self.output.location.suffixed(SUFFIX) if self.output and fitting else None
            return stack.enter_context(Checkpoint(place))
        stores = [location for source in self.sources for location in source.locations]
        for store in stores + ([self.output.location] if self.output else []):
            if given.location and store.holds(given.location):
                raise InputError(f"the checkpoint {given.location} must lie outside {store}")
        return given

    def _connect(self) -> Runner:
        if self._client is None:
            return ThreadRunner()
        from dasksub.engine.cluster import ClusterRunner

        locations = [location for source in self.sources for location in source.locations]
        locations += [self.output.staging] if self.output else []
        return ClusterRunner(self._client, locations, self.progress, self.namer.token)

    def _release(self) -> None:
        while self._handles and self.runner.remote:
            self._handles.pop().release()
