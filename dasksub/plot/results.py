"""A fitted model and the group that a job wrote, seen the same way."""

import os
from typing import Any

import numpy as np
import xarray

from dasksub.base.saving import load
from dasksub.data import groups
from dasksub.data.columns import NO_DATA
from dasksub.data.inputs import open_values
from dasksub.data.location import Location
from dasksub.data.nodes import MARK, open_node
from dasksub.data.source import Source
from dasksub.errors import InputError

NO_UNITS, ERROR_LENGTH = "no units", "length of the error"
# A group's arrays, and the attributes in which a model keeps the same.
_ATTRIBUTES = {"label": "labels_", "outlier_score": "outlier_scores_", "outlier": "outliers_"}


def opened(given: Any) -> Any:
    """What a path holds: a model, a group or an array."""
    if not isinstance(given, str | os.PathLike):
        return given
    node = open_node(Location.of(given))
    mark = node.attrs.get(MARK)
    return load(given) if isinstance(mark, dict) and mark.get("kind") == "model" else node


def is_model(result: Any) -> bool:
    return hasattr(result, "get_params")


def fact(result: Any, name: str) -> Any:
    """A fitted attribute or an option, by its name without the underscore, or None."""
    if is_model(result):
        return getattr(result, f"{name}_", getattr(result, name, None))
    return getattr(result, "attrs", {}).get(name)


def required_fact(result: Any, name: str) -> Any:
    if (value := fact(result, name)) is None:
        raise lacks(result, name)
    return value


def score_unit(result: Any) -> str | None:
    """What an LRR's outlier scores measure, or None for a group that does not say."""
    if is_model(result):
        return ERROR_LENGTH if fact(result, "detector") is None else NO_UNITS
    # A fit with no verdict is of format 1, which knew only the one score.
    early = fact(result, "solver") is not None
    return ERROR_LENGTH if early and not fact(result, "verdict") else fact(result, "outlier_unit")


def column(result: Any, *names: str, allow_missing_chunks: bool = False) -> Source:
    """The first of these per-sample arrays that it has. A bare array stands for itself."""
    if is_model(result):
        found = [_placed(result, _ATTRIBUTES.get(name, "")) for name in names]
    elif groups.is_group(result):
        found = [groups.member(result, name) for name in names]
    else:
        found = [result]
    for values in found:
        if values is not None:
            is_stored = hasattr(values, "shape") or hasattr(values, "attrs")
            values = values if is_stored else np.asarray(values)
            return open_values(values, allow_missing_chunks=allow_missing_chunks)
    raise lacks(result, names[0])


def no_label(result: Any) -> Any:
    """The label that a result gives to a sample without data, or None if it does not say."""
    if fact(result, "n_clusters") is not None:
        return -1
    if groups.is_group(result) and (named := fact(result, "no_label")) is not None:
        return named
    labels = groups.member(result, "label") if groups.is_group(result) else result
    return getattr(labels, "attrs", {}).get(NO_DATA)


def _placed(model: Any, attribute: str) -> Any:
    """One of a model's per-sample arrays, on the coordinates of the scene that it was fitted to."""
    values, axes = getattr(model, attribute, None), getattr(model, "map_axes_", None)
    if values is None or not axes:
        return values
    coords = {dim: (dim, *found) for dim, found in axes.items() if found}
    return xarray.DataArray(values, coords, list(axes))


def lacks(result: Any, what: str) -> InputError:
    what = what.replace("_", " ")
    if is_model(result):
        fitted = any(name.endswith("_") for name in vars(result))
        problem = f"has no {what} to plot" if fitted else "is not fitted yet"
        return InputError(f"this {type(result).__name__} {problem}")
    holder = Location.of_store(result.store_path) if hasattr(result, "store_path") else None
    return InputError(f"{holder or 'this ' + type(result).__name__} holds no {what} to plot")
