"""Another try at a store that fails now and then."""

import asyncio
import errno
import ftplib
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

_PAUSES = (0.1, 0.5, 2.0, 6.0)
_GAVE_UP = "dasksub tried again for ten seconds"
_REFUSALS = (FileNotFoundError, FileExistsError, PermissionError, ftplib.error_perm)
_REFUSAL_CODES = (
    errno.EISDIR,
    errno.ENOTDIR,
    errno.ENOTEMPTY,
    errno.EROFS,
    errno.EINVAL,
    errno.ENAMETOOLONG,
)
_REFUSAL_STATUSES = (400, 401, 403, 404, 405)
_FULL_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Clients of object stores, whose errors are not all `OSError`.
_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "ftplib", "gcsfs", "google")


def is_store_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def is_refusal(error: BaseException) -> bool:
    """Whether a store's error comes of a wrong path or key, and not of a fault in the store."""
    return (
        isinstance(error, _REFUSALS)
        or getattr(error, "errno", 0) in _REFUSAL_CODES
        or getattr(error, "status", 0) in _REFUSAL_STATUSES
        or "Credential" in type(error).__name__
    )


def is_full(error: BaseException) -> bool:
    return getattr(error, "errno", 0) in _FULL_CODES


def _may_pass(error: Exception) -> bool:
    hopeless = is_refusal(error) or is_full(error) or _GAVE_UP in getattr(error, "__notes__", ())
    return is_store_error(error) and not hopeless


def _pause_after(error: Exception, attempt: int) -> float:
    """Raises the error if waiting will not cure it, with a note that stops outer retries too."""
    if not _may_pass(error):
        raise error
    if attempt == len(_PAUSES):
        error.add_note(_GAVE_UP)
        raise error
    return _PAUSES[attempt]


def retrying[T](action: Callable[[], T], attempt: int = 0) -> T:
    """Do something that is safe to repeat, for up to ten seconds while the store fails."""
    try:
        return action()
    except Exception as error:
        time.sleep(_pause_after(error, attempt))
    return retrying(action, attempt + 1)


async def awaited_retrying[T](action: Callable[[], Awaitable[T]], attempt: int = 0) -> T:
    try:
        return await action()
    except Exception as error:
        await asyncio.sleep(_pause_after(error, attempt))
    return await awaited_retrying(action, attempt + 1)


class RetryingFiles:
    """An fsspec file system whose every call is repeated while it fails."""

    def __init__(self, filesystem: Any) -> None:
        self._filesystem = filesystem

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method = getattr(self._filesystem, name)
        return lambda *arguments, **options: retrying(partial(method, *arguments, **options))
