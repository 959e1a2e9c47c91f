"""`dasksub recut`"""

from typing import Any

import click

from dasksub.cli.common import (
    CountOr,
    cluster_options,
    connect,
    missing_option,
    reading_options,
    show,
)
from dasksub.cli.groups import main
from dasksub.errors import InputError


@main.command(short_help="Cut a saved clustering into another number of clusters.")
@click.argument("saved", metavar="MODEL")
@click.argument("views", metavar="DATA...", nargs=-1, required=True)
@click.option("--n-clusters", type=CountOr("auto"), required=True, help="auto estimates it.")
@click.option("--out", metavar="STORE", help="Write the new labels to this Zarr group.")
@click.option("--model", metavar="STORE", help="Save the new model there.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result or model.")
@missing_option("the model's")
@reading_options
@cluster_options
def recut(
    saved: str,
    views: tuple[str, ...],
    n_clusters: int | str,
    out: str | None,
    model: str | None,
    overwrite: bool,
    missing: str | None,
    **reading: Any,
) -> None:
    """Cluster again with a model of `lrr` or `cluster`, without solving again.

    DATA is a Zarr store, or one for each view.
    """
    from dasksub.base.scoring import open_model
    from dasksub.data.outputs import result_and_model

    fitted, data = open_model(saved, out), views[0] if len(views) == 1 else list(views)
    if not hasattr(fitted, "recut"):
        raise InputError("only a model that `lrr` or `cluster` saved can be cut again")
    fitted.missing = missing or fitted.missing
    sources = fitted._open_queries(data, **reading)
    count = None if n_clusters == "auto" else n_clusters
    with (
        result_and_model(
            out, model, overwrite, sources, (fitted._identity(), count, missing)
        ) as place,
        connect() as client,
    ):
        again = fitted.recut(data, count, client=client, out=place, overwrite=overwrite, **reading)
        if model:
            again.save(model, overwrite=overwrite)
        show(again.summary())
