"""`dasksub lrr`"""

from typing import Any

import click

import dasksub
from dasksub.cli.common import (
    CountOr,
    NumberOrAuto,
    cluster_options,
    connect,
    missing_option,
    reading_options,
    show,
)
from dasksub.cli.groups import main

# As in `clusters/geometries.py`, which would load NumPy and SciPy for every --help.
AFFINITIES = ("lrr", "dense", "angle", "whitened", "distance", "standardized")


@main.command()
@click.argument("data")
@click.option("--out", metavar="STORE", help="Write labels and outlier scores to this Zarr group.")
@click.option("--model", metavar="STORE", help="Save the fitted model there.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result or model.")
@click.option("--n-clusters", type=int, help="[default: estimated]")
@click.option("--lam", type=NumberOrAuto(), help="The price of error.  [default: auto]")
@click.option(
    "--affinity",
    type=click.Choice(["auto", *AFFINITIES], case_sensitive=False),
    help="The graph to cut.  [default: auto, which tries them all]",
)
@click.option("--affinity-power", type=NumberOrAuto(), help="[default: auto]")
@click.option("--tol", type=float, help="The duality gap to stop at.  [default: 0.001]")
@click.option("--max-passes", type=int, help="[default: 300, or 2000 for alm and admm]")
@click.option("--solver", type=click.Choice(["auto", "factored", "alm", "admm"]))
@click.option("--error", type=click.Choice(["l21", "l1", "fro"]), help="[default: l21]")
@click.option("--dictionary", metavar="STORE", help="Atoms as rows.  [default: the data]")
@click.option(
    "--max-rank",
    type=CountOr("auto", "none"),
    help="Keep this many axes of data that is tall and wide; none keeps all.  [default: auto]",
)
@click.option("--affine", is_flag=True, help="Subspaces need not pass through the origin.")
@click.option("--subspace-dim", type=int, help="The subspaces' dimension, if it is known.")
@click.option("--eigenvalue-threshold", type=float, help="For counting clusters as the paper does.")
@click.option("--outlier-threshold", type=NumberOrAuto(), help="[default: auto]")
@click.option(
    "--contamination",
    type=NumberOrAuto(),
    help="The share of the samples to flag as outliers.  [default: auto]",
)
@click.option(
    "--outlier-share", type=float, help="Take lam from the paper's theorem for this share."
)
@click.option("--random-state", type=int, help="[default: 0]")
@missing_option()
@reading_options
@cluster_options
def lrr(data: str, out: str | None, model: str | None, **options: Any) -> None:
    """Cluster the samples in a Zarr store, and find the outliers."""
    from dasksub.data.inputs import open_samples
    from dasksub.data.outputs import result_and_model

    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    source = open_samples(data, **reading)
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("max_rank") == "none":
        given["max_rank"] = None
    if "outlier_share" in given:
        given.setdefault("lam", "theorem")
    with (
        result_and_model(out, model, options["overwrite"], [source], given) as place,
        connect() as client,
    ):
        fitted = dasksub.lrr(source, client=client, out=place, **given)
        if model:
            fitted.save(model, overwrite=options["overwrite"])
        show(fitted.summary())
