"""Values that are no measurements: NaN, infinity, and fill values that nothing declares."""

from typing import Any

import numpy as np

from dasksub.errors import BadValueError

# Fill values such as 1e20 and 9.97e36 are at least this large. Data in large units may be too, but
# then it has many such values, or others that come within this ratio.
HUGE, _MOST_FILLS, _RATIO = 1e15, 4, 1e6
# From here on lie the fill values that are no round numbers: netCDF's, and the largest floats.
_LARGEST_FILLS = 9e36


def unusable(rows: np.ndarray) -> np.ndarray | None:
    """Where the rows have such values, or None if they have none."""
    if not rows.size or not _may_be_huge(rows):
        return None
    sizes = np.abs(rows, dtype=np.result_type(rows.dtype, np.float32))
    found = ~np.isfinite(sizes)
    sizes[found] = 0
    if len(features := np.flatnonzero(sizes.max(axis=0).astype(float) >= HUGE)):
        found[:, features] |= _fill_values(sizes[:, features])
    return found if found.any() else None


def _fill_values(sizes: np.ndarray) -> np.ndarray:
    """Huge values that dwarf their feature's others or, if it has none, are round."""
    huge = sizes >= HUGE
    least, most = sizes.min(axis=0, where=huge, initial=np.inf), sizes.max(axis=0)
    others = sizes.max(axis=0, where=~huge, initial=0).astype(float)
    few = (~huge | (sizes == least) | (sizes == most)).all(axis=0)
    suspects = few & (least > _RATIO * others)
    if len(magnitudes := np.unique(most[suspects])) > _MOST_FILLS:
        return np.zeros_like(huge)
    return huge & suspects & ((others > 0) | np.isin(most, [*filter(_is_round, magnitudes)]))


def _is_round(size: Any) -> bool:
    return float(size) >= _LARGEST_FILLS or size in (type(size)(f"{size:.3g}"), 2.0**63)


def require_usable(rows: np.ndarray, start: int, name: str) -> None:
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
