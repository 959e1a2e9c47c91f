"""AnnData in HDF5, in Zarr or in memory, and any matrix that has names for its rows and columns."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import zarr

from dasksub.conversion.contents import Contents
from dasksub.conversion.options import NONE, Options, option
from dasksub.conversion.samples import matched, sample_contents
from dasksub.conversion.variables import Variable
from dasksub.data.coordinates import Coordinate, labels_of, storable
from dasksub.data.groups import is_a
from dasksub.data.inputs import open_source
from dasksub.data.labels import values_in
from dasksub.data.location import Location
from dasksub.data.nodes import parent_of
from dasksub.errors import InputError
from dasksub.report import listed, times

_OPTIONS = ("variable", "sample_axis", "ignore", "keep", "image_shape", "allow_missing_chunks")
_NUMBERED = {
    ("dataframe", "0.3.0"): ("df:columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "item"),
}


def sparse_variable(node: Any, lenient: bool = False) -> Variable | None:
    """The matrix that a group holds, if it is marked as one."""
    if not _is_sparse(node):
        return None
    shape = node.attrs.get("shape", node.attrs.get("h5sparse_shape"))
    return stored_matrix(node, _kind(node)[:3], shape, lenient)


def stored_matrix(group: Any, layout: str, shape: Any, lenient: bool) -> Variable:
    name, keys = group.name.strip("/") or "the matrix", ("data", "indices", "indptr")
    if np.shape(shape) != (2,) or not all(key in group for key in keys):
        raise InputError(f"{name} is a sparse matrix, so it needs a shape, {listed(keys)}")
    lenient |= not group["data"].size  # Zarr does not write an indptr of zeros
    parts = (open_source(group[key], allow_missing_chunks=lenient) for key in keys)
    return Variable.sparse(parts, layout, shape, name)


def annotated_at(node: Any, storage_options: Any) -> tuple[Any, str] | None:
    """The AnnData that a node is or lies in, and the path from there to the matrix meant."""
    if is_a(node, "anndata", "AnnData"):
        return _elements_of(node), "X"
    if not (isinstance(node, zarr.Array | zarr.Group) or is_a(node, "h5py", "Group")):
        return None
    root: Any = node
    path: list[str] = []
    while isinstance(root, zarr.Array | zarr.Group) and _kind(root) not in ("", "anndata"):
        location = Location.of_store(root.store_path)
        path.insert(0, root.basename or (location.name if location else ""))
        root = parent_of(root, storage_options) if path[0] else None
    if not path and hasattr(node, "keys"):
        # The root has no mark before AnnData 0.8.
        obs = node.get("obs")
        has_table = _kind(obs) == "dataframe" or getattr(getattr(obs, "dtype", 0), "names", None)
        is_annotated = _kind(node) == "anndata" or (has_table and "var" in node)
        return (node, "X") if is_annotated or _is_sparse(node.get("X")) else None
    if _kind(root) == "anndata" or (path == ["X"] and root is not None and _is_sparse(node)):
        return root, "/".join(path)
    return ({"X": node}, "X") if _is_sparse(node) else None


def read_annotated(root: Any, key: str, options: Options) -> Contents:
    options.allow_only("AnnData", *_OPTIONS)
    lenient, held = bool(options.allow_missing_chunks), _matrices_in(root)
    wanted, *others = (str(name).strip("/") for name in options.variable or [key])
    spellings = (wanted, f"layers/{wanted}", f"obsm/{wanted}", f"{wanted}/X", f"{wanted}.X")
    if others or not (key := next((name for name in spellings if name in held), "")):
        problem = "AnnData gives one matrix" if others else f"there is no {wanted!r} in it"
        raise InputError(f"{problem}: name one of {listed(held)} with {option('variable')}")
    node = getattr(held[key], "group", held[key])  # a backed AnnData leaves X in its file
    matrix = sparse_variable(node, lenient) or Variable(_as_array(node, key, lenient))
    if len(matrix.shape) != 2 or matrix.dtype.kind not in "biuf" or not matrix.size:
        raise InputError(f"{key} is {times(matrix.shape)} {matrix.dtype}, not a real matrix")

    ids, columns = _table(root.get("obs"))
    genes = key.removesuffix("X") + "var" if key.startswith("raw") else "var"
    names = None if key.startswith("obsm/") else _table(root.get(genes))[0]
    indexes = [None if index is None else _values(index, lenient) for index in (ids, names)]
    facts, label = {"read": f"AnnData: {key}"}, options.label_key
    classes = [name for name, column in columns.items() if _categories(root, name, column)]
    if ids is None and root.get("y") is not None:
        columns, classes = {"y": root["y"]}, ["y"]
    if options.labels is None and "y" in classes:  # as `convert` stores them
        label = "y"
    elif options.labels is None and classes:
        facts["categories"] = f"{listed(classes)}; for labels, name one with {option('labels')}"
    if label is not None:
        if (label := str(label).removeprefix("obs/")) not in columns:
            known = listed(columns) or NONE
            raise InputError(f"there is no column or file {label!r}; the columns are: {known}")
        labels = _values(columns[label], lenient, *_categories(root, label, columns[label]))
        options = replace(options, labels=labels)
    if left := [name for name in held if name != key]:
        facts["left out"] = f"{listed(left)}; see {option('variable')}"
    contents = named_contents(matrix, indexes, 0, options, facts)
    contents.label_origin = f"obs/{label}" if label else contents.label_origin
    return contents


def named_contents(
    matrix: Variable, indexes: list[Any], axis: int, options: Options, facts: dict[str, str]
) -> Contents:
    """`indexes` name the rows and the columns, or are None. `axis` is the samples' usual one."""
    if options.sample_axis not in (None, (0,), (1,)):
        raise InputError(f"{option('sample_axis')} must be 0 for rows or 1 for columns")
    for index, count, what in zip(indexes, matrix.shape, ("rows", "columns"), strict=True):
        if index is not None and len(index) != count:
            raise InputError(f"the matrix has {count} {what}, but {len(index)} names for them")
    axis = options.sample_axis[0] if options.sample_axis else axis
    ids, names = indexes[::-1] if axis else indexes
    found = {} if ids is None else {"sample": Coordinate(("sample",), storable(ids))}
    source = replace(
        matrix.along((axis,), {"allow_missing_chunks": bool(options.allow_missing_chunks)}),
        dims=None,
        feature_labels=() if names is None else (labels_of(pd.Index(names)),),
        coordinates=lambda: found,
        is_table=True,
    )
    if options.given_labels is not None:
        options = replace(options, labels=matched(options.labels, source))
    facts["orientation"] = f"samples are {('rows', 'columns')[axis]}"
    contents = sample_contents([source], options, facts)
    contents.is_annotated, contents.unsettled = not (options.dense or options.image_shape), {}
    return contents


