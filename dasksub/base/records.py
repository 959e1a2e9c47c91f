"""Fitted models as Zarr groups: arrays for the numbers, JSON for the rest, and never pickle."""

import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
import zarr
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

import dasksub
from dasksub.data.finished import FinishedStore
from dasksub.data.identity import is_ours
from dasksub.data.inputs import open_source
from dasksub.data.location import Location, PathLike, redact
from dasksub.data.matrices import is_sparse, require_pointers, sparse_rows
from dasksub.data.nodes import MARK
from dasksub.data.outputs import Output, open_result
from dasksub.data.retries import is_refusal, is_store_error
from dasksub.data.source import spans
from dasksub.engine.lazy import lazy_column
from dasksub.errors import InputError, NotEnoughMemoryError

_KIND = "model"
_CHUNK_BYTES = 16 << 20
_LAZY_BYTES = 256 * 10**6
_SPARSE_PARTS = ("data", "indices", "indptr")


class PlainStep(NamedTuple):
    package: str
    state: tuple[str, ...]  # what decides its features


# The scikit-learn steps whose fitted state is only numbers, and so can be stored.
PLAIN_STEPS = {
    "StandardScaler": PlainStep("sklearn.preprocessing", ("with_mean", "mean_", "scale_")),
    "Normalizer": PlainStep("sklearn.preprocessing", ("norm",)),
    "PCA": PlainStep(
        "sklearn.decomposition", ("whiten", "mean_", "components_", "explained_variance_")
    ),
}

_estimators: dict[str, type] = {}


def register(estimator: type) -> None:
    """Reading makes only dasksub's estimators, and those that the program has itself defined."""
    _estimators[_name_of(estimator)] = estimator


def is_plain_step(value: Any) -> bool:
    step = PLAIN_STEPS.get(type(value).__name__)
    return step is not None and type(value).__module__.startswith(step.package)


def write(
    model: Any, path: PathLike, overwrite: bool, storage_options: dict[str, Any] | None
) -> None:
    with Output(path, _KIND, overwrite=overwrite, storage_options=storage_options) as output:
        tree = _encode(model, "model", output)
        output.attrs.update(model=tree, checksum=_checksum(tree))


def read(location: Location, check: Callable[[Any], Any]) -> Any:
    """The model that is stored there, which `check` must accept."""
    attrs: Any = open_result(location, _KIND).attrs
    tree = attrs.get("model")
    if _checksum(tree) != attrs.get("checksum"):
        raise InputError(f"{location} is damaged: its description does not match its checksum")
    try:
        arrays = _Arrays(location, attrs[MARK])
        model = _decode(tree, "model", arrays, {})
        if arrays.unread:
            raise ValueError(f"its description leaves out {min(arrays.unread)}")
        check(model)
    except MemoryError:
        raise NotEnoughMemoryError(f"{location} declares more than fits in memory") from None
    except Exception as error:  # each codec has its own exception for bytes it cannot decode
        named = isinstance(error, InputError) and str(location) in str(error)
        if named or (is_store_error(error) and not is_refusal(error)):
            raise
        reason = redact(" ".join(f"{type(error).__name__}: {error}".split()))
        raise InputError(f"{location} is damaged or from a newer release ({reason})") from None
    return model


def _checksum(tree: Any) -> int:
    return zlib.crc32(json.dumps(tree, sort_keys=True).encode())


def _encode(value: Any, name: str, output: Output) -> Any:
    """The value as JSON, with its arrays written to the output under names that extend `name`."""

    def members(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _encode(item, f"{name}.{key}", output) for key, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}  # JSON has no infinity
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list | tuple):
        items = [_encode(item, f"{name}.{at}", output) for at, item in enumerate(value)]
        return {"tuple" if isinstance(value, tuple) else "list": items}
    if isinstance(value, Mapping):
        # A date is stored as its text, which names the same class.
        pairs = [
            (str(k) if isinstance(k, np.datetime64 | date) else k, v) for k, v in value.items()
        ]
        return {"mapping": _encode(pairs, name, output)}
    if is_sparse(value):
        rows = scipy.sparse.csr_array(value)
        parts = {part: getattr(rows, part) for part in _SPARSE_PARTS}
        return {"sparse": members(parts), "shape": [int(length) for length in rows.shape]}
    if hasattr(value, "__array__"):
        return _encode_array(value, name, output)
    if is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"record": stored_name(type(value)), "fields": members(state)}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # it seeded the fit, and has moved on since
    if (plain := is_plain_step(value)) or hasattr(value, "_options_to_save"):
        fitted = {key: item for key, item in vars(value).items() if key.endswith("_")}
        kind = {"step": type(value).__name__} if plain else {"estimator": _name_of(type(value))}
        options = value.get_params() if plain else value._options_to_save()
        return {**kind, "options": members(options), "fitted": members(fitted)}
    if isinstance(value, Pipeline):
        steps = members({str(at): step for at, (_, step) in enumerate(value.steps)})
        return {"pipeline": list(steps.values()), "names": [label for label, _ in value.steps]}
    if isinstance(value, BaseEstimator):
        raise InputError(
            f"{type(value).__name__} is not a dasksub estimator, and of scikit-learn's only "
            f"{', '.join(PLAIN_STEPS)} can be saved without pickle"
        )
    raise InputError(f"cannot save {name}: only code could rebuild a {type(value).__name__}")


