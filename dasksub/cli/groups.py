"""The groups that each method's commands join."""

import atexit
import gc

import click

import dasksub
from dasksub.cli.common import Commands


@click.group(cls=Commands)
@click.version_option(dasksub.__version__, prog_name="dasksub")
def main() -> None:
    """Subspace learning on Dask and Zarr, for data larger than memory."""
    # Python would spend a fifth of a short command collecting the libraries' objects at exit.
    atexit.register(gc.freeze)


@main.group()
def fit() -> None:
    """Fit a classifier or a projection, and save it."""
