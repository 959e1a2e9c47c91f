"""The errors that users can put right, each with a one-line message."""


class InputError(ValueError):
    """The data, a path or an option cannot be used."""


class NotEnoughMemoryError(InputError, MemoryError):
    """The job would not fit, and was refused before it started."""