def _encode_array(value: Any, name: str, output: Output) -> Any:
    if value.dtype == object and not all(isinstance(item, str) for item in value.flat):
        return {"objects": _encode(value.tolist(), name, output)}
    chunk_rows = max(1, _CHUNK_BYTES * len(value) // max(value.nbytes, 1))
    array = output.create(name, value.shape, value.dtype, chunk_rows)
    for start, stop in spans(len(value), chunk_rows):
        array[start:stop] = np.asarray(value[start:stop])
    return {"array": name, "dtype": value.dtype.str, "shape": list(value.shape)}


def stored_name(record: type) -> str:
    """A record whose class has another name than the format's gives that as `stored_as`."""
    return getattr(record, "stored_as", record.__name__)


def _name_of(estimator: type) -> str:
    public = is_ours(estimator) and estimator.__name__ in dasksub.__all__
    return estimator.__name__ if public else f"{estimator.__module__}.{estimator.__qualname__}"


def _estimator_named(name: str) -> Any:
    if name in dasksub.__all__:
        getattr(dasksub, name)  # which imports it
    if name not in _estimators:
        raise KeyError(f"{name} is not defined: if it is your own estimator, import it first")
    return _estimators[name]


class _Arrays:
    """A model's arrays. Their metadata has no checksum, so it must agree with the description."""

    def __init__(self, location: Location, mark: Mapping[str, Any]) -> None:
        self._store = FinishedStore(location, mark.get("folder"))
        self.unread = set(mark["arrays"])

    def open(self, name: str, dtype: np.dtype, shape: list[int]) -> zarr.Array:
        array = zarr.open_array(self._store, path=name, mode="r", zarr_format=3)
        is_text = dtype.kind in "OUT" and array.dtype.kind in "OT"
        same_type = is_text or array.dtype == dtype.newbyteorder("=")
        if list(array.shape) != shape or not same_type:
            raise ValueError(f"{name} is {array.shape} {array.dtype}, not {tuple(shape)} {dtype}")
        if array.size * array.dtype.itemsize > _CHUNK_BYTES:
            # Before room is made for it: the last chunk must exist, and be as large as is declared.
            array[(-1,) * array.ndim]
        self.unread.discard(name)
        return array


def _decode(tree: Any, name: str, arrays: _Arrays, records: Mapping[str, type]) -> Any:
    """Rebuild a value. Only registered estimators and the records that they declare can be made."""

    def members(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, f"{name}.{key}", arrays, records) for key, item in items.items()}

    def in_order(items: list[Any]) -> list[Any]:
        return list(members({str(at): item for at, item in enumerate(items)}).values())

    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"list": list(items)}:
            return in_order(items)
        case {"tuple": list(items)}:
            return tuple(in_order(items))
        case {"mapping": pairs}:
            return dict(_decode(pairs, name, arrays, records))
        case {"objects": items}:
            return np.array(_decode(items, name, arrays, records), object)
        case {"array": stored, "dtype": str(dtype), "shape": shape} if stored == name:
            values = np.asarray(arrays.open(name, np.dtype(dtype), shape)[...])
            return (
                values.astype(dtype, copy=False)
                if values.dtype.kind not in "OT"
                else _text(values, dtype)
            )
        case {"sparse": parts, "shape": [int(n_rows), int(width)]}:
            data, indices, pointers = map(members(parts).__getitem__, _SPARSE_PARTS)
            require_pointers(pointers, n_rows, len(indices), name)
            return sparse_rows(data, indices, pointers, width, name)
        case {"record": kind, "fields": state}:
            return records[kind](**members(state))
        case {"estimator": kind, "options": options, "fitted": state}:
            estimator = _estimator_named(kind)
            records = {stored_name(record): record for record in estimator._records}
            model = estimator(**members(options))
            for key, item in state.items():
                if not key.endswith("_"):
                    raise KeyError(key)
                vars(model)[key] = _decode_fitted(item, f"{name}.{key}", arrays, records)
            return model
        case {"step": kind, "options": options, "fitted": state}:
            step = getattr(import_module(PLAIN_STEPS[kind].package), kind)()
            # Not through its constructor, whose options vary with scikit-learn's release.
            vars(step).update(members(options | state))
            return step
        case {"pipeline": list(steps), "names": list(names)}:
            return Pipeline(list(zip(names, in_order(steps), strict=True)))
    raise ValueError(f"{name} is not described as a value")


def _text(values: np.ndarray, dtype: str) -> np.ndarray:
    """Text of the declared type, or wider or narrower where that would cut it or waste memory."""
    texts = values.astype(object)
    if np.dtype(dtype).kind != "U":
        return texts.astype(dtype)
    needed, declared = texts.astype(str), np.dtype(dtype).itemsize
    fits = needed.itemsize <= declared <= _CHUNK_BYTES // max(needed.size, 1)
    return needed.astype(dtype) if fits else needed


def _decode_fitted(tree: Any, name: str, arrays: _Arrays, records: Mapping[str, type]) -> Any:
    """An attribute that is one very long column of numbers is a result for each sample."""
    match tree:
        case {"array": _, "dtype": dtype, "shape": [length]} if (
            np.dtype(dtype).kind in "biuf" and length * np.dtype(dtype).itemsize > _LAZY_BYTES
        ):
            stored = arrays.open(name, np.dtype(dtype), [length])
            return lazy_column(open_source(stored, sample_axis=0))
    return _decode(tree, name, arrays, records)
