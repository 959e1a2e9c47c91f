"""Checks of an estimator's options, each with a one-line error that names the option."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from dasksub.errors import InputError


def require_count(name: str, value: Any, *others: Any, least: int = 1) -> None:
    """A whole number of at least `least`, or one of `others`."""
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    _require(valid, name, value, f"a whole number of at least {least}", others)


def require_positive(name: str, value: Any, *others: Any, below: float = math.inf) -> None:
    """A number above zero and under `below`, or one of `others`."""
    valid = isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < below
    wanted = "a positive number" if below == math.inf else f"a number between 0 and {below:g}"
    _require(valid, name, value, wanted, others)


def require_choice(name: str, value: Any, *choices: Any) -> None:
    _require(False, name, value, "", choices)


def require_seed(value: Any) -> None:
    whole = isinstance(value, Integral) and 0 <= int(value) < 2**32
    valid = whole or isinstance(value, np.random.RandomState | np.random.Generator)
    _require(valid, "random_state", value, "a whole number from 0 up or a generator", (None,))


def _require(valid: bool, name: str, value: Any, wanted: str, others: tuple[Any, ...]) -> None:
    value = value.item() if isinstance(value, np.generic) else value
    if not valid and not any(isinstance(value, type(o)) and value == o for o in others):
        allowed = " or ".join(filter(None, [wanted, *map(repr, others)]))
        raise InputError(f"{name} must be {allowed}, not {value!r}")
