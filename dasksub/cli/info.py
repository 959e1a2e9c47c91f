"""`dasksub info`"""

from contextlib import suppress
from typing import Any

import click

from dasksub.cli.common import json_option, reading_options, show
from dasksub.cli.groups import main
from dasksub.errors import InputError, NotEnoughMemoryError

JOBS = ["lrr", "crc", "abscrc", "dsl", "srmp", "cluster", "2dlpp", "score"]


@main.command(short_help="Describe a store of samples, a result or a model.")
@click.argument("store")
@click.option(
    "--job",
    type=click.Choice(JOBS, case_sensitive=False),
    help="Estimate this job's memory and passes.  [default: lrr, or score with --model]",
)
@click.option("--model", metavar="STORE", help="The model to score by.")
@click.option("--workers", metavar="N", type=click.IntRange(1, 100_000), help="[default: 1]")
@click.option("--threads", metavar="N", type=click.IntRange(min=1), help="Of each.  [default: 1]")
@click.option("--memory-limit", metavar="SIZE", help="Plan for workers of this size, as in 4GB.")
@reading_options
@json_option
def info(store: str, job: str | None, **options: Any) -> None:
    """Describe a Zarr store of samples, a result or a saved model, and estimate a job on it."""
    from dasksub.base.describe import describe

    reading = {name: options.pop(name) for name in ("sample_axis", "allow_missing_chunks")}
    given = {name: value for name, value in options.items() if value is not None}
    facts = describe(store, **reading)
    if "data" in facts:
        from dasksub.base.estimates import estimate
        from dasksub.engine.plan import worker_memory

        if "memory_limit" in given:
            given["memory_limit"] = worker_memory(given["memory_limit"])
        usual = "score" if "model" in given else "cluster" if "views" in facts else "lrr"
        # A store that is too large for any job can still be described.
        with suppress(*[] if job or given else [NotEnoughMemoryError]):
            facts |= estimate(store, job or usual, **given, **reading)
    elif job or given:
        raise InputError("a job is estimated on a store of samples, not on a model or a result")
    show(facts)
