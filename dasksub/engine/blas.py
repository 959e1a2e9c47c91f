"""The number of BLAS threads, which is one setting for the whole process."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, which must be loaded to be found)
from threadpoolctl import ThreadpoolController

# Factorisations of smaller matrices gain little from threads. Those spin on cores that workers
# could use, and on a busy machine wait for each other so often that they run 25 times slower.
WORTH_THREADS = 1500

_lock = threading.Lock()
_requests: list[int] = []
_originals: list[int] = []


@cache
def _libraries() -> list[Any]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


def _apply() -> None:
    for library, original in zip(_libraries(), _originals, strict=True):
        library.set_num_threads(min(_requests, default=original))


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Use at most `count` threads. Requests may overlap across threads; the least one holds."""
    with _lock:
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