def _kind(node: Any) -> str:
    """Its encoding. Sparse matrices had another attribute for it before AnnData 0.7."""
    attrs = getattr(node, "attrs", {})
    return _text(attrs.get("encoding-type", attrs.get("h5sparse_format", "")))


def _is_sparse(node: Any) -> bool:
    return _kind(node).removesuffix("_matrix") in ("csr", "csc")


def _elements_of(data: Any) -> dict[str, Any]:
    found = {name: getattr(data, name) for name in ("X", "obs", "var", "layers", "obsm")}
    return found | ({} if data.raw is None else {"raw/X": data.raw.X, "raw/var": data.raw.var})


def _matrices_in(root: Any) -> dict[str, Any]:
    found = {key: root.get(key) for key in ("X", "raw/X", "raw.X")}
    for key in "layers", "obsm":
        if hasattr(holder := root.get(key), "keys"):
            found |= {f"{key}/{name}": node for name, node in _members(holder).items()}
    return {k: node for k, node in found.items() if node is not None and _kind(node) != "null"}


def _as_array(node: Any, key: str, lenient: bool) -> Any:
    if _kind(node) == "dataframe":
        return np.column_stack([_values(column, lenient) for column in _table(node)[1].values()])
    if not hasattr(node, "shape"):
        raise InputError(f"{key} is not a matrix")
    return node.to_numpy() if isinstance(node, pd.DataFrame) else node


def _table(node: Any) -> tuple[Any, dict[str, Any]]:
    """Its index and its columns, none of them read yet if they are stored apart."""
    if hasattr(node, "columns"):
        return node.index, {str(name): node[name] for name in node.columns}
    if hasattr(node, "dtype"):  # records, before AnnData 0.7
        index, *names = (records := node[...]).dtype.names
        return records[index], {name: records[name] for name in names}
    attrs = getattr(node, "attrs", {})
    if "_index" in attrs:
        names = list(map(_text, np.ravel(attrs.get("column-order", ()))))
        return node[_text(attrs["_index"])], {name: node[name] for name in names}
    if _kind(node) != "dataframe":
        return None, {}
    columns, place = _members(node), attrs.get("df:index")
    return None if place is None else columns.pop(list(columns)[place]), columns


def _members(node: Any) -> dict[str, Any]:
    """By name. From AnnData 0.14 they may be numbered, with their names in a list."""
    attrs = getattr(node, "attrs", {})
    layout = _kind(node), _text(attrs.get("encoding-version", ""))
    if layout not in _NUMBERED:
        return {name: node[name] for name in sorted(filter(None, node))}
    attribute, prefix = _NUMBERED[layout]
    names = attrs[attribute] if attribute in attrs else node[attribute.partition(":")[2]][:]
    return {_text(name): node[f"{prefix}_{at}"] for at, name in enumerate(names)}


def _categories(root: Any, name: str, column: Any) -> list[Any]:
    """The array of a column's categories, if it has any. It lay elsewhere before AnnData 0.8."""
    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        return [column.dtype.categories]
    if _kind(column) == "categorical":
        return [column["categories"]]
    paths = f"obs/__categories/{name}", f"uns/{name}_categories"
    return [root[path] for path in paths if not _kind(column) and path in root][:1]


def _values(node: Any, lenient: bool, categories: Any = None) -> np.ndarray:
    """A column, with None for its gaps."""
    if isinstance(getattr(node, "dtype", None), pd.api.extensions.ExtensionDtype):
        return np.asarray(node, object)
    if _kind(node).startswith("nullable"):  # a mask with no gaps is never written
        gaps = _values(node["mask"], True)
        return np.where(gaps, np.array(None), _values(node["values"], lenient).astype(object))
    if _kind(node) == "categorical":
        node, categories = node["codes"], node["categories"]
    if categories is None:
        return storable(values_in(open_source(node, allow_missing_chunks=lenient)))
    known = _values(categories, True).astype(object)
    codes = _values(node, lenient or len(known) == 1)
    if len(wrong := codes[(codes < -1) | (codes >= len(known))]):
        raise InputError(f"a column has the code {wrong[0]}, but {len(known)} categories")
    return np.append(known, [None])[codes]


def _text(value: Any) -> str:
    """R writes a word as bytes, or as a list of one."""
    return storable(np.ravel(value))[0].item()
