"""Kill a worker or the driver at random moments of every method, and compare what comes out.

Each kill is a SIGKILL. A worker is replaced while the job goes on; a driver's command is run again.
The result must equal an undisturbed run's, and nothing else may be left beside it.
"""

import argparse
import logging
import os
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import dask
import numpy as np
import psutil
import zarr
from forked import fork, forked_cluster

import dasksub
from dasksub.cli import main as command_line
from dasksub.engine import iterates, plan

JOBS = {
    "LRR": "lrr x --n-clusters 4",
    "LRR by ADMM": "lrr few --n-clusters 4 --lam 0.03 --solver admm --tol 0.2",
    "CRC": "fit crc x",
    "AbsCRC": "fit abscrc x",
    "DSL": "fit dsl x",
    "kernel DSL": "fit dsl few --kernel rbf",
    "SRMP classifier": "fit srmp few",
    "SRMP clustering": "cluster x --n-clusters 4 --max-landmarks 400",
    "2DLPP": "fit 2dlpp x --image-shape 6x6 --n-components 3",
    "transform": "transform expected/2DLPP x",
    "score": "score expected/CRC x",
}
_LONGEST_SECONDS = 600


def make_data():
    for name, n_samples in ("x", 9600), ("few", 1200):
        X, y = dasksub.make_subspaces(n_samples, 36, n_clusters=4, subspace_dim=3, outliers=0)
        group = zarr.create_group(name)
        group.create_array("X", data=X, chunks=(400, 36))
        group.create_array("y", data=y)


def drive(arguments):
    """The command, scaled down: small blocks, and a checkpoint that is written without delay."""
    plan._BLOCK_BYTES, plan._LEAST_BLOCK_BYTES, iterates._STEPS_PER_SNAPSHOT = 1, 1, 3
    dask.config.set({"dasksub.checkpoint-interval": "10 ms"})
    with open("log", "w", buffering=1) as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
        logging.basicConfig(level=logging.INFO)
        command_line(arguments)


def start(job, out, cluster):
    options = ["--out", out, "--scheduler-file", cluster.file, "--min-workers", "2"]
    return fork(drive, JOBS[job].split() + options)


def run_until(driver, cluster, cpu_seconds=float("inf")):
    """The processor time used when the job ends or reaches `cpu_seconds`, whatever the load."""
    used, before, deadline = 0, cpu_seconds_of(cluster.workers), time.monotonic() + _LONGEST_SECONDS
    while used < cpu_seconds and driver.is_alive():
        if time.monotonic() > deadline:
            sys.exit(f"the job hangs:\n{Path('log').read_text()}")
        with suppress(psutil.NoSuchProcess):
            used = cpu_seconds_of([driver, *cluster.workers]) - before
        driver.join(0.01)
    return used


def cpu_seconds_of(processes):
    return sum(sum(psutil.Process(process.pid).cpu_times()[:2]) for process in processes)


def finish(driver, cluster):
    seconds = run_until(driver, cluster)
    if driver.exitcode:
        sys.exit(f"the job failed with status {driver.exitcode}:\n{Path('log').read_text()}")
    return seconds


def compare(path, expected_path):
    """How alike the arrays of two groups are."""
    found, expected = (
        {name: array[...] for name, array in zarr.open_group(store, mode="r").arrays()}
        for store in (path, expected_path)
    )
    if found.keys() != expected.keys() or any(found[n].shape != expected[n].shape for n in found):
        return "DIFFERENT"
    unequal = [name for name in found if found[name].tobytes() != expected[name].tobytes()]
    for name in unequal:
        values, floats = expected[name], expected[name].dtype.kind == "f"
        if not floats and not np.array_equal(found[name], values):
            return "DIFFERENT"
        if floats and not np.allclose(found[name], values, 0, 1e-5 * np.abs(values).max()):
            return "DIFFERENT"
    return "equal to rounding" if unequal else "identical"


def trial(job, victim, moment, cluster, rng):
    """What came of one kill, or None if the job ended before it."""
    shutil.rmtree("trial", ignore_errors=True)
    driver = start(job, "trial/out", cluster)
    run_until(driver, cluster, moment)
    if not driver.is_alive():
        finish(driver, cluster)
        return None
    facts = []
    if victim == "worker":
        cluster.kill_and_replace(rng.randrange(2))
        finish(driver, cluster)
    else:
        driver.kill()
        driver.join()
        if Path("trial/out").exists():
            return [compare("trial/out", f"expected/{job}"), "had just finished"]
        finish(start(job, "trial/out", cluster), cluster)
        if any(word in Path("log").read_text() for word in ("continuing from", "an earlier run")):
            facts.append("continued from earlier progress")
    if os.listdir("trial") != ["out"]:
        facts.append(f"LEFT {os.listdir('trial')}")
    return [compare("trial/out", f"expected/{job}"), *facts]


def main(kills, seed, cluster):
    make_data()
    rng, durations, totals = random.Random(seed), {}, Counter()
    for job in JOBS:
        durations[job] = finish(start(job, f"expected/{job}", cluster), cluster)
        print(f"{job} takes {durations[job]:.1f} s of processor time undisturbed", flush=True)
    for count in range(kills):
        job = list(JOBS)[count % len(JOBS)]
        victim = ("worker", "driver")[count % 2]
        while (
            facts := trial(job, victim, moment := rng.random() * durations[job], cluster, rng)
        ) is None:
            durations[job] = moment
        print(
            f"{count + 1:3} {job}, {victim} at {moment / durations[job]:.0%}: {', '.join(facts)}",
            flush=True,
        )
        totals.update(f"{victim} killed, {fact}" for fact in facts)
    for fact, count in sorted(totals.items()):
        print(f"  {fact}: {count}")
    return any("DIFFERENT" in fact or "LEFT" in fact for fact in totals)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        with forked_cluster(Path(folder), 2) as cluster:
            sys.exit(main(args.kills, args.seed, cluster))
