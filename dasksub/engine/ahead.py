"""Reading that overlaps with the use of what was read."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile

from dasksub.engine.runners import local_threads


def read_ahead[T](items: Iterable[T]) -> Generator[T]:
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
