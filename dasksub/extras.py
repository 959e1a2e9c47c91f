"""The libraries that only some features need."""

from collections.abc import Iterator
from contextlib import contextmanager

from dasksub.errors import InputError


class MissingExtraError(InputError, ImportError):
    """A feature needs a library that is not installed."""


@contextmanager
def needing(extra: str, purpose: str) -> Iterator[None]:
    """Around imports: say which extra brings a library that is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        library = str(error.name).partition(".")[0]
        raise MissingExtraError(
            f"{purpose} needs {library}: pip install 'dasksub[{extra}]'"
        ) from None
