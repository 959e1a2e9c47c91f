"""The driver's own work on threads: used in order, but begun before it is asked for."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

# Each thread has its own working arrays.
_MOST_THREADS = 4


def map_ahead[T, U](
    function: Callable[[T], U],
    items: Iterable[T],
    n_threads: int,
) -> Generator[U]:
    """As `map`, on at most `n_threads`."""
    if n_threads == 1:
        yield from map(function, items)
        return
    pending: deque[Future[U]] = deque()
    threads = ThreadPoolExecutor(min(n_threads, _MOST_THREADS), thread_name_prefix="dasksub")
    try:
        for item in items:
            pending.append(threads.submit(function, item))
            if (
                len(pending) > 2 * n_threads
            ):  # so that one slow item does not idle the other threads
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        threads.shutdown(cancel_futures=True)
