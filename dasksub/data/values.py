"""Values that are no measurements: NaN, infinity, and fill values that nothing declares."""

from typing import Any

import numpy as np

from dasksub.data.matrices import Matrix, is_sparse, with_values
from dasksub.errors import BadValueError

# Fill values such as 1e20 and 9.97e36 are at least this large. Data in large units may be too, but
# then it has many such values, or others that come within this ratio.
HUGE, _MOST_FILLS, _RATIO = 1e15, 4, 1e6
# From here on lie the fill values that are no round numbers: netCDF's, and the largest floats.
_LARGEST_FILLS = 9e36


def unusable(rows: Any) -> Any:
    """Where the rows have such values, as dense or sparse as they are; None if they have none."""
    if is_sparse(rows):
        return _unusable_entries(rows)
    if not rows.size or not _may_be_huge(rows):
        return None
    sizes = np.abs(rows, dtype=np.result_type(rows.dtype, np.float32))
    found = ~np.isfinite(sizes)
    sizes[found] = 0
    if len(features := np.flatnonzero(sizes.max(axis=0).astype(float) >= HUGE)):
        found[:, features] |= _fill_values(sizes[:, features])
    return found if found.any() else None


def _unusable_entries(rows: Any) -> Any:
    if not rows.nnz or not _may_be_huge(rows.data):
        return None
    sizes = np.abs(rows.data, dtype=np.result_type(rows.dtype, np.float32))
    found = ~np.isfinite(sizes)
    sizes[found] = 0
    huge, features = sizes >= HUGE, rows.indices
    least, most, others = (np.full(rows.shape[1], v, sizes.dtype) for v in (np.inf, 0, 0))
    np.minimum.at(least, features[huge], sizes[huge])
    np.maximum.at(most, features[huge], sizes[huge])
    np.maximum.at(others, features[~huge], sizes[~huge])
    few = most > 0
    few[features[huge & (sizes != least[features]) & (sizes != most[features])]] = False
    found |= huge & _have_fills(least, most, others.astype(float), few)[features]
    return with_values(rows, found) if found.any() else None


def _fill_values(sizes: np.ndarray) -> np.ndarray:
    huge = sizes >= HUGE
    least, most = sizes.min(axis=0, where=huge, initial=np.inf), sizes.max(axis=0)
    others = sizes.max(axis=0, where=~huge, initial=0).astype(float)
    few = (~huge | (sizes == least) | (sizes == most)).all(axis=0)
    return huge & _have_fills(least, most, others, few)


def _have_fills(
    least: np.ndarray, most: np.ndarray, others: np.ndarray, few: np.ndarray
) -> np.ndarray:
    """The features whose `few` huge values dwarf their others or, if they have none, are round."""
    suspects = few & (least > _RATIO * others)
    if len(magnitudes := np.unique(most[suspects])) > _MOST_FILLS:
        return np.zeros_like(few)
    return suspects & ((others > 0) | np.isin(most, [*filter(_is_round, magnitudes)]))


def _is_round(size: Any) -> bool:
    return float(size) >= _LARGEST_FILLS or size in (type(size)(f"{size:.3g}"), 2.0**63)


def require_usable(rows: Matrix, start: int, name: str) -> None:
    if (found := unusable(rows)) is None:
        return
    row, feature = divmod(int(found.argmax()), rows.shape[1])
    value, place = rows[row, feature], f"in row {start + row} (feature {feature})"
    if not np.isfinite(value):
        raise BadValueError(f"{name} has {'NaN' if np.isnan(value) else 'infinity'} {place}")
    raise BadValueError(
        f"{name} has {value:g} {place}, which dwarfs its other values as a fill value does: "
        "remove such rows, or fill their gaps"
    )


def _may_be_huge(rows: np.ndarray) -> bool:
    if rows.dtype.kind != "f":
        return rows.itemsize == 8 and max(-int(rows.min()), int(rows.max())) >= HUGE
    flat = rows.ravel(order="K")
    with np.errstate(all="ignore"):  # one dot product clears nearly every block
        return not float(flat @ flat) < HUGE**2 / 2
