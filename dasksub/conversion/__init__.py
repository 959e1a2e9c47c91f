"""Turn the files that people hold into a Zarr group that every method reads well."""

import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dasksub.conversion import formats, store
from dasksub.conversion.request import NONE, Request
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
    source: PathLike,
    out: PathLike,
    *,
    labels: Any = None,
    unlabelled: str | int | None = None,
    variable: str | Sequence[str] | None = None,
    sample_axis: int | Sequence[int] | None = None,
    ids: str | int | None = None,
    ignore: str | int | Sequence[str | int] | None = None,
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
    overwrite: bool = False,
    quiet: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> zarr.Group:
    """Store a file's samples as `X`, or `view0`, `view1`, ..., and its labels as `y`.

    It prints what it understood, and returns the group, read-only. Where the file is ambiguous it
    raises an `InputError` that names the option to give.

    Parameters
    ----------
    source : path
        `.npy`, `.npz`, `.mat`, HDF5, delimited text, Parquet, or a folder of images.
    out : path or URL
    labels : str, int, path or array
        A variable, a column's name or number (from 0), a file, the labels themselves, or "none".
    unlabelled : str or int
        The label that means no class, such as a map's background.
    variable : str or list of str
        The array that holds the samples, or one for each view.
    sample_axis : int or tuple of int
        Where the samples lie: 1 for columns, (0, 1) for the pixels of a cube.
    ids, ignore : str or int
        A table's column of ids, or "none", and any columns to leave out.
    image_shape : (height, width)
        Turn flat samples back into images.
    resize : (height, width)
    colour : bool
        For a folder of images: RGB or grey. By default, as they are.
    delimiter, decimal, header, skip_rows, encoding
        For text. All but the encoding, UTF-8 by default, are otherwise worked out.
    format : "npy", "npz", "mat", "hdf5", "text", "parquet" or "images"
        For a file whose suffix misleads.
    dtype : "float32" or "float64"
        By default the file's own type, and float64 for text.
    overwrite : bool
        Replace an earlier conversion.
    quiet : bool
        Do not print what was understood. It is also in the group's `understood` attribute.
    storage_options : dict
        For fsspec, when `out` is a URL.
    """
    require_choice("format", format, None, *formats.FORMATS)
    require_choice(
        "dtype", getattr(dtype, "__name__", dtype and str(dtype)), None, "float32", "float64"
    )
    if not isinstance(source, str | os.PathLike) or not Location.of(source).is_local:
        raise InputError("the source must be the path of a file or folder on this machine")
    path = Path(source).expanduser()
    if not path.exists():
        raise InputError(f"{path} does not exist")
    output = Output(out, _KIND, overwrite=overwrite, storage_options=storage_options)
    if output.location.holds(Location.of(path)):
        raise InputError(f"{output.location} is or holds the source: write elsewhere")
    labels, origin = _outside_labels(labels, encoding)
    request = Request(
        variable=variable,
        labels=labels,
        ids=ids,
        ignore=ignore,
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
        with formats.blaming(path):
            contents = formats.read(path, format, request, stack)
        batches = (store.prepared(batch, dtype) for batch in contents.batches)
        contents.batches = stack.enter_context(closing(read_ahead(formats.blamed(path, batches))))
        contents.label_origin = origin or contents.label_origin
        progress.step(f"reading {path.name}")
        with output:
            facts = store.write(contents, output, unlabelled, progress)
            facts = {"source": path.absolute().name} | facts | contents.facts
            output.attrs.update(contents.attrs, understood=facts)
    if not quiet:
        print(aligned(facts))
    return open_result(output.location, _KIND)


def _outside_labels(labels: Any, encoding: str | None) -> tuple[Any, str]:
    """Labels from a file or an array, with their origin. A name or a number is left as it is."""
    if labels is None or isinstance(labels, int | np.integer):
        return labels, ""
    if not isinstance(labels, str | os.PathLike):
        return np.atleast_1d(np.squeeze(labels)), "the array given"
    path = Path(labels).expanduser()
    # A bare word is a column or a variable, even if some file here has that name.
    if os.path.isfile(path) and (not isinstance(labels, str) or path.suffix or os.sep in labels):
        return formats.read_labels(path, encoding), path.name
    return NONE if str(labels).lower() == NONE else str(labels), ""
