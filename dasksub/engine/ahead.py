"""The driver's own overlaps: work that is used in order, begun before it is asked for."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile
from typing import TypeVar

from dasksub.engine.runners import local_threads

T = TypeVar("T")
U = TypeVar("U")


def read_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, each fetched while the caller handles the one before. None ends them."""
    stream = iter(items)
    if local_threads() == 1:
        yield from takewhile(lambda item: item is not None, stream)
        return
    with ThreadPoolExecutor(1, thread_name_prefix="dasksub") as thread:
        pending = thread.submit(next, stream, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, stream, None)
            yield item


def map_ahead(
    function: Callable[[T], U], items: Iterable[T], lanes: int, stop: Callable[[], None]
) -> Generator[U, None, None]:
    """As `map`, on `lanes` threads. When it ends, `stop` tells the items under way to end."""
    if lanes == 1:
        yield from map(function, items)
        return
    pending: deque[Future[U]] = deque()
    threads = ThreadPoolExecutor(lanes, thread_name_prefix="dasksub")
    try:
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > 2 * lanes:  # so that one slow item does not idle the other lanes
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop()
        threads.shutdown(cancel_futures=True)
