"""Another try at a store that fails now and then."""

import errno
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_PAUSES = (0.1, 0.5, 2.0, 6.0)
# Waiting does not cure these.
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)
# Clients of object stores, whose errors are not all `OSError`.
_CLIENTS = ("aiobotocore", "aiohttp", "azure", "botocore", "gcsfs", "google")


def is_store_error(error: BaseException) -> bool:
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in _CLIENTS


def patiently(action: Callable[[], T]) -> T:
    """Do something that is safe to repeat, for up to ten seconds while the store fails."""
    for pause in _PAUSES:
        try:
            return action()
        except Exception as error:
            lasting = isinstance(error, _LASTING) or getattr(error, "errno", 0) in _LASTING_CODES
            if lasting or not is_store_error(error):
                raise
        time.sleep(pause)
    return action()
