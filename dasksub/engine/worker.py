"""The engine's own code that runs on a cluster's workers and scheduler."""

from collections.abc import Callable, Sequence
from typing import Any

import dasksub
from dasksub.data.location import Location
from dasksub.engine.allocator import return_freed_memory, reusing_memory
from dasksub.engine.blas import blas_threads
from dasksub.engine.plan import LIBRARY_BYTES, Worker
from dasksub.errors import InputError


def run_task(release: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """A worker has a thread for each of its cores, and not every launcher tells BLAS so."""
    if release != dasksub.__version__:
        raise InputError(
            f"a worker that joined during the job has dasksub {dasksub.__version__}, but this is "
            f"{release}"
        )
    with blas_threads(1), reusing_memory():
        return function(*arguments)


def survey(locations: Sequence[Location], dask_worker: Any) -> tuple[str, list[str], Worker]:
    """This worker's release, the stores that it cannot see, and its memory."""
    import psutil
    from distributed.system import MEMORY_LIMIT

    unseen = [str(location) for location in locations if not location.exists()]
    return_freed_memory()
    used = psutil.Process().memory_info().rss - dask_worker.state.nbytes
    worker = Worker(
        dask_worker.address,
        dask_worker.state.nthreads,
        dask_worker.memory_manager.memory_limit or MEMORY_LIMIT,
        max(used, LIBRARY_BYTES),
    )
    return dasksub.__version__, unseen, worker


def stalled_workers(client: str, dask_scheduler: Any) -> list[str]:
    """Those that Dask has paused for want of memory, and that this client cannot do without."""
    return [
        address
        for address, worker in dask_scheduler.workers.items()
        if worker.status.name == "paused"
        and not worker.executing
        and (not dask_scheduler.running or _awaited_by(client, set(worker.processing)))
    ]


def _awaited_by(client: str, tasks: set[Any]) -> bool:
    seen = set()
    while tasks:
        if any(each.client_key == client for task in tasks for each in task.who_wants or ()):
            return True
        seen |= tasks
        tasks = {later for task in tasks for later in task.dependents} - seen
    return False


def free_stranded_tasks(gone: set[str], dask_scheduler: Any) -> None:
    """Let any worker take the tasks that preferred one which is gone.

    Dask does so itself, unless no worker was running at that moment. Then they wait for ever.
    """
    stranded = [
        task.key
        for task in dask_scheduler.unrunnable
        if task.loose_restrictions and task.worker_restrictions and task.worker_restrictions <= gone
    ]
    dask_scheduler.set_restrictions(dict.fromkeys(stranded))
    dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), "dasksub-free-stranded")
