"""Reading that overlaps with the use of what was read."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from typing import TypeVar

from dasksub.engine.runners import local_threads

T = TypeVar("T")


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
