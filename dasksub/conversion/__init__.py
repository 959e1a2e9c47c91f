"""Turn the files and objects that people hold into a Zarr group that every method reads well."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dasksub.conversion import readers, store
from dasksub.conversion.options import NONE, Options, is_key
from dasksub.conversion.readers.objects import read_object
from dasksub.data.location import Location, PathLike
from dasksub.data.outputs import Output, open_result
from dasksub.engine.ahead import read_ahead
from dasksub.engine.progress import Progress
from dasksub.errors import InputError
from dasksub.options import require_choice
from dasksub.report import aligned

__all__ = ["convert"]

_KIND = "data set"


def convert(
    source: Any,
    out: PathLike,
    *,
    labels: Any = None,
    unlabelled: str | int | None = None,
    variable: str | Sequence[str] | None = None,
    sample_axis: int | str | Sequence[int | str] | None = None,
    ids: str | int | None = None,
    ignore: str | int | Sequence[str | int] | None = None,
    keep: str | int | Sequence[str | int] | None = None,
    case_sensitive: bool = False,
    allow_missing_chunks: bool = False,
    image_shape: tuple[int, int] | None = None,
    resize: tuple[int, int] | None = None,
    colour: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip_rows: int | None = None,
    encoding: str | None = None,
    format: str | None = None,
    dtype: Any = None,
    dense: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    storage_options: dict[str, Any] | None = None,
    output_options: dict[str, Any] | None = None,
) -> zarr.Group:
    """Store a source's samples as `X`, or `view0`, `view1`, ..., and its labels as `y`.

    A sparse matrix stays sparse. It and AnnData are stored as AnnData, with the labels in `obs/y`.
    It prints what it understood, and returns the group, read-only. Where the file is ambiguous it
    raises an `InputError` that names the option to give.

    Parameters
    ----------
    source : path, table, array or list of views
        A file (NumPy, MATLAB, HDF5, AnnData, NetCDF, TIFF, Matrix Market, LIBSVM, ARFF, Parquet or
        delimited text), a folder of images or of 10x's files, or anything that the methods take.
    out : path or URL
    labels : str, int, path or array
        A variable, a column's name or number (from 0), a file, the labels themselves, or "none".
    unlabelled : str or int
        The label that means no class, such as a map's background.
    variable : str or list of str
        The array that holds the samples, such as a layer of AnnData, or one for each view.
    sample_axis : int, str or tuple of them
        Where the samples lie: 1 for columns, (0, 1) or ("y", "x") for the pixels of a cube.
    ids : str or int
        A table's column of ids, or "none".
    ignore, keep : str or int, or a list of them
        Columns (or a folder's images) to leave out, and columns that are features whatever their
        names or values suggest. A cube's bands count as columns.
    case_sensitive : bool
        Accept labels in a table that differ only in letter case, as different classes.
    allow_missing_chunks : bool
        Read what a Zarr or HDF5 source never wrote as its fill value.
    image_shape : (height, width)
        Turn flat samples back into images.
    resize : (height, width)
    colour : bool
        For a folder of images: RGB or grey. By default, as they are.
    delimiter, decimal, header, skip_rows, encoding
        For text. All but the encoding, UTF-8 by default, are otherwise worked out.
    format : str
        For a file whose suffix misleads: "npy", "npz", "mat", "hdf5", "netcdf", "tiff", "mtx",
        "libsvm", "arff", "text", "parquet" or "images".
    dtype : "float32" or "float64"
        By default the file's own type, and float64 for text.
    dense : bool
        Store a sparse matrix or AnnData as a plain array `X`, with `y` beside it.
    overwrite : bool
        Replace an earlier conversion.
    quiet : bool
        Do not print what was understood. It is also in the group's `understood` attribute.
    storage_options, output_options : dict
        For fsspec, when `source` or `out` is a URL. `out` takes the second if it is given.
    """
    require_choice("format", format, None, *readers.FORMATS)
    require_choice(
        "dtype", getattr(dtype, "__name__", dtype and str(dtype)), None, "float32", "float64"
    )
    path, name = _file_at(source), f"a {type(source).__name__}"
    if isinstance(source, str | os.PathLike):
        name = path.absolute().name if path else os.path.basename(str(Location.of(source)))
    if format and not path:
        raise InputError("format applies only to a file on this machine")
    reach = storage_options if output_options is None else output_options
    output = Output(out, _KIND, overwrite=overwrite, storage_options=reach)
    if path and output.location.holds(Location.of(path)):
        raise InputError(f"{output.location} is or holds the source: write elsewhere")
    labels, origin = _outside_labels(labels, encoding)
    options = Options(
        out=output.location,
        variable=variable,
        labels=labels,
        dense=dense,
        ids=ids,
        ignore=ignore,
        keep=keep,
        case_sensitive=case_sensitive or None,
        allow_missing_chunks=allow_missing_chunks or None,
        sample_axis=sample_axis,
        image_shape=image_shape,
        resize=resize,
        colour=colour,
        delimiter=delimiter,
        decimal=decimal,
        header=header,
        skip_rows=skip_rows,
        encoding=encoding,
    )
    with ExitStack() as stack:
        progress = Progress("convert")
        progress.open()
        stack.callback(progress.close)
        progress.step(f"reading {name}")
        with readers.blaming(path):
            if path:
                contents = readers.read(path, format, options, stack)
            else:
                contents = read_object(source, options, {"storage_options": storage_options})
        for used in contents.locations:
            if output.location.holds(used) or used.holds(output.location):
                raise InputError(f"{output.location} overlaps the source: write elsewhere")
        batches = (store.prepared(batch, dtype) for batch in contents.batches)
        contents.batches = stack.enter_context(closing(read_ahead(readers.blamed(path, batches))))
        contents.label_origin = origin or contents.label_origin
        with output:
            facts = store.write(contents, output, options, unlabelled, progress)
            facts = {"source": name} | facts | contents.facts
            output.attrs.update(contents.attrs, understood=facts)
    if not quiet:
        print(aligned(facts))
    return open_result(output.location, _KIND)


def _file_at(source: Any) -> Path | None:
    """The file or folder that the source names, unless it is Zarr, which is read as an object."""
    if not isinstance(source, str | os.PathLike) or not Location.of(source).is_local:
        return None
    if not (path := Path(source).expanduser()).exists():
        raise InputError(f"{path} does not exist")
    is_zarr = any((path / name).exists() for name in ("zarr.json", ".zarray", ".zgroup"))
    return None if is_zarr or path.name.endswith(".zarr.zip") else path


def _outside_labels(labels: Any, encoding: str | None) -> tuple[Any, str]:
    """Labels from a file or an array, with their origin. A name or a number is left as it is."""
    if labels is not None and not is_key(labels):
        if not hasattr(labels, "dims"):  # xarray's axes are matched by name, whatever their length
            labels = np.squeeze(np.array(labels, object) if isinstance(labels, list) else labels)
        return (labels if np.ndim(labels) else np.atleast_1d(labels)), "the array given"
    if not isinstance(labels, str | os.PathLike):
        return labels, ""
    path = Path(labels).expanduser()
    # A bare word is a column or a variable, even if some file here has that name.
    if os.path.isfile(path) and (not isinstance(labels, str) or path.suffix or os.sep in labels):
        return readers.read_labels(path, encoding), path.name
    return NONE if str(labels).lower() == NONE else str(labels), ""
