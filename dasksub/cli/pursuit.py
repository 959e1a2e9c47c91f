"""`dasksub fit` for SRMP, and `dasksub cluster`."""

from collections.abc import Callable
from typing import Any

import click

import dasksub
from dasksub.cli.common import (
    NumberOrAuto,
    cluster_options,
    connect,
    missing_option,
    reading_options,
    show,
    weight_options,
)
from dasksub.cli.groups import fit, main

_SHARED = (
    click.argument("views", metavar="VIEW...", nargs=-1, required=True),
    click.option("--overwrite", is_flag=True, help="Replace an earlier result or model."),
    click.option("--n-nonzero", type=int, help="The most samples in a code."),
    click.option(
        "--loss",
        type=click.Choice(["welsch", "huber", "cauchy", "squared"], case_sensitive=False),
        help="[default: welsch]",
    ),
    click.option("--n-neighbors", metavar="N|all", help="Offer a sample only its nearest others."),
    click.option("--ridge", type=NumberOrAuto(), help="The penalty on codes.  [default: auto]"),
    click.option(
        "--standardize/--no-standardize",
        default=None,
        help="Clip, centre and scale the features.  [default: chosen from the data]",
    ),
    missing_option(),
)


def _pursuit_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorator in reversed((*_SHARED, reading_options, cluster_options)):
        command = decorator(command)
    return command


def _split(views: tuple[str, ...], options: dict[str, Any]) -> tuple[Any, Any, dict[str, Any]]:
    """The data as the library takes it, how to read it, and the estimator's options."""
    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    given = {name: value for name, value in options.items() if value is not None}
    if (text := given.get("n_neighbors", "auto").lower()) != "auto":
        given["n_neighbors"] = None if text == "all" else click.INT.convert(text, None, None)
    else:
        given.pop("n_neighbors", None)
    return views[0] if len(views) == 1 else list(views), reading, given


@fit.command("srmp")
@click.option("--labels", metavar="STORE", help="[default: the array y beside the views]")
@click.option("--unlabelled", metavar="LABEL", help="Leave out the samples with this label.")
@click.option("--model", "--out", metavar="STORE", required=True, help="Save the model there.")
@weight_options
@_pursuit_options
def fit_srmp(
    views: tuple[str, ...],
    labels: str | None,
    unlabelled: str | None,
    model: str,
    overwrite: bool,
    class_weight: Any,
    sample_weight: str | None,
    **options: Any,
) -> None:
    """Robust classifier, on a store for each view or one group of views."""
    from dasksub.data.outputs import check_destinations
    from dasksub.data.views import open_views

    data, reading, given = _split(views, options)
    sources = open_views(data, **reading).sources
    check_destinations({"model": model}, overwrite, sources)
    with connect() as client:
        fitted = dasksub.SRMPClassifier(**given, class_weight=class_weight)
        fitted.fit(data, labels, sample_weight, client=client, unlabelled=unlabelled, **reading)
        fitted.save(model, overwrite=overwrite)
        show(fitted.summary())


@main.command(short_help="Cluster samples with one or more views by SRMP.")
@click.option("--out", metavar="STORE", help="Write the labels to this Zarr group.")
@click.option("--model", metavar="STORE", help="Save the fitted model there.")
@click.option("--n-clusters", type=int, help="[default: estimated]")
@click.option("--max-landmarks", type=int, help="The most samples in the graph.  [default: 10000]")
@click.option("--random-state", type=int, help="[default: 0]")
@_pursuit_options
def cluster(
    views: tuple[str, ...], out: str | None, model: str | None, overwrite: bool, **options: Any
) -> None:
    """Cluster by SRMP, on a store for each view or one group of views."""
    from dasksub.data.outputs import result_and_model
    from dasksub.data.views import open_views

    data, reading, given = _split(views, options)
    opened = open_views(data, **reading)
    with (
        result_and_model(out, model, overwrite, opened.sources, given) as place,
        connect() as client,
    ):
        fitted = dasksub.SRMPClustering(**given)
        fitted.fit(opened, client=client, out=place, overwrite=overwrite)
        if model:
            fitted.save(model, overwrite=overwrite)
        show(fitted.summary())
