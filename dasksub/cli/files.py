"""`dasksub convert` and `dasksub plot`."""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

import dasksub
from dasksub.cli.common import Decorator, json_option, parse_axis, reading_options, show
from dasksub.cli.groups import main


class Size(click.ParamType):
    name = "HxW"

    def convert(self, value: Any, param: Any, ctx: Any) -> tuple[int, int]:
        if not (found := re.fullmatch(r"\s*(\d+)\s*[xX,]\s*(\d+)\s*", value)):
            self.fail(f"{value!r} is not a height and a width, as in 32x32", param, ctx)
        return int(found[1]), int(found[2])


@main.command(short_help="Turn a file, or a folder of images, into a Zarr store.")
@click.argument("source")
@click.option("--out", required=True, metavar="STORE", help="The Zarr group to write.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier conversion.")
@click.option("--labels", metavar="NAME", help="A variable, a column, a file, or none.")
@click.option("--unlabelled", metavar="LABEL", help="The label that means no class.")
@click.option(
    "--variable", metavar="NAME", multiple=True, help="An array or a layer; repeat it for views."
)
@click.option(
    "--sample-axis",
    metavar="AXIS",
    callback=parse_axis,
    help="0 if samples are rows, 1 if columns, 0,1 or y,x for the pixels of a cube.",
)
@click.option("--ids", metavar="COLUMN", help="A column's name or number (from 0), or none.")
@click.option(
    "--ignore", metavar="NAME", multiple=True, help="A column or image to leave out; repeatable."
)
@click.option("--keep", metavar="COLUMN", multiple=True, help="It is a feature; repeatable.")
@click.option("--case-sensitive", is_flag=True, help="Labels such as Aa and AA are two classes.")
@click.option(
    "--allow-missing-chunks", is_flag=True, help="Read what was never written as the fill value."
)
@click.option("--image-shape", type=Size(), help="Turn flat samples back into images.")
@click.option("--resize", type=Size(), help="Bring a folder's images to one size.")
@click.option("--colour/--grey", default=None, help="For images.  [default: as they are]")
@click.option("--delimiter", help="One character, tab or space.  [default: worked out]")
@click.option("--decimal", type=click.Choice([".", ","]), help="[default: worked out]")
@click.option("--header/--no-header", default=None, help="[default: worked out]")
@click.option("--skip-rows", type=int, metavar="N", help="Lines to pass over first.")
@click.option("--encoding", help="Of a text file.  [default: UTF-8]")
@click.option(
    "--format",
    help="npy, npz, mat, hdf5, netcdf, tiff, mtx, libsvm, arff, text, parquet or images.  "
    "[default: by the suffix]",
)
@click.option("--dtype", type=click.Choice(["float32", "float64"]), help="[default: the file's]")
@click.option("--dense", is_flag=True, help="Store a sparse matrix or AnnData as a plain array.")
@json_option
def convert(source: str, out: str, **options: Any) -> None:
    """Turn a table, a file of arrays, a sparse matrix, a scene or a folder of images into Zarr."""
    understood = dasksub.convert(source, out, quiet=True, **options).attrs["understood"]
    show(dict(understood))


@main.group()
def plot() -> None:
    """Draw a picture of a result or a saved model."""


def _add_picture(name: str, summary: str, *parameters: Decorator) -> None:
    """A command that passes its parameters to the function of that name in `dasksub.plot`."""

    @click.option(
        "--out",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
        help="The picture to write: .png, .pdf, .svg, ...",
    )
    @click.option("--overwrite", is_flag=True, help="Replace that file.")
    def command(out: Path, overwrite: bool, **options: Any) -> None:
        draw = getattr(dasksub.plot, name.replace("-", "_"))
        from dasksub.plot.canvas import write_picture

        if views := options.pop("views", ()):
            options["data"] = views[0] if len(views) == 1 else list(views)
        given = {key: value for key, value in options.items() if value not in (None, ())}
        write_picture(partial(draw, **given), out, overwrite)

    for parameter in reversed(parameters):
        command = parameter(command)
    plot.command(name, help=summary)(command)


def _n_samples(default: int) -> Decorator:
    return click.option("--n-samples", type=int, help=f"How many to draw.  [default: {default}]")


_missing_chunks = click.option(
    "--allow-missing-chunks",
    is_flag=True,
    help="Read labels that were never written as the fill value.",
)
_result, _model = click.argument("result"), click.argument("model")
_add_picture(
    "clusters",
    "The samples in two dimensions, coloured by cluster.",
    _model,
    click.option(
        "--data",
        "views",
        required=True,
        multiple=True,
        metavar="STORE",
        help="The samples; repeat it for a store of each view.",
    ),
    _n_samples(2000),
    reading_options,
)
_add_picture(
    "affinity",
    "The affinity between samples, sorted by cluster.",
    _model,
    click.option("--data", metavar="STORE", help="The samples, which an LRR model needs."),
    _n_samples(600),
    reading_options,
)
_add_picture("spectrum", "The lowest eigenvalues of the graph's Laplacian.", _result)
_add_picture("outliers", "The outlier scores, with the threshold.", _result, _n_samples(200_000))
_add_picture("convergence", "The duality gap after each pass.", _result)
_add_picture(
    "decomposition",
    "Samples beside their clean parts and errors.",
    _model,
    click.option("--data", required=True, metavar="STORE", help="The samples."),
    click.option("--row", "rows", type=int, multiple=True, help="Show it; may be repeated."),
    _n_samples(8),
    click.option("--image-shape", type=Size(), help="Show flat samples as images."),
    reading_options,
)
_add_picture(
    "label-map",
    "The labels of a scene's pixels.",
    _result,
    click.option("--shape", type=Size(), help="The scene's, if the labels are flat."),
    _missing_chunks,
)
_add_picture(
    "confusion",
    "The labels against the true classes.",
    _result,
    click.option("--truth", required=True, metavar="STORE", help="Labels, or a group with a y."),
    click.option(
        "--match/--no-match",
        default=None,
        help="Pair the labels with classes first.  [default: if they are clusters]",
    ),
    _n_samples(1_000_000),
    _missing_chunks,
)
