"""The errors and warnings that users can put right, each with a one-line message."""


class InputError(ValueError):
    """The data, a path or an option cannot be used."""


class NotEnoughMemoryError(InputError, MemoryError):
    """The job would not fit, and was refused before it started."""


class BadValueError(InputError):
    """The samples hold a value that cannot be used, so no job on them can finish."""


class UnclearClustersWarning(UserWarning):
    """The clusters that a fit found, or their number, are not well supported by the data."""
