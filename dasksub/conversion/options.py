"""What the user asked `convert` to do, and how messages name its options."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from typing import Any

from dasksub.data.location import Location
from dasksub.errors import InputError
from dasksub.options import require_choice, require_count

# As the value of `labels` or `ids`: there are none, whatever the file suggests.
NONE = "none"
_FOR_ANY_SOURCE = ("out", "labels", "dense")


@dataclass
class Options:
    """The options that readers take, as `convert` documents them. None leaves it to the reader."""

    out: Location
    labels: Any = None
    dense: bool = False
    variable: Any = None
    ids: str | int | None = None
    ignore: Any = None
    keep: Any = None
    case_sensitive: bool | None = None
    sample_axis: Any = None
    allow_missing_chunks: bool | None = None
    image_shape: Any = None
    resize: Any = None
    colour: bool | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name in "variable", "ignore", "keep", "sample_axis", "image_shape", "resize":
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
    def given_labels(self) -> Any:
        """The labels themselves, if they came from outside the source."""
        return None if is_key(self.labels) else self.labels

    @property
    def wants_labels(self) -> bool:
        return not (isinstance(self.labels, str) and self.labels == NONE)

    @property
    def label_key(self) -> Any:
        """The name or number of the labels in the source, if one was given."""
        return self.labels if is_key(self.labels) and self.wants_labels else None

    def allow_only(self, what: str, *names: str) -> None:
        for field in fields(self):
            if field.name not in _FOR_ANY_SOURCE + names and getattr(self, field.name) is not None:
                raise InputError(f"{option(field.name)} does not apply to {what}")


def is_key(value: Any) -> bool:
    """Whether it names something, rather than holding values."""
    return isinstance(value, str | os.PathLike | Integral)


def position(key: Any, count: int) -> int | None:
    """The place among so many that a number, or its text, gives; -1 is the last."""
    text = str(key).strip()
    fits = text.removeprefix("-").isdecimal() and -count <= int(text) < count
    return int(text) % count if fits else None


def option(name: str, value: Any = ...) -> str:
    """An option as Python and the command line spell it.

    >>> option("sample_axis", (0, 1))
    'sample_axis=(0, 1) (--sample-axis 0,1)'
    """
    flag = "--" + name.replace("_", "-")
    if value is ...:
        return f"{name}= ({flag})"
    if value is True:
        return f"{name}=True ({flag})"
    typed = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{name}={value!r} ({flag} {repr(typed) if ' ' in typed else typed})"
