"""The number of BLAS threads, which is one setting for the whole process, and the user's limit."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import dask.system
import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

# Factorisations of smaller matrices gain little from threads. Those spin on cores that workers
# could use, and on a busy machine wait for each other so often that they run 25 times slower.
WORTH_THREADS = 1500

_lock = threading.RLock()
_requests: list[int] = []
_originals: list[int] = []


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def thread_limit() -> int:
    """The threads that the user allows, by the environment or by `threadpool_limits`.

    NumPy's BLAS knows both. The environment, and a BLAS that was loaded later such as SciPy's, may
    only show the limit that a `LocalCluster` sets for its workers and leaks into this process.
    """
    with _lock:
        counts = _originals if _requests else [each.get_num_threads() for each in _libraries()]
        pairs = zip(_libraries(), counts, strict=True)
        allowed = [count for each, count in pairs if _is_numpys(each.filepath)] or list(counts)
    if not allowed and (text := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        allowed = [max(int(text), 1)]  # Apple's BLAS cannot be asked
    return min([dask.system.CPU_COUNT, *allowed])


def _is_numpys(library: str) -> bool:
    return os.path.basename(os.path.dirname(library)) == "numpy.libs" or "/numpy/" in library


def _apply() -> None:
    for library, original in zip(_libraries(), _originals, strict=True):
        library.set_num_threads(min(_requests, default=original))


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Use at most `count` threads. Requests may overlap across threads; the least one holds."""
    with _lock:
        if count > 1:
            count = min(count, thread_limit())
        if not _requests:
            _originals[:] = [library.get_num_threads() for library in _libraries()]
        _requests.append(count)
        _apply()
    try:
        yield
    finally:
        with _lock:
            _requests.remove(count)
            _apply()


def threads_for(size: int) -> AbstractContextManager[None]:
    """The right threads for the driver's algebra on matrices of about size x size."""
    return blas_threads(1) if size < WORTH_THREADS else nullcontext()
