"""`dasksub fit 2dlpp` and `dasksub transform`."""

import re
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
)
from dasksub.cli.groups import fit, main
from dasksub.errors import InputError


def _lengths(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if not (match := re.fullmatch(r"\s*(-?\d+)\s*(?:[xX,]\s*(-?\d+)\s*)?", text)):
        raise click.BadParameter(f"{text!r} is not a number or a shape such as 28x28")
    return int(match[1]) if match[2] is None else (int(match[1]), int(match[2]))


def _read_graph(path: str) -> Any:
    from zipfile import BadZipFile

    import scipy.sparse

    try:
        return scipy.sparse.load_npz(path)
    except ValueError, TypeError, KeyError, EOFError, BadZipFile:
        raise InputError(f"{path} is not a matrix that scipy.sparse.save_npz wrote") from None


@fit.command("2dlpp")
@click.argument("data")
@click.option("--model", "--out", metavar="STORE", required=True, help="Save the model there.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier model.")
@click.option(
    "--n-components",
    metavar="N|HxW",
    callback=_lengths,
    help="What is left of each projected side.  [default: 8]",
)
@click.option("--n-neighbors", type=int, help="[default: 5]")
@click.option("--project", type=click.Choice(["rows", "columns", "both"]), help="[default: rows]")
@click.option("--scaling", type=click.Choice(["unit", "constraint"]), help="[default: unit]")
@click.option("--supervised", is_flag=True, help="Link images of the same class only.")
@click.option("--labels", metavar="STORE", help="For --supervised.  [default: the y beside DATA]")
@click.option(
    "--graph",
    type=click.Path(exists=True, dir_okay=False),
    help="Use these weights, a file from scipy.sparse.save_npz.",
)
@click.option("--kernel-width", type=NumberOrAuto(), help="[default: auto]")
@click.option(
    "--search", type=click.Choice(["auto", "exact", "approximate"]), help="[default: auto]"
)
@click.option("--recall", type=float, help="An approximate search's aim.  [default: 0.95]")
@click.option("--image-shape", metavar="HxW", callback=_lengths, help="For images as flat rows.")
@click.option("--random-state", type=int, help="[default: 0]")
@missing_option()
@reading_options
@cluster_options
def fit_2dlpp(
    data: str, model: str, overwrite: bool, labels: str | None, graph: str | None, **options: Any
) -> None:
    """Fit a locality preserving projection to a stack of images."""
    from dasksub.data.inputs import open_samples
    from dasksub.data.outputs import check_destinations

    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    if labels and not options["supervised"]:
        raise InputError("--labels is used only with --supervised")
    # Before a cluster starts, and so that a long fit is not lost to a taken path.
    check_destinations({"model": model}, overwrite, [open_samples(data, **reading)])
    weights = _read_graph(graph) if graph else None
    given = {name: value for name, value in options.items() if value is not None}
    with connect() as client:
        fitted = dasksub.TwoDLPP(**given).fit(data, labels, graph=weights, client=client, **reading)
        fitted.save(model, overwrite=overwrite)
        show(fitted.summary())


@main.command(short_help="Turn samples into features with a saved model.")
@click.argument("model")
@click.argument("data")
@click.option("--out", metavar="STORE", required=True, help="Write the features to this group.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier result.")
@missing_option("the model's")
@missing_features_option
@reading_options
@cluster_options
def transform(
    model: str, data: str, out: str, overwrite: bool, missing: str | None, **reading: Any
) -> None:
    """Turn the samples in a Zarr store into features, with a saved model."""
    from dasksub.base import features
    from dasksub.base.pipeline import as_model
    from dasksub.data.outputs import check_destinations

    fitted = as_model(dasksub.load(model))
    if missing:
        getattr(fitted, "steps", [fitted])[0].missing = missing
    fitted._transformer()
    (source,) = fitted._open_queries(data, **reading)
    check_destinations({"result": out}, overwrite, [source])
    with connect() as client:
        result = features.transform(fitted, source, client=client, out=out, overwrite=overwrite)
        show({"samples": source.n_rows, "features": result.shape[-1]})
