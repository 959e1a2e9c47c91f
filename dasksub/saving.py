"""Fitted models as Zarr groups: arrays for the numbers, JSON for the rest, and never pickle."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import zarr

import dasksub
from dasksub.data.inputs import open_source
from dasksub.data.location import Location, PathLike
from dasksub.data.outputs import Output, open_result
from dasksub.data.source import spans
from dasksub.data.zarr_source import ZarrSource
from dasksub.errors import InputError

_KIND = "model"
_CHUNK_BYTES = 16 << 20
_LAZY_BYTES = 256 * 10**6


def save(
    model: Any,
    path: PathLike,
    overwrite: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Store a fitted estimator, or a `Pipeline` of them, as a Zarr group that `load` opens.

    An estimator is stored as its parameters and its attributes whose names end in an underscore.
    """
    from dasksub.pipeline import as_model

    as_model(model)
    with Output(path, _KIND, overwrite=overwrite, storage_options=storage_options) as output:
        tree = _encode(model, "model", output)
        output.attrs.update(model=tree, checksum=_checksum(tree))


def load(path: PathLike, *, storage_options: dict[str, Any] | None = None) -> Any:
    """Open a model that `save` stored. It runs no code from the file.

    Per-sample results of more than 256 MB, such as `labels_`, come as Dask arrays that read it.
    Raises `InputError` if the model is damaged, incomplete or from a newer release.
    """
    location = Location.of(path, storage_options)
    group = open_result(location, _KIND)
    tree = group.attrs.get("model")
    if _checksum(tree) != group.attrs.get("checksum"):
        raise InputError(f"{location} is damaged: its description does not match its checksum")
    try:
        return _decode(tree, group, {})
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{location} is damaged or from a newer release: {error!r}") from None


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
    if hasattr(value, "__array__"):
        return _encode_array(value, name, output)
    if is_dataclass(value):
        state = {field.name: getattr(value, field.name) for field in fields(value)}
        return {"record": type(value).__name__, "fields": members(state)}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # it seeded the fit, and has moved on since
    if _public_class(type(value).__name__) is type(value):
        fitted = {key: item for key, item in vars(value).items() if key.endswith("_")}
        choosy = hasattr(value, "_options_to_save")
        options = value._options_to_save() if choosy else value.get_params(deep=False)
        return {
            "estimator": type(value).__name__,
            "options": members(options),
            "fitted": members(fitted),
        }
    if isinstance(value, _pipeline_class()):
        steps = members({str(at): step for at, (_, step) in enumerate(value.steps)})
        return {"pipeline": list(steps.values()), "names": [label for label, _ in value.steps]}
    raise InputError(f"cannot save {name}: only code could rebuild a {type(value).__name__}")


def _encode_array(value: Any, name: str, output: Output) -> Any:
    if value.dtype == object and not all(isinstance(item, str) for item in value.flat):
        return {"objects": _encode(value.tolist(), name, output)}
    chunk_rows = max(1, _CHUNK_BYTES * len(value) // max(value.nbytes, 1))
    array = output.create(name, value.shape, value.dtype, chunk_rows)
    for start, stop in spans(len(value), chunk_rows):
        array[start:stop] = np.asarray(value[start:stop])
    return {"array": name, "dtype": value.dtype.str, "shape": list(value.shape)}


def _pipeline_class() -> Any:
    from sklearn.pipeline import Pipeline

    return Pipeline


def _public_class(name: str) -> Any:
    found = getattr(dasksub, name) if name in dasksub.__all__ else None
    return found if hasattr(found, "_records") else None


def _decode(tree: Any, group: zarr.Group, records: Mapping[str, type]) -> Any:
    """Rebuild a value. Only public estimators and the records that they declare can be made."""

    def members(items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: _decode(item, group, records) for key, item in items.items()}

    match tree:
        case {"float": text}:
            return float(text)
        case {"list": items}:
            return [_decode(item, group, records) for item in items]
        case {"tuple": items}:
            return tuple(_decode(item, group, records) for item in items)
        case {"objects": items}:
            return np.array(_decode(items, group, records), object)
        case {"array": name, "dtype": dtype, "shape": shape}:
            source = open_source(group[name], sample_axis=0)
            assert isinstance(source, ZarrSource)
            return source.read(0, source.n_rows).reshape(shape).astype(dtype, copy=False)
        case {"record": name, "fields": state}:
            return records[name](**members(state))
        case {"estimator": name, "options": options, "fitted": state}:
            if (kind := _public_class(name)) is None:
                raise KeyError(name)
            records = {record.__name__: record for record in kind._records}
            model = kind(**members(options))
            for key, item in state.items():
                vars(model)[key] = _decode_fitted(item, group, records)
            return model
        case {"pipeline": steps, "names": names}:
            steps = [_decode(step, group, {}) for step in steps]
            return _pipeline_class()(list(zip(names, steps, strict=True)))
    return tree


def _decode_fitted(tree: Any, group: zarr.Group, records: Mapping[str, type]) -> Any:
    """An attribute that is one very long column of numbers is a result for each sample."""
    match tree:
        case {"array": name, "dtype": dtype, "shape": [length]} if (
            np.dtype(dtype).kind in "biuf" and length * np.dtype(dtype).itemsize > _LAZY_BYTES
        ):
            from dasksub.engine.lazy import lazy_column

            return lazy_column(open_source(group[name], sample_axis=0))
    return _decode(tree, group, records)
