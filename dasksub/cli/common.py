"""What the commands share. Heavy libraries are imported only once a command runs."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import click

from dasksub.cli.exits import tidy_exits
from dasksub.report import aligned

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Commands(click.Group):
    """Turns the errors that a user can put right into one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        with tidy_exits():
            return super().invoke(ctx)


class NumberOrAuto(click.ParamType):
    name = "number|auto"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return "auto" if str(value).lower() == "auto" else click.FLOAT.convert(value, param, ctx)


class CountOr(click.ParamType):
    """A whole number, or one of a few words."""

    def __init__(self, *words: str) -> None:
        self.words, self.name = words, "|".join(["N", *words])

    def get_metavar(self, *_: Any, **__: Any) -> str:
        return self.name

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if (text := str(value).lower()) in self.words:
            return text
        if not text.removeprefix("-").isdecimal():
            self.fail(f"{value!r} is not a whole number or {' or '.join(self.words)}", param, ctx)
        return int(text)


class ClassWeights(click.ParamType):
    name = "auto|balanced|none|LABEL=W,..."

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        if value.lower() in ("auto", "balanced"):
            return value.lower()
        if value.lower() == "none":
            return None
        pairs = [item.rpartition("=") for item in value.split(",")]
        if not all(label for label, _, _ in pairs):
            self.fail(f"{value!r} is not auto, balanced, none or a list such as a=2,b=0.5")
        return {label: click.FLOAT.convert(weight, param, ctx) for label, _, weight in pairs}


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def parse_axis(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    """An axis by number or name, or a tuple of them for a list with commas."""
    if text is None:
        return None
    names = [name.strip() for name in text.split(",")]
    axes = tuple(int(name) if name.removeprefix("-").isdecimal() else name for name in names)
    return axes if len(axes) > 1 else axes[0]


def _quieten(_: click.Context, __: click.Parameter, quiet: bool) -> None:
    logging.getLogger("dasksub").setLevel(logging.WARNING if quiet else logging.NOTSET)


reading_options = _together(
    click.option(
        "--sample-axis",
        metavar="AXIS",
        callback=parse_axis,
        help="The number or name of the axis of samples, or several, as in y,x.  "
        "[default: the first]",
    ),
    click.option(
        "--allow-missing-chunks", is_flag=True, help="Accept samples that the store never wrote."
    ),
)


def missing_option(default: str = "error") -> Decorator:
    return click.option(
        "--missing",
        type=click.Choice(["error", "skip", "fill"], case_sensitive=False),
        help=f"For samples that lack some values.  [default: {default}]",
    )


missing_features_option = click.option(
    "--allow-missing-features", is_flag=True, help="Read as zero the genes that AnnData lacks."
)


weight_options = _together(
    click.option(
        "--class-weight",
        type=ClassWeights(),
        default="auto",
        help="How much each class counts.  [default: auto]",
    ),
    click.option("--sample-weight", metavar="STORE", help="An array with each sample's weight."),
)


def _kept(*names: str, **details: Any) -> Decorator:
    """An option that is kept in the context, so that commands need not pass it along."""

    def keep(ctx: click.Context, option: click.Parameter, value: Any) -> None:
        ctx.meta.setdefault(__name__, {})[option.name] = value

    return click.option(*names, expose_value=False, callback=keep, **details)


def _given() -> dict[str, Any]:
    return click.get_current_context().meta.get(__name__, {})


# `show` reads this one, and `connect` the cluster options. Neither reaches the command's function.
json_option = _kept("--json", is_flag=True, help="Print the summary as JSON.")
cluster_options = _together(
    _kept(
        "--scheduler",
        metavar="ADDRESS",
        help="Run on this Dask scheduler.  [default: DASK_SCHEDULER_ADDRESS, or else threads]",
    ),
    _kept("--scheduler-file", metavar="FILE", help="Run on the scheduler that writes this file."),
    _kept(
        "--min-workers",
        metavar="N",
        type=click.IntRange(min=1),
        help="Start once the scheduler has N workers.  [default: 1]",
    ),
    _kept(
        "--wait",
        metavar="TIME",
        help="How long to wait for the scheduler and for workers.  [default: 30s and 10m]",
    ),
    _kept(
        "--workers", metavar="N", type=click.IntRange(min=1), help="Start N local worker processes."
    ),
    _kept("--memory-limit", metavar="SIZE", help="For each local worker, as in 2GB."),
    _kept(
        "--checkpoint",
        metavar="FOLDER",
        help="Keep progress there, so that the same command continues after a kill.  "
        "[default: beside the output]",
    ),
    _kept("--no-checkpoint", is_flag=True, help="Keep none."),
    json_option,
    click.option(
        "--quiet", is_flag=True, expose_value=False, callback=_quieten, help="Show no progress."
    ),
)


def connect(*, default_workers: int | None = None) -> AbstractContextManager[Any]:
    """The client that the cluster options ask for, or None for threads, and their checkpoint."""
    from dasksub.cli.connection import Connection

    options = {name: value for name, value in _given().items() if name != "json"}
    params = click.get_current_context().params
    stores = [store for name in ("out", "model") if (store := params.get(name))]
    return Connection(**options).open(stores, default_workers)


def show(facts: Mapping[str, Any]) -> None:
    """Print a summary as aligned lines, or with --json as one object."""
    if _given().get("json"):
        click.echo(json.dumps({k.replace(" ", "_"): _as_json(v) for k, v in facts.items()}))
    else:
        click.echo(aligned(facts))


def _as_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, int | float | None) else str(value)
