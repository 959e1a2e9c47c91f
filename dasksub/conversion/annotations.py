"""What makes a stored `X` AnnData: its tables of samples, `obs`, and of features, `var`."""

from typing import Any

import numpy as np

from dasksub.conversion.appenders import encoding
from dasksub.conversion.contents import TEXT
from dasksub.data.outputs import Output
from dasksub.data.source import spans

_CHUNK_ROWS = 1 << 17


def annotate(
    output: Output, X: Any, ids: Any, names: Any, labels: tuple[np.ndarray, np.ndarray] | None
) -> None:
    """`labels` are the codes, -1 for none, and each code's label.

    They go in `obs`, since `anndata.read_zarr` fails on a member that it does not know.
    """
    output.attrs |= encoding("anndata", "0.1.0")
    if hasattr(X, "attrs"):
        X.attrs.update(encoding("array"))
    for table, index, count in zip(("obs", "var"), (ids, names), X.shape, strict=True):
        columns = ["y"] if labels and table == "obs" else []
        output.create_group(
            table, encoding("dataframe") | {"_index": "_index", "column-order": columns}
        )
        _write(output, f"{table}/_index", range(count) if index is None else index, TEXT)
    if labels:
        codes, of_code = labels
        classes = np.unique(of_code[np.unique(codes[codes >= 0])])
        places = np.append(np.searchsorted(classes, of_code), -1)
        output.create_group("obs/y", encoding("categorical") | {"ordered": False})
        _write(output, "obs/y/codes", places[codes], np.dtype(np.int32))
        _write(output, "obs/y/categories", classes, classes.dtype)


def _write(output: Output, name: str, values: Any, dtype: Any) -> None:
    attrs = encoding("array" if dtype.kind == "i" else "string-array")
    stored = output.create(name, (len(values),), dtype, _CHUNK_ROWS, attrs=attrs)
    for start, stop in spans(len(values), _CHUNK_ROWS):
        stored[start:stop] = np.asarray(values[start:stop]).astype(dtype)
