"""`dasksub demo`"""

import tempfile
import time
from pathlib import Path

import click

import dasksub
from dasksub.cli.common import cluster_options, connect, show
from dasksub.cli.groups import main


@main.command(short_help="Make up samples and cluster them on local workers.")
@click.option("--n-samples", type=click.IntRange(min=200), default=200_000, show_default=True)
@click.option(
    "--dir",
    "folder",
    type=click.Path(exists=True, file_okay=False),
    help="Where to put the temporary stores; with --scheduler, a folder that the workers share.",
)
@cluster_options
def demo(n_samples: int, folder: str | None) -> None:
    """Make samples from ten subspaces, and cluster them on two local workers."""
    import numpy as np
    import zarr

    with tempfile.TemporaryDirectory(prefix="dasksub-", dir=folder) as scratch:
        data, out = Path(scratch, "samples.zarr"), Path(scratch, "clusters.zarr")
        click.echo(f"Making {n_samples:,} samples of 128 features, 10% of them outliers", err=True)
        dasksub.make_subspaces(n_samples, out=data)
        with connect(default_workers=2) as client:
            began = time.perf_counter()
            model = dasksub.lrr(data, client=client, out=out)
            seconds = time.perf_counter() - began
            truth = np.asarray(zarr.open_array(data / "y", mode="r")[:])
            flagged = np.asarray(model.outliers_)
            accuracy = dasksub.clustering_accuracy(truth, np.asarray(model.labels_))
            checks = {
                "accuracy": f"{accuracy:.2%}",
                "outliers found": f"{flagged[truth < 0].mean():.2%}",
                "false alarms": f"{flagged[truth >= 0].mean():.2%}",
                "seconds": round(seconds, 1),
            }
            show(model.summary() | checks)
