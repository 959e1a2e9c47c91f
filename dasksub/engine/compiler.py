"""The one way in which the project's loops are compiled."""

import logging
from collections.abc import Callable
from functools import cache
from typing import Any

import numba

from dasksub.engine.compat import WITHOUT_REFERENCE_COUNTS

logger = logging.getLogger("dasksub")


def compiled(*, allocates: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """A decorator: Numba's `njit` with these options, free of the GIL and cached on disk.

    A loop that makes no arrays can say `allocates=False`, which drops reference counting.
    Numba renews a cached loop only when the loop's own file changes, so options that affect
    results are given there and have no defaults here.
    """
    options |= {"nogil": True} | ({} if allocates else WITHOUT_REFERENCE_COUNTS)

    def decorate(loop: Callable[..., Any]) -> Any:
        try:
            return numba.njit(cache=True, **options)(loop)
        except RuntimeError:  # neither the installation nor the user's cache folder is writable
            _warn_once()
            return numba.njit(**options)(loop)

    return decorate


@cache
def _warn_once() -> None:
    logger.warning(
        "dasksub has nowhere to keep its compiled loops, so every run compiles them again. "
        "Set NUMBA_CACHE_DIR to a folder that you can write."
    )
