"""Facts as text for people to read."""

from collections.abc import Iterable, Mapping
from typing import Any


class Bytes(int):
    """A size that people see with its unit, and JSON as a number."""

    def __str__(self) -> str:
        from dask.utils import format_bytes

        return format_bytes(int(self))


def aligned(facts: Mapping[str, Any]) -> str:
    """One line for each fact, with the values in a column."""
    width = max(map(len, facts), default=0)
    return "\n".join(f"{name:<{width}}  {_text(value)}" for name, value in facts.items())


def times(shape: Iterable[int]) -> str:
    return " x ".join(map(str, shape))


def listed(items: Iterable[Any], limit: int = 8) -> str:
    """The first few items, and how many more there are."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - limit:,} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def _text(value: Any) -> str:
    value = listed(value, 12) if isinstance(value, list) else value
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    # Names from a file must not break the line or drive the terminal.
    return text if text.isprintable() else repr(text)[1:-1]
