"""Dask clients for the command line, the examples and the benchmarks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from dask.utils import parse_bytes
from distributed import Client, LocalCluster

from dasksub.errors import InputError

# Under this a worker is killed while it is still loading its libraries.
_LEAST_MEMORY = 300 << 20


@contextmanager
def local_client(n_workers: int | None, memory_limit: str | None = None) -> Iterator[Client]:
    """Start single-thread worker processes on loopback, and stop them on the way out."""
    try:
        limit = parse_bytes(memory_limit) if memory_limit else None
    except ValueError:
        raise InputError(f"{memory_limit!r} is not an amount of memory, such as 2GB") from None
    if limit is not None and limit < _LEAST_MEMORY:
        raise InputError(f"a worker needs at least {_LEAST_MEMORY >> 20} MiB, not {memory_limit}")
    with (
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit=limit or "auto",
            host="127.0.0.1",
            # The scheduler serves HTTP even without a dashboard, by default on every interface.
            dashboard_address="127.0.0.1:0",
            # A task's error is raised to the caller, and need not be printed by the worker too.
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def remote_client(address: str) -> Iterator[Client]:
    """Connect to a running scheduler."""
    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach the scheduler at {address}: {error}") from None
    with client:
        yield client
