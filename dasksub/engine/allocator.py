"""The C allocator's habits on a worker, while dasksub's tasks run.

A Dask nanny sets MALLOC_TRIM_THRESHOLD_, which also makes glibc map every array of over 128 kB
afresh. A tile's temporaries then cost more in page faults than in arithmetic.
"""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

# Parameters of `mallopt`, and its default for the second.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _USUAL_MMAP_BYTES = -1, -3, 128 << 10
# Arrays up to the first size are reused, and a thread keeps at most the second for them.
_REUSED_BYTES, _KEPT_BYTES = 8 << 20, 32 << 20

_lock = threading.Lock()
_running = 0


@cache
def _libc() -> Any:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def return_freed_memory() -> None:
    """Without the variable, glibc keeps what earlier jobs have freed, and Dask counts it."""
    if libc := _libc():
        libc.malloc_trim(0)


@cache
def _libc_with_fixed_sizes() -> Any:
    """None unless the variable is at work. Without it, glibc learns these sizes by itself."""
    fixed = os.environ.get("MALLOC_TRIM_THRESHOLD_", "").isdigit()
    untouched = "MALLOC_MMAP_THRESHOLD_" not in os.environ
    return _libc() if fixed and untouched else None


def _count(change: int) -> None:
    global _running
    if libc := _libc_with_fixed_sizes():
        with _lock:
            _running += change
            usual = min(int(os.environ["MALLOC_TRIM_THRESHOLD_"]), 2**31 - 1)
            libc.mallopt(_MMAP_THRESHOLD, _REUSED_BYTES if _running else _USUAL_MMAP_BYTES)
            libc.mallopt(_TRIM_THRESHOLD, max(_KEPT_BYTES, usual) if _running else usual)


@contextmanager
def reusing_memory() -> Iterator[None]:
    """The worker's own settings return when the last task leaves."""
    _count(1)
    try:
        yield
    finally:
        _count(-1)
