"""Dask clients for the command line, the examples and the benchmarks."""

import json
import logging
import signal
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, LocalCluster
from distributed.comm import parse_address
from distributed.comm.core import FatalCommClosedError

from dasksub.engine.cluster import worker_timeout
from dasksub.engine.plan import worker_memory
from dasksub.engine.progress import logger
from dasksub.errors import InputError

_WRONG_SETTINGS = (
    ValueError,
    TypeError,
    RuntimeError,
    FileNotFoundError,
    ssl.SSLError,
    FatalCommClosedError,
)


@contextmanager
def local_client(n_workers: int | None, memory_limit: str | None = None) -> Iterator[Client]:
    """Start single-thread worker processes on loopback, and stop them on the way out."""
    cluster = LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        memory_limit=worker_memory(memory_limit) if memory_limit else "auto",
        host="127.0.0.1",
        # The scheduler serves HTTP even without a dashboard, by default on every interface.
        dashboard_address="127.0.0.1:0",
        # A task's error is raised to the caller, and need not be printed by the worker too.
        silence_logs=logging.CRITICAL,
    )
    with _closing(cluster), _closing(Client(cluster)) as client:
        # A terminal sends Ctrl-C to the workers too, but it is for this process to stop them.
        client.run(_ignore_interrupts)
        yield client


@contextmanager
def _closing(resource: Any) -> Iterator[Any]:
    """A busy machine may miss Dask's few seconds for closing, which is no fault of the job's."""
    try:
        yield resource
    finally:
        try:
            resource.close()
        except TimeoutError:
            logger.debug("%s did not close in time", type(resource).__name__)


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def remote_client(
    address: str | None, scheduler_file: str | None = None, min_workers: int | None = None
) -> Iterator[Client]:
    """Connect to a scheduler with Dask's own TLS settings, waiting for it and for its workers."""
    address = address or _address_in(Path(str(scheduler_file)))
    try:
        parse_address(address)
        client = _connect(address)
    except _WRONG_SETTINGS as error:
        raise InputError(f"cannot connect to the scheduler at {address}: {error}") from None
    except MemoryError:  # Dask takes another server's greeting for the length of a message
        raise InputError(f"what answers at {address} is not a Dask scheduler") from None
    except OSError as error:
        raise ConnectionError(f"cannot reach the scheduler at {address}: {error}") from None
    with _closing(client), client.as_current():
        if min_workers:
            _wait_for_workers(client, min_workers)
        yield client


def _connect(address: str) -> Client:
    """A client that fails to start must still be closed, or its destructor may hang."""
    client = Client.__new__(Client)
    try:
        # As the default, a failed one would also be left to take later work.
        Client.__init__(client, address, set_as_default=False)
    except BaseException:
        try:
            client.close()
        except Exception as error:
            logger.debug("cannot close the client: %r", error)
        raise
    return client


def _address_in(scheduler_file: Path) -> str:
    """Dask itself would wait for ever for a file that is never written."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + seconds
    while True:
        try:
            if text := scheduler_file.read_text():
                return str(json.loads(text)["address"])
        except FileNotFoundError:
            pass
        except OSError, ValueError, KeyError, TypeError:
            if time.time() > scheduler_file.stat().st_mtime + 1:  # else it may be half written
                raise InputError(f"{scheduler_file} is not a Dask scheduler file") from None
        if time.monotonic() > deadline:
            raise ConnectionError(f"no scheduler wrote {scheduler_file} in {seconds:g} s")
        time.sleep(0.1)


def _wait_for_workers(client: Client, count: int) -> None:
    seconds = worker_timeout()
    try:
        client.wait_for_workers(count, seconds)
    except TimeoutError:
        raise ConnectionError(
            f"only {len(client.nthreads())} of {count} workers joined the cluster in {seconds:g} s"
        ) from None
