"""A scheduler, workers and commands as real processes that start at once, by forking a warm one."""

import asyncio
import logging
import multiprocessing
import os
from contextlib import contextmanager

import dask
from distributed import Scheduler, Worker

_LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
# Each process would otherwise spend some of a core on watching itself, and they share few cores.
_RESTFUL = {
    "distributed.admin.tick.interval": "5 s",
    "distributed.admin.tick.cycle": "60 s",
    "distributed.admin.system-monitor.interval": "60 s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.worker.memory.monitor-interval": "5 s",
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,
    "distributed.scheduler.worker-ttl": None,
}
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["__main__", "distributed", "sklearn.cluster", "xarray", "dasksub.cli", "dasksub.base.scoring"]
    + [f"dasksub.{name}" for name in ("lowrank.estimator", "pursuit.clustering", "classify")]
)


def fork(function, *arguments):
    process = _context.Process(target=function, args=arguments, daemon=True)
    process.start()
    return process


def _serve(server, *arguments, **options):
    async def run():
        async with server(*arguments, **_LOOPBACK, **options) as running:
            await running.finished()

    logging.disable(logging.CRITICAL)
    with dask.config.set(_RESTFUL):
        asyncio.run(run())


def _scheduler(file):
    _serve(Scheduler, port=0, scheduler_file=file)


def _worker(file, memory_limit):
    scratch = os.path.dirname(file)
    _serve(
        Worker, scheduler_file=file, nthreads=1, memory_limit=memory_limit, local_directory=scratch
    )


class Cluster:
    def __init__(self, file, n_workers, memory_limit):
        self.file, self._memory_limit = str(file), memory_limit
        self.scheduler = fork(_scheduler, self.file)
        self.workers = [self._new_worker() for _ in range(n_workers)]

    def kill_and_replace(self, at):
        self.workers[at].kill()
        self.workers[at].join()
        self.workers[at] = self._new_worker()

    def _new_worker(self):
        return fork(_worker, self.file, self._memory_limit)


@contextmanager
def forked_cluster(folder, n_workers, memory_limit="2GB"):
    cluster = Cluster(folder / "scheduler.json", n_workers, memory_limit)
    try:
        yield cluster
    finally:
        for process in [*cluster.workers, cluster.scheduler]:
            process.kill()
            process.join()
