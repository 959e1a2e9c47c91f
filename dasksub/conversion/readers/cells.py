"""MATLAB's structs become `name.field`, and its cell arrays `name{1}`, `name{2}`, ..."""

from typing import Any

import numpy as np

from dasksub.conversion.variables import Variable, Variables

# A longer cell array of equal matrices holds one sample in each cell, not one view.
MAX_VIEWS = 16


class Cell(list):
    """The members of a cell array."""


def flatten(values: dict[str, Any]) -> Variables:
    """Name every array in a tree of structs (dicts), cells, text and arrays."""
    found = Variables({}, from_matlab=True, usual_axes=None)

    def visit(name: str, value: Any) -> None:
        if isinstance(value, Cell):
            value = _joined(value) or value
        if isinstance(value, Variable):
            found.arrays[name] = value
        elif isinstance(value, dict):
            for key, member in value.items():
                visit(f"{name}.{key}", member)
        elif isinstance(value, Cell):
            for number, member in enumerate(value, 1):
                visit(f"{name}{{{number}}}", member)
        elif value is None:
            found.unread[name] = "a MATLAB object or complex numbers: save it as a real matrix"

    for name, value in values.items():
        visit(name, value)
    return found


def _joined(cell: Cell) -> Variable | None:
    """One array, if the cells hold a word, a number or a sample each."""
    if cell and all(isinstance(member, str) for member in cell):
        return Variable(np.array(cell, object))
    if not cell or not all(isinstance(m, Variable) and m.shape == cell[0].shape for m in cell):
        return None
    if cell[0].size > 1 and len(cell) <= MAX_VIEWS:
        return None
    return Variable(np.stack([member.whole({}) for member in cell]))
