"""The cluster and the checkpoint that a command's options ask for."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import dask.config
from dask.utils import parse_timedelta

from dasksub.data.location import Location
from dasksub.engine.checkpoints import SUFFIX, checkpoint
from dasksub.errors import InputError


@dataclass(frozen=True)
class Connection:
    scheduler: str | None = None
    scheduler_file: str | None = None
    workers: int | None = None
    memory_limit: str | None = None
    min_workers: int | None = None
    wait: str | None = None
    checkpoint: str | None = None
    no_checkpoint: bool = False

    @contextmanager
    def open(self, stores: Sequence[str], default_workers: int | None) -> Iterator[Any]:
        """By default the checkpoint lies beside the first of the `stores`."""
        with (
            dask.config.set(self._time_limits()),
            checkpoint(self._checkpoint_path(stores)),
            self._client(default_workers) as client,
        ):
            yield client

    def _time_limits(self) -> dict[str, str]:
        if self.wait is None:
            return {}
        try:
            seconds = parse_timedelta(self.wait)
        except ValueError, KeyError, IndexError:
            seconds = 0
        if not seconds > 0:
            raise InputError(f"--wait takes a length of time, such as 90s or 2h, not {self.wait!r}")
        limits = ("dasksub.worker-timeout", "distributed.comm.timeouts.connect")
        return dict.fromkeys(limits, f"{seconds:f}s")

    def _checkpoint_path(self, stores: Sequence[str]) -> str | None:
        if self.no_checkpoint and self.checkpoint:
            raise InputError("give --checkpoint or --no-checkpoint, not both")
        for store in map(Location.of, stores):
            if self.checkpoint and store.holds(Location.of(self.checkpoint)):
                raise InputError(f"the checkpoint must lie outside {store}")
        if self.no_checkpoint or self.checkpoint or not stores:
            return self.checkpoint
        return Location.of(stores[0]).suffixed(SUFFIX).url

    def _client(self, default_workers: int | None) -> AbstractContextManager[Any]:
        places = {
            "--scheduler": self.scheduler,
            "--scheduler-file": self.scheduler_file,
            "--workers": self.workers,
        }
        given = [name for name, value in places.items() if value is not None]
        if "" in places.values():  # as from a variable that is not set
            raise InputError(f"{next(name for name in given if not places[name])} is empty")
        if len(given) > 1:
            raise InputError(f"give {given[0]} or {given[1]}, not both")
        address = self.scheduler if given else dask.config.get("scheduler-address", None)
        remote = address or self.scheduler_file
        workers = None if remote else self.workers or default_workers
        if self.memory_limit and not workers:
            raise InputError("--memory-limit applies to the workers that --workers starts")
        if self.min_workers and not remote:
            raise InputError("--min-workers applies to a scheduler's workers")
        if not remote and not workers:
            return nullcontext()
        from dasksub.engine.launch import local_client, remote_client

        if remote:
            return remote_client(address, self.scheduler_file, self.min_workers)
        return local_client(workers, self.memory_limit)
