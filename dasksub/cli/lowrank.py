"""`dasksub lrr`"""

from typing import Any

import click

import dasksub
from dasksub.cli.common import NumberOrAuto, cluster_options, connect, reading_options, show
from dasksub.cli.groups import main


@main.command()
@click.argument("data")
@click.option("--out", metavar="STORE", help="Write labels and outlier scores to this Zarr group.")
@click.option("--model", metavar="STORE", help="Save the fitted model there.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result or model.")
@click.option("--n-clusters", type=int, help="[default: estimated]")
@click.option("--lam", type=NumberOrAuto(), help="The price of error.  [default: auto]")
@click.option("--affinity-power", type=NumberOrAuto(), help="[default: auto]")
@click.option("--tol", type=float, help="The duality gap to stop at.  [default: 0.001]")
@click.option("--max-passes", type=int, help="[default: 300]")
@click.option("--random-state", type=int, help="[default: 0]")
@reading_options
@cluster_options
def lrr(data: str, model: str | None, **options: Any) -> None:
    """Cluster the samples in a Zarr store, and find the outliers."""
    from dasksub.data.inputs import open_samples
    from dasksub.data.outputs import check_destinations

    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    source = open_samples(data, **reading)
    # Before a cluster starts, and so that a long fit is not lost to a taken path.
    check_destinations({"result": options["out"], "model": model}, options["overwrite"], [source])
    given = {name: value for name, value in options.items() if value is not None}
    with connect() as client:
        fitted = dasksub.lrr(source, client=client, **given)
        if model:
            fitted.save(model, overwrite=options["overwrite"])
        show(fitted.summary())
