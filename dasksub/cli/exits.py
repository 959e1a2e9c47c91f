"""How a command ends when it cannot finish: one line, and a status that a script can act on."""

import os
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from dasksub.errors import InputError

# The last two are EX_IOERR and EX_TEMPFAIL of sysexits.h. A signal gives 128 plus its number.
BAD_INPUT, STORE_FAILED, CLUSTER_FAILED = 2, 74, 75


class Failure(click.ClickException):
    def __init__(self, status: int, reason: BaseException | str) -> None:
        super().__init__(_one_line(reason))
        self.exit_code = status  # type: ignore[misc]


class Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a job just as Ctrl-C does."""


@contextmanager
def tidy_exits() -> Iterator[None]:
    try:
        with warnings.catch_warnings(), _stoppable():
            warnings.showwarning = _show_warning
            yield
    except click.UsageError as error:
        raise Failure(BAD_INPUT, error.format_message()) from None
    except InputError as error:
        raise Failure(BAD_INPUT, error) from None
    except KeyboardInterrupt as error:
        cause = _signal_of(error)
        raise Failure(128 + cause, f"stopped by {cause.name}") from None
    except click.ClickException, click.Abort, click.exceptions.Exit, BrokenPipeError:
        raise
    except ConnectionError as error:
        raise Failure(CLUSTER_FAILED, error) from None
    except Exception as error:
        from dasksub.data.retries import is_store_error

        if is_store_error(error):
            raise Failure(STORE_FAILED, error) from None
        sys.excepthook = _show_traceback
        raise


def _signal_of(stop: BaseException) -> signal.Signals:
    return signal.SIGTERM if isinstance(stop, Terminated) else signal.SIGINT


@contextmanager
def _stoppable() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def terminate(*_: Any) -> None:
        if not isinstance(sys.exception(), KeyboardInterrupt):  # else it is stopping already
            raise Terminated

    def signal_again(lost: Any) -> None:
        # Python drops an exception that lands in a destructor, and Dask's futures have one.
        if isinstance(lost.exc_value, KeyboardInterrupt):
            threading.Timer(0.05, os.kill, (os.getpid(), _signal_of(lost.exc_value))).start()
        else:
            hook(lost)

    handler = signal.signal(signal.SIGTERM, terminate)
    hook, sys.unraisablehook = sys.unraisablehook, signal_again
    try:
        yield
    finally:
        sys.unraisablehook = hook
        signal.signal(signal.SIGTERM, handler)


def _redact(text: str) -> str:
    if "://" not in text:
        return text
    from dasksub.data.location import redact

    return redact(text)


def _one_line(error: BaseException | str) -> str:
    return _redact(" ".join(str(error).split())) or type(error).__name__


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {_one_line(message)}", err=True)


def _show_traceback(*error: Any) -> None:
    click.echo(_redact("".join(traceback.format_exception(*error))), err=True, nl=False)
