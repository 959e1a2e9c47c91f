"""The groups that each method's commands join."""

import click

import dasksub
from dasksub.cli.common import Commands


@click.group(cls=Commands)
@click.version_option(dasksub.__version__, prog_name="dasksub")
def main() -> None:
    """Subspace learning on Dask and Zarr, for data larger than memory."""


@main.group()
def fit() -> None:
    """Fit a classifier or a projection, and save it."""
