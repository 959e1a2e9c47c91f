"""Arrays that gain rows at the cost of those rows."""

import numpy as np

_SPARE_SHARE = 0.125


class _Room(np.ndarray):
    """Memory whose first `filled` rows have been given out, and so never change."""

    filled: int


def appended(array: np.ndarray, more: np.ndarray) -> np.ndarray:
    """Both arrays' rows. Only `more` is copied if `array` is the last result, and has room."""
    room, total, dtype = array.base, len(array) + len(more), np.result_type(array, more)
    if not (
        isinstance(room, _Room)
        and room[: room.filled].__array_interface__ == array.__array_interface__
        and len(room) >= total
        and room.dtype == dtype
    ):
        room = _Room((int(total * (1 + _SPARE_SHARE)), *array.shape[1:]), dtype)
        room[: len(array)] = array
    room[len(array) : total], room.filled = more, total
    return np.ndarray((total, *array.shape[1:]), dtype, room)
