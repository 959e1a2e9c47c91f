"""`dasksub fit` for the classifiers, and `dasksub score`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import click

import dasksub
from dasksub.cli.common import (
    NumberOrAuto,
    cluster_options,
    connect,
    missing_features_option,
    missing_option,
    reading_options,
    show,
    weight_options,
)
from dasksub.cli.groups import fit, main

_SHARED = (
    click.argument("gallery"),
    click.option("--labels", metavar="STORE", help="[default: the array y beside the samples]"),
    click.option("--unlabelled", metavar="LABEL", help="Leave out the samples with this label."),
    click.option("--model", "--out", metavar="STORE", required=True, help="Save the model there."),
    click.option("--overwrite", is_flag=True, help="Replace an earlier model."),
    click.option("--keep-rows", is_flag=True, help="Keep every sample, for explain."),
    weight_options,
    missing_option(),
)
# What --labels stands for when it is given no store. No path can be spelled so.
_BESIDE = "\0"
_lam = click.option("--lam", type=NumberOrAuto(), help="The penalty on codes.  [default: auto]")


def _gallery_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = reading_options(cluster_options(command))
    for decorator in reversed(_SHARED):
        command = decorator(command)
    return command


def _fit(
    name: str, gallery: str, labels: str | None, model: str, overwrite: bool, **options: Any
) -> None:
    from dasksub.data.inputs import open_samples, open_values
    from dasksub.data.labels import open_labels
    from dasksub.data.outputs import check_destinations

    unlabelled, weights = options.pop("unlabelled"), options.pop("sample_weight")
    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    estimator = getattr(dasksub, name)(**{k: v for k, v in options.items() if v is not None})
    estimator.class_weight = options["class_weight"]  # for which None is a value
    # Before a cluster starts, and so that a long fit is not lost to a taken path.
    estimator._check_options()
    source = open_samples(gallery, **reading)
    opened = open_labels(labels, source, gallery, unlabelled=unlabelled, **reading)
    inputs = replace(source, locations=source.locations + opened.locations)
    check_destinations(
        {"model": model}, overwrite, [inputs, *map(open_values, filter(None, [weights]))]
    )
    with connect() as client:
        estimator.fit(source, opened, weights, client=client).save(model, overwrite=overwrite)
        show(estimator.summary())


@fit.command()
@_lam
@click.option(
    "--regularized-residual/--plain-residual",
    default=True,
    help="Divide each class's residual by the length of its code.  [default: regularized]",
)
@_gallery_options
def crc(**options: Any) -> None:
    """Collaborative representation classifier."""
    _fit("CRC", **options)


@fit.command()
@_lam
@click.option("--b", type=NumberOrAuto(), help="The weight of the absolute sum.  [default: auto]")
@click.option("--abs-only", is_flag=True, help="Judge by the absolute sum alone.")
@_gallery_options
def abscrc(**options: Any) -> None:
    """CRC with the sum of each class's absolute coefficients."""
    _fit("AbsCRC", **options)


@fit.command()
@click.option("--mu", type=NumberOrAuto(), help="The penalty on codes.  [default: auto]")
@click.option(
    "--kernel",
    type=click.Choice(["linear", "rbf", "poly", "polynomial"], case_sensitive=False),
    help="[default: linear]",
)
@click.option("--gamma", type=NumberOrAuto(), help="The kernel's scale.  [default: auto]")
@click.option("--degree", type=int, help="Of the polynomial kernel.  [default: 3]")
@click.option("--coef0", type=float, help="Of the polynomial kernel.  [default: 1]")
@click.option("--anchor", type=click.Choice(["mean", "first"]), help="[default: mean]")
@click.option("--rank", type=int, help="Approximate larger classes by this many of their samples.")
@_gallery_options
def dsl(**options: Any) -> None:
    """Nearest affine hull, linear or in a kernel's space."""
    _fit("DSL", **options)


@main.command(short_help="Label queries with a saved model.")
@click.argument("model")
@click.argument("queries", metavar="QUERIES...", nargs=-1, required=True)
@click.option(
    "--out", metavar="PATH", required=True, help="A Zarr group, or a .parquet or .csv table."
)
@click.option("--top-k", metavar="K", type=click.IntRange(min=1), help="Also write the K best.")
@click.option("--probability", is_flag=True, help="Also write the label's probability.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result.")
@click.option("--append", is_flag=True, help="Score only the rows that the queries have gained.")
@click.option(
    "--labels",
    metavar="[STORE]",
    is_flag=False,
    flag_value=_BESIDE,
    help="Print the accuracy against these labels, or against the array y beside the queries.",
)
@click.option("--unlabelled", metavar="LABEL", help="Leave this label out of the accuracy.")
@missing_option("fill if the model does, and else skip")
@missing_features_option
@reading_options
@cluster_options
def score(
    model: str,
    queries: tuple[str, ...],
    out: str,
    top_k: int | None,
    probability: bool,
    missing: str | None,
    overwrite: bool,
    append: bool,
    labels: str | None,
    unlabelled: str | None,
    **options: Any,
) -> None:
    """Label the queries in a Zarr store, or in one for each view, with a saved model.

    Run it again after an interruption to finish what is missing.
    """
    from dasksub.base.appending import open_output
    from dasksub.base.scoring import open_model, open_truth

    fitted, data = open_model(model, out), queries[0] if len(queries) == 1 else list(queries)
    reading: Any = options
    # Before a cluster starts.
    views = fitted._open_queries(data, **reading)
    truth = open_truth(labels == _BESIDE or labels, unlabelled, data, views, reading)
    open_output(out, overwrite, append, views, truth, reading)
    with connect() as client:
        result = dasksub.score(
            fitted,
            data,
            out=out,
            client=client,
            top_k=top_k,
            probability=probability,
            missing=missing,
            overwrite=overwrite,
            append=append,
            labels=truth,
            **reading,
        )
        show(result.attrs)
