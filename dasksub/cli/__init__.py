"""The `dasksub` command. It parses arguments and calls the library."""

import click

import dasksub
from dasksub.cli.common import Commands
from dasksub.cli.demo import demo
from dasksub.cli.info import info
from dasksub.cli.lowrank import lrr


@click.group(cls=Commands, commands=[lrr, info, demo])
@click.version_option(dasksub.__version__, prog_name="dasksub")
def main() -> None:
    """Subspace learning on Dask and Zarr, for data larger than memory."""
