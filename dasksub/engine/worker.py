"""The engine's own code that runs on a cluster's workers."""

from collections.abc import Callable, Sequence
from typing import Any

import dasksub
from dasksub.data.location import Location
from dasksub.engine.allocator import return_freed_memory, reusing_memory
from dasksub.engine.blas import blas_threads
from dasksub.engine.compat import host_memory, worker_facts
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

    unseen = [str(location) for location in locations if not location.exists()]
    return_freed_memory()
    threads, limit, managed = worker_facts(dask_worker)
    used = max(psutil.Process().memory_info().rss - managed, LIBRARY_BYTES)
    worker = Worker(dask_worker.address, threads, limit or host_memory(), used)
    return dasksub.__version__, unseen, worker
