"""`dasksub info`"""

from typing import Any

import click

from dasksub.cli.common import reading_options, show
from dasksub.cli.groups import main


@main.command()
@click.argument("store")
@reading_options
def info(store: str, **reading: Any) -> None:
    """Describe a Zarr store of samples, a result or a saved model."""
    from dasksub.data.describe import describe

    show(describe(store, **reading))
