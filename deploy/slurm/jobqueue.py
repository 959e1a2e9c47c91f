"""LRR on workers that dask-jobqueue submits as jobs of their own, and replaces when they end.

    python jobqueue.py samples.zarr clusters.zarr --queue normal --jobs 16

Run it on a node that the compute nodes can reach. For PBS, import `PBSCluster` in place of
`SLURMCluster`; see docs/deployment.md.
"""

import argparse

from dask_jobqueue import SLURMCluster
from distributed import Client

import dasksub


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("out")
    parser.add_argument("--queue")
    parser.add_argument("--jobs", type=int, default=4, help="the most to have at once")
    parser.add_argument("--cores", type=int, default=4, help="for each job")
    parser.add_argument("--memory", default="16GB", help="for each job")
    parser.add_argument("--interface", help="the network to use, such as ib0")
    args = parser.parse_args()

    cluster = SLURMCluster(
        queue=args.queue,
        cores=args.cores,
        memory=args.memory,
        processes=1,
        walltime="01:00:00",
        interface=args.interface,
        # Each worker hands its blocks to the others before the queue would kill it.
        worker_extra_args=["--lifetime=55m", "--lifetime-stagger=4m"],
        # Whoever reaches a scheduler can run code as you, so make keys for this cluster alone.
        security=True,
        shared_temp_directory=".",
        scheduler_options={"dashboard_address": "127.0.0.1:0"},
    )
    # By address, the client gets a thread of its own. OpenSSL keeps its errors by thread, so on
    # the scheduler's it could be handed the error of another connection.
    with cluster, Client(cluster.scheduler_address, security=cluster.security) as client:
        cluster.adapt(minimum_jobs=args.jobs, maximum_jobs=args.jobs)
        print(dasksub.lrr(args.data, out=args.out, client=client).summary())


if __name__ == "__main__":
    main()
