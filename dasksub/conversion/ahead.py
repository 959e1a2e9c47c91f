"""Overlaps a stream that can only be read in order with the work done on it."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def read_ahead(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, each fetched while the caller handles the one before. None ends them."""
    stream = iter(items)
    with ThreadPoolExecutor(1, thread_name_prefix="dasksub") as thread:
        pending = thread.submit(next, stream, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, stream, None)
            yield item
