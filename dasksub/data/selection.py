"""Queries whose features are matched to a model's by name, as genes are."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

from dasksub.data.compat import chunk_type_of
from dasksub.data.identity import digest
from dasksub.data.matrices import Matrix, is_sparse, side_by_side
from dasksub.data.source import DaskSource, ReadableSource, Source
from dasksub.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SelectedSource(ReadableSource):
    whole: ReadableSource = field(repr=False)
    columns: np.ndarray = field(repr=False)  # each feature's place in the whole, or -1

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return self.whole.on_driver

    @property
    def row_bytes(self) -> int:
        return max(super().row_bytes, self.whole.row_bytes)

    @property
    def grain(self) -> int:
        return self.whole.grain

    @property
    def read_overhead(self) -> int:
        return self.whole.read_overhead

    def fingerprint(self) -> str | None:
        values = self.whole.fingerprint()
        return values and digest(values, self.columns)

    def read(self, start: int, stop: int) -> Matrix:
        return _selected([self.whole.read(start, stop)], self.columns)


def in_order_of(source: Source, names: np.ndarray | None, allow_missing: bool) -> Source:
    """A source that is `matched_by_name`, with just those features. Any other is given back."""
    own = source.feature_names
    if not source.matched_by_name or own is None or names is None or np.array_equal(own, names):
        return source
    have, need = pd.Index(own), pd.Index(names)
    repeated = need[need.duplicated()].union(have[have.duplicated()].intersection(need))
    if len(repeated):
        raise InputError(
            f"several features are named {repeated[0]!r}, so they cannot be matched by name: call "
            "var_names_make_unique() on the queries and on the samples of the fit"
        )
    firsts = np.flatnonzero(~have.duplicated())
    columns = np.append(firsts, -1)[have[firsts].get_indexer(need)].astype(np.int32)
    if len(missing := need[columns < 0]) == len(need):
        raise InputError(
            f"{source.name} has none of the model's features: its own have names such as "
            f"{have[0]!r}, and the model's such as {need[0]!r}"
        )
    if len(missing) and not allow_missing:
        raise InputError(
            f"{source.name} lacks {len(missing)} of the model's {len(need)} features, such as "
            f"{missing[0]!r}: fit on those that both have, or read them as zero with "
            "allow_missing_features=True (--allow-missing-features)"
        )
    changed: dict[str, Any] = {"shape": (source.n_rows, len(need)), "feature_labels": (names,)}
    if isinstance(source, DaskSource):
        return replace(source, **changed, array=_selected_lazily(source.array, columns))
    assert isinstance(source, ReadableSource)
    facts = {item.name: getattr(source, item.name) for item in fields(Source)}
    return SelectedSource(**facts | changed, whole=source, columns=columns)


def _selected_lazily(array: Any, columns: np.ndarray) -> Any:
    from dask.array import blockwise  # slow to import

    width, meta = {"k": len(columns)}, chunk_type_of(array)
    return blockwise(_selected, "ik", array, "ij", new_axes=width, meta=meta, columns=columns)


def _selected(strips: list[Any], columns: np.ndarray) -> Matrix:
    rows = side_by_side(strips)
    if not is_sparse(rows):
        rows = rows.take(columns, axis=1)
        rows[:, columns < 0] = 0
        return rows
    # One more column, which is empty, stands for those that are missing.
    parts, shape = (rows.data, rows.indices, rows.indptr), (rows.shape[0], rows.shape[1] + 1)
    rows = scipy.sparse.csr_array(parts, shape)[:, columns]
    rows.sort_indices()
    return rows
