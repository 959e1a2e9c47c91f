"""What the user asked `convert` to do, and how messages name its options."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dasksub.errors import InputError
from dasksub.options import require_choice, require_count

# As the value of `labels` or `ids`: there are none, whatever the file suggests.
NONE = "none"


@dataclass
class Request:
    """The options that readers take, as `convert` documents them. None leaves it to the reader."""

    variable: Any = None
    labels: Any = None
    ids: str | int | None = None
    ignore: Any = None
    sample_axis: Any = None
    image_shape: Any = None
    resize: Any = None
    colour: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name in "variable", "ignore", "sample_axis", "image_shape", "resize":
            value = getattr(self, name)
            if value is not None:
                several = isinstance(value, Sequence) and not isinstance(value, str)
                setattr(self, name, (tuple(value) or None) if several else (value,))
        for name in "image_shape", "resize":
            if (size := getattr(self, name)) is not None:
                if len(size) != 2:
                    raise InputError(f"{name} must be a height and a width, not {size!r}")
                for length in size:
                    require_count(name, length)
        require_choice("decimal", self.decimal, None, ".", ",")
        require_choice("header", self.header, None, True, False)
        require_count("skip_rows", self.skip_rows, None, least=0)

    @property
    def labels_given(self) -> bool:
        """Whether the labels came from outside the file."""
        return isinstance(self.labels, np.ndarray)

    def allow_only(self, what: str, *names: str) -> None:
        for field in fields(self):
            if field.name not in ("labels", *names) and getattr(self, field.name) is not None:
                raise InputError(f"{option(field.name)} does not apply to {what}")


def option(name: str, value: Any = ...) -> str:
    """An option as Python and the command line spell it.

    >>> option("sample_axis", (0, 1))
    'sample_axis=(0, 1) (--sample-axis 0,1)'
    """
    flag = "--" + name.replace("_", "-")
    if value is ...:
        return f"{name}= ({flag})"
    typed = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{name}={value!r} ({flag} {repr(typed) if ' ' in typed else typed})"
