"""The interfaces of Dask and Numba that have no public form. `test_compat.py` watches each."""

from typing import Any

# Numba's option that drops reference counting from a loop which makes no arrays.
WITHOUT_REFERENCE_COUNTS = {"_nrt": False}
# The option by which Dask deals tasks out over the workers, as it does reads.
DEALT_OUT = {"_data_producer": True}


def host_memory() -> int:
    """What this process may use: the machine's memory, or its container's limit."""
    from distributed.system import MEMORY_LIMIT

    return MEMORY_LIMIT


def worker_facts(worker: Any) -> tuple[int, int | None, int]:
    """A worker's threads, memory limit and bytes of results. The scheduler's copy of those lags."""
    return worker.state.nthreads, worker.memory_manager.memory_limit, worker.state.nbytes
