"""What one pass costs the scheduler and the driver on 32 small workers, as the data grows.

The workers share this machine's cores, so this counts tasks, processor time and bytes, and does
not time the passes. Blocks are held at 256 KiB, so that little data makes many of them.
Checkpoints are off: for a slow pass they fetch up to 16 more results, whatever the size.
"""

import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from distributed import Client
from forked import forked_cluster
from harness import report
from tornado.iostream import IOStream

import dasksub
from dasksub.data import synthetic
from dasksub.engine import plan
from dasksub.engine.core import Engine

WORKERS, FEATURES, BLOCK_ROWS = 32, 128, 512
BLOCK_COUNTS = (64, 1024)


class Meter:
    """Counts what happens during each graph that the driver waits for."""

    def __init__(self, client):
        self._client, self._bytes = client, {"sent": 0, "received": 0}
        self.passes = defaultdict(list)
        IOStream.write_to_fd = self._counting(IOStream.write_to_fd, "sent")
        IOStream.read_from_fd = self._counting(IOStream.read_from_fd, "received")
        compute = Engine.compute

        def metered(engine, graph, keys, *rest):
            name = next(iter(graph))[0].partition("-")[0]
            values = compute(engine, graph, keys, *rest)
            self.passes[name].append(self.lap())
            return values

        Engine.compute = metered
        self._last = self._read()

    def _counting(self, call, way):
        def counted(*arguments):
            self._bytes[way] += (size := call(*arguments)) or 0
            return size

        return counted

    def _read(self):
        def on_scheduler(dask_scheduler):
            import time

            return dask_scheduler.n_tasks, time.process_time()

        return np.array([*self._client.run_on_scheduler(on_scheduler), *self._bytes.values()])

    def lap(self):
        """Tasks, scheduler seconds, and bytes sent and received, since the last lap."""
        before, self._last = self._last, self._read()
        return self._last - before


def count(title, job, stores, meter):
    print(title, flush=True)
    traffic = defaultdict(list)
    for n_blocks, store in stores.items():
        meter.passes.clear()
        meter.lap()
        job(store, n_blocks * BLOCK_ROWS)
        for name, laps in meter.passes.items():
            tasks, seconds, sent, received = np.median(laps, axis=0)
            traffic[name].append(sent + received)
            report(
                f"{n_blocks} blocks, {name} (x{len(laps)})",
                f"{tasks:.0f} tasks, {seconds:.2f} s of the scheduler, "
                f"{sent / 1e3:.0f} kB from the driver, {received / 1e3:.0f} kB to it",
            )
    for name, (first, last) in traffic.items():
        growth = (
            f"{last / first:.2f} times, or {(last - first) / np.ptp(BLOCK_COUNTS):.0f} B a block"
        )
        report(f"the driver's traffic in {name}", growth, "no growth", last < 1.1 * first)


def main(folder, client):
    plan._BLOCK_BYTES = plan._LEAST_BLOCK_BYTES = BLOCK_ROWS * FEATURES * 4
    synthetic._CHUNK_VALUES = BLOCK_ROWS * FEATURES
    stores = {n_blocks: folder / f"{n_blocks}.zarr" for n_blocks in BLOCK_COUNTS}
    for n_blocks, store in stores.items():
        dasksub.make_subspaces(n_blocks * BLOCK_ROWS, FEATURES, out=store)
    classifier = dasksub.CRC().fit(*dasksub.make_subspaces(5000, FEATURES, outliers=0))
    meter, options = Meter(client), {"client": client, "out": folder / "out", "overwrite": True}

    def lrr(store, n_samples):
        dasksub.lrr(store, lam=200 / n_samples, n_clusters=10, **options)

    count("LRR, with all the data kept in the workers' memory", lrr, stores, meter)
    homes = plan._homes
    plan._homes = lambda *arguments: homes(*arguments)[:WORKERS]
    count("LRR, once the workers' memory is full, at one block each", lrr, stores, meter)
    count("scoring", lambda store, _: dasksub.score(classifier, store, **options), stores, meter)


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as folder,
        forked_cluster(Path(folder), WORKERS, "1GB") as cluster,
        Client(scheduler_file=cluster.file) as client,
        dasksub.checkpoint(None),
    ):
        client.wait_for_workers(WORKERS)
        main(Path(folder), client)
