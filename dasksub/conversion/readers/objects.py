"""Whatever dasksub's methods read: tables, arrays, groups and lists of views. Also NetCDF."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from dasksub.conversion.contents import BATCH_BYTES, Contents
from dasksub.conversion.limits import require_disk
from dasksub.conversion.options import Options, option
from dasksub.conversion.readers.annotated import annotated_at, read_annotated
from dasksub.conversion.samples import ARRAY_OPTIONS, COLUMN_OPTIONS, matched, sample_contents
from dasksub.data import groups
from dasksub.data.coordinates import counts_rows
from dasksub.data.groups import is_a
from dasksub.data.inputs import Reading, open_source
from dasksub.data.labels import values_for
from dasksub.data.views import open_views
from dasksub.errors import InputError
from dasksub.extras import needing
from dasksub.report import listed

_TABLES = [
    *((library, "DataFrame") for library in ("pandas", "dask.dataframe", "polars")),
    *(("pyarrow", name) for name in ("Table", "RecordBatch")),
]


def read_netcdf(path: Path, options: Options, stack: ExitStack) -> Contents:
    import xarray

    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    if not is_classic:
        with needing("convert", "reading NetCDF-4"):
            import h5netcdf  # noqa: F401
    engine = "scipy" if is_classic else "h5netcdf"
    dataset = stack.enter_context(xarray.open_dataset(path, engine=engine, decode_timedelta=False))
    for name, array in groups.matrices_in(dataset).items():
        if name in (options.variable or [name]):
            require_disk(options.out, array.nbytes)
            dataset[name] = array.chunk("auto")
    return read_object(dataset, options, {})


def read_object(data: Any, options: Options, reading: Reading) -> Contents:
    if options.sample_axis in (None, (0,)) and any(is_a(data, *table) for table in _TABLES):
        return _read_table(data, replace(options, sample_axis=None))
    options.allow_only("arrays", *ARRAY_OPTIONS, *COLUMN_OPTIONS)
    reading = {**reading, "allow_missing_chunks": bool(options.allow_missing_chunks)}
    data = _opened(data, reading)
    if found := annotated_at(data, reading.get("storage_options")):
        return read_annotated(*found, options)
    group = data if groups.is_group(data) else None
    chosen = options.variable or ()
    if chosen:
        data = [_member(group, name) for name in chosen]
    elif group is not None and options.label_key in (matrices := groups.matrices_in(group)):
        chosen = [name for name in matrices if name != options.label_key]
        data = [matrices[name] for name in chosen]
    try:
        views = open_views(data, **{**reading, "sample_axis": options.sample_axis})
    except InputError as error:
        hint = f"; {option('variable')} names the samples" * (group is not None and not chosen)
        raise InputError(f"{error}{hint}") from None
    first, names = views.sources[0], [*map(str, chosen or views.names or ())]
    labels, origin = options.given_labels, ""
    if group is not None and options.labels is None:
        labels, origin = groups.member(group, "y"), "y"
    elif group is not None and options.label_key is not None:
        labels, origin = _member(group, options.labels), options.labels
    if labels is not None:
        options = replace(options, labels=matched(labels, first))
    facts = {"read": listed(names) or "one array"}
    facts["orientation"] = f"samples lie along {listed(first.sample_axes)}"
    contents = sample_contents(views.sources, options, facts)
    contents.label_origin = origin or contents.label_origin
    if len(names) > 1:
        contents.attrs["view_names"] = names
    return contents


def _opened(data: Any, reading: Reading) -> Any:
    try:
        return groups.opened(data, reading.get("storage_options"))
    except InputError as error:
        if "://" not in str(data):
            raise
        cause = str(error).partition(" (`dasksub convert`")[0]
        raise InputError(f"{cause}; only Zarr is read from a URL, so download a file") from None


def _member(group: Any, name: str) -> Any:
    if group is None:
        raise InputError(f"{option('variable')} applies only to a group or a Dataset")
    if (array := groups.member(group, str(name))) is None:
        raise InputError(f"there is no {name!r} in it, only {listed(groups.data_in(group))}")
    return array


def _read_table(table: Any, options: Options) -> Contents:
    from dasksub.conversion.tables import pa, typed_contents

    def as_arrow(part: Any) -> pa.Table:
        try:
            if isinstance(part, pd.DataFrame):
                return pa.Table.from_pandas(_plain(part), preserve_index=has_ids)
            return pa.table(part)
        except (ValueError, TypeError) as error:
            raise InputError(f"cannot read the table: {listed(error.args)}") from None

    is_lazy, index = is_a(table, "dask.dataframe", "DataFrame"), pd.RangeIndex(0)
    if is_lazy or isinstance(table, pd.DataFrame):
        index = table.index.compute() if is_lazy else table.index
    has_ids, n_rows = not counts_rows(index), len(index) or len(table)
    if options.given_labels is not None:
        rows = open_source(pd.Series(0, index if has_ids else pd.RangeIndex(n_rows)))
        options = replace(options, labels=values_for(rows, options.labels, "the labels"))
    parts = (part.compute() for part in table.partitions) if is_lazy else [table]
    batch_rows = max(256, BATCH_BYTES // (8 * max(1, len(table.columns))))
    tables = (batch for part in parts for batch in as_arrow(part).to_batches(batch_rows))
    return typed_contents(tables, n_rows, options, f"a {type(table).__name__}")


def _plain(table: pd.DataFrame) -> pd.DataFrame:
    """Arrow takes no sparse columns, which AnnData's `to_df` gives."""
    kinds = table.dtypes.items()
    return table.astype({name: k.subtype for name, k in kinds if isinstance(k, pd.SparseDtype)})
