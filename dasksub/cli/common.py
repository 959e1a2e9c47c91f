"""What the commands share. Heavy libraries are imported only once a command runs."""

import json
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import click

from dasksub.errors import InputError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    """Turns the errors that a user can put right into one line, with no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except click.UsageError as error:
            raise BadInput(error.format_message()) from None
        except InputError as error:
            raise BadInput(_one_line(error)) from None
        except OSError as error:
            raise click.ClickException(_one_line(error)) from None


def _one_line(error: BaseException | str) -> str:
    from dasksub.data.location import redact

    return redact(" ".join(str(error).split()))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


class NumberOrAuto(click.ParamType):
    name = "number|auto"

    def convert(self, value: Any, param: Any, ctx: Any) -> Any:
        return "auto" if str(value).lower() == "auto" else click.FLOAT.convert(value, param, ctx)


def _together(*decorators: Decorator) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _axis(_: click.Context, __: click.Parameter, text: str | None) -> int | str | None:
    return int(text) if text and text.removeprefix("-").isdecimal() else text


def _quieten(_: click.Context, __: click.Parameter, quiet: bool) -> None:
    logging.getLogger("dasksub").setLevel(logging.WARNING if quiet else logging.NOTSET)


reading_options = _together(
    click.option(
        "--sample-axis",
        metavar="AXIS",
        callback=_axis,
        help="The number or name of the axis of samples.  [default: the first]",
    ),
    click.option(
        "--allow-missing-chunks", is_flag=True, help="Accept samples that the store never wrote."
    ),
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
    _kept("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    _kept(
        "--workers",
        metavar="N",
        type=click.IntRange(min=1),
        help="Start N local worker processes. With neither this nor --scheduler, use threads.",
    ),
    _kept("--memory-limit", metavar="SIZE", help="For each local worker, as in 2GB."),
    json_option,
    click.option(
        "--quiet", is_flag=True, expose_value=False, callback=_quieten, help="Show no progress."
    ),
)


@contextmanager
def connect(*, default_workers: int | None = None) -> Iterator[Any]:
    """The client that the cluster options ask for, or None for threads."""
    scheduler, workers, memory_limit = map(_given().get, ("scheduler", "workers", "memory_limit"))
    if scheduler and workers:
        raise InputError("give --scheduler or --workers, not both")
    workers = None if scheduler else workers or default_workers
    if memory_limit and not workers:
        raise InputError("--memory-limit applies to the workers that --workers starts")
    if not scheduler and not workers:
        yield None
        return
    from dasksub.engine.launch import local_client, remote_client

    with remote_client(scheduler) if scheduler else local_client(workers, memory_limit) as client:
        yield client


def show(facts: Mapping[str, Any]) -> None:
    """Print a summary as aligned lines, or with --json as one object."""
    if _given().get("json"):
        click.echo(json.dumps({k.replace(" ", "_"): _as_json(v) for k, v in facts.items()}))
        return
    width = max(map(len, facts))
    for name, value in facts.items():
        text = f"{value:.6g}" if isinstance(value, float) else str(value)
        click.echo(f"{name:<{width}}  {text}")


def _as_json(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value if isinstance(value, int | float | None) else str(value)
