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


def gaps_in(rows: Any, axis: int) -> np.ndarray:
    """How many values are NaN along that axis. The zeros of sparse rows are data."""
    gaps = with_values(rows, np.isnan(rows.data)) if is_sparse(rows) else np.isnan(rows)
    return gaps.sum(axis=axis, dtype=np.int32)


def unusable(rows: Any, takes_nan: bool = False) -> Any:
    """Where the rows have such values, as dense or sparse as they are; None if they have none."""
    if not may_be_unusable(rows, takes_nan):
        return None
    if is_sparse(rows):
        return _unusable_entries(rows, takes_nan)
    sizes, found = _sizes(rows, takes_nan)
    if len(features := np.flatnonzero(sizes.max(axis=0).astype(float) >= HUGE)):
        found[:, features] |= _fill_values(sizes[:, features])
    return found if found.any() else None


def _sizes(values: np.ndarray, takes_nan: bool) -> tuple[np.ndarray, np.ndarray]:
    """Their magnitudes, with zero for those that are not finite, and which of those are refused."""
    sizes = np.abs(values, dtype=np.result_type(values.dtype, np.float32))
    found = ~np.isfinite(sizes)
    sizes[found] = 0
    return sizes, np.isinf(values) if takes_nan else found


def _unusable_entries(rows: Any, takes_nan: bool) -> Any:
    sizes, found = _sizes(rows.data, takes_nan)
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


def require_usable(rows: Matrix, numbers: np.ndarray, name: str, takes_nan: bool) -> None:
    if (found := unusable(rows, takes_nan)) is None:
        return
    row, feature = divmod(int(found.argmax()), rows.shape[1])
    value, place = rows[row, feature], f"in row {numbers[row]} (feature {feature})"
    if np.isnan(value):
        raise BadValueError(
            f"{name} has NaN {place}: pass missing='skip' (--missing skip) to pass over samples "
            "that lack some values, or missing='fill' to use what they have"
        )
    if np.isinf(value):
        raise BadValueError(f"{name} has infinity {place}: if it stands for no data, make it NaN")
    raise BadValueError(
        f"{name} has {value:g} {place}, which dwarfs its other values as a fill value does: "
        "declare it as the array's _FillValue, or make it NaN"
    )


def may_be_unusable(rows: Any, takes_nan: bool = False) -> bool:
    """A quick look, which clears nearly all rows that have no such value."""
    values = rows.data if is_sparse(rows) else rows
    if not values.size:
        return False
    if values.dtype.kind != "f":
        return values.itemsize == 8 and max(-int(values.min()), int(values.max())) >= HUGE
    flat = values.ravel(order="K")
    if takes_nan:
        return max(-float(np.fmin.reduce(flat)), float(np.fmax.reduce(flat))) >= HUGE
    with np.errstate(all="ignore"):
        return not float(flat @ flat) < HUGE**2 / 2
