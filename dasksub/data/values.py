"""Values that are no measurements: NaN, infinity, and fill values that nothing declares."""

import numpy as np
import pandas as pd

from dasksub.errors import BadValueError

# Fill values such as 1e20 and 9.97e36 are at least this large. Data in large units may be too, but
# then it has many such values, or others that come within this ratio.
_HUGE, _MOST_FILLS, _RATIO = 1e15, 4, 1e6


def unusable(rows: np.ndarray) -> np.ndarray | None:
    """Where the rows have such values, or None if they have none."""
    if not rows.size or not _may_be_huge(rows):
        return None
    sizes = np.abs(rows, dtype=np.result_type(rows.dtype, np.float32))
    found = ~np.isfinite(sizes)
    huge = (sizes >= _HUGE) & ~found
    if 0 < len(pd.unique(sizes[huge])) <= _MOST_FILLS:
        others = sizes.max(where=~huge & ~found, initial=0)
        found |= huge & (sizes > _RATIO * float(others))
    return found if found.any() else None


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
        return rows.itemsize == 8 and max(-int(rows.min()), int(rows.max())) >= _HUGE
    flat = rows.ravel(order="K")
    with np.errstate(all="ignore"):  # one dot product clears nearly every block
        return not float(flat @ flat) < _HUGE**2 / 2
