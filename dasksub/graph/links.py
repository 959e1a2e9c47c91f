"""Compiled loops that screen each pair of rows once, and offer it to the lists of both.

Pairs that pass the screen are measured from the rows themselves, so distances are exact, equal
rows are at distance zero, and no result depends on how the rows were cut into blocks.
"""

from typing import NamedTuple

import numba
import numpy as np

from dasksub.graph.neighbors import MISSING, QUERY_TILE, REFERENCE_TILE

# Squares of this many differences of bytes fit in an int32.
_BYTE_RUN = 1 << 15


class Offers(NamedTuple):
    """Row `others[i]` may be a neighbour of row `owners[i]`, at the squared distance given."""

    owners: np.ndarray
    others: np.ndarray
    squares: np.ndarray


class Lists(NamedTuple):
    """Each row's nearest others so far, ordered as in `Neighbors`, with squared distances."""

    indices: np.ndarray
    squares: np.ndarray

    @classmethod
    def within(cls, reach: np.ndarray, n_neighbors: int) -> "Lists":
        """Empty lists that take only what is nearer than each row's squared `reach`."""
        squares = np.repeat(reach[:, None], n_neighbors, axis=1)
        return cls(np.full(squares.shape, MISSING, np.int64), squares)

    def offers(self, owners: np.ndarray) -> Offers:
        found = self.indices != MISSING
        return Offers(
            np.repeat(owners, found.sum(axis=1)), self.indices[found], self.squares[found]
        )


class Rows(NamedTuple):
    """One side of a search. Cell c has the entries `starts[c]:starts[c + 1]`, in row order."""

    values: np.ndarray
    numbers: np.ndarray  # of the rows in the whole data
    groups: np.ndarray  # only rows of one group are neighbours
    entries: np.ndarray  # positions in the three arrays above
    starts: np.ndarray
    vectors: np.ndarray  # the sketches: of each entry in a panel, and of each row in a block
    halves: np.ndarray


def measurable(dtype: np.dtype) -> np.dtype:
    """One of the three types that the loops are compiled for, which holds values of `dtype`."""
    if dtype in (np.uint8, np.bool_):
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


@numba.njit(nogil=True, cache=True, fastmath={"reassoc", "contract"})
def squared_distance(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    if a.itemsize > 1:
        for at in range(len(a)):
            total += (np.float64(a[at]) - np.float64(b[at])) ** 2
        return total
    for start in range(0, len(a), _BYTE_RUN):
        one, other, part = a[start : start + _BYTE_RUN], b[start : start + _BYTE_RUN], np.int32(0)
        for at in range(len(one)):
            step = np.int32(np.int32(one[at]) - np.int32(other[at]))
            part = np.int32(part + np.int32(step * step))
        total += part
    return total


@numba.njit(nogil=True, cache=True)
def squared_distances(a: np.ndarray, i: np.ndarray, b: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Between the rows a[i] and b[j], one by one."""
    return np.array([squared_distance(a[i[at]], b[j[at]]) for at in range(len(i))])


@numba.njit(nogil=True, cache=True, inline="always")
def _offer(indices: np.ndarray, squares: np.ndarray, owner: int, other: int, square: float) -> None:
    last = place = indices.shape[1] - 1
    while place >= 0 and (square, other) < (squares[owner, place], indices[owner, place]):
        if place < last:
            indices[owner, place + 1] = indices[owner, place]
            squares[owner, place + 1] = squares[owner, place]
        place -= 1
    if place < last:
        indices[owner, place + 1], squares[owner, place + 1] = other, square


@numba.njit(nogil=True, cache=True)
def accept(lists: Lists, offers: Offers) -> None:
    indices, squares = lists
    for at in range(len(offers.owners)):
        _offer(indices, squares, offers.owners[at], offers.others[at], offers.squares[at])


@numba.njit(nogil=True, cache=True)
def by_cell(cells: np.ndarray, n_cells: int) -> tuple[np.ndarray, np.ndarray]:
    """The `entries` and `starts` of rows that are each in the cells `cells[row]`."""
    starts = np.zeros(n_cells + 2, np.int64)
    for cell in cells.flat:
        starts[cell + 2] += 1
    starts = starts.cumsum()
    entries = np.empty(cells.size, np.int32)
    for row in range(len(cells)):
        for cell in cells[row]:
            entries[starts[cell + 1]] = row
            starts[cell + 1] += 1
    return entries, starts[:-1]


@numba.njit(nogil=True, cache=True, inline="always")
def _bar(square: float, unit: float) -> np.float32:
    """What a screen's bound must not exceed. A list full of its row's duplicates is closed."""
    return np.float32(square / unit / unit * 0.500001 + 1e-30 if square > 0 else -np.inf)


@numba.njit(nogil=True, cache=True, inline="always")
def _flag(
    products: np.ndarray,
    halves: np.ndarray,
    bars: np.ndarray,
    half: np.float32,
    bar: np.float32,
    flags: np.ndarray,
) -> None:
    # Negated, so that a sketch that overflowed to NaN passes.
    for at in range(len(products)):
        bound = half + halves[at] - products[at]
        flags[at] = not ((bound > bar) & (bound > bars[at]))


@numba.njit(nogil=True, cache=True)
def link(panel: Rows, held: Lists, block: Rows, passing: Lists, unit: float) -> None:
    """Offer each row of the block and each earlier row of the panel in its cells to one another.

    `held` has a list for each of the panel's entries, and `passing` for each of the block's rows.
    """
    (held_indices, held_squares), (indices, squares) = held, passing
    held_values, held_numbers, held_groups, held_entries = panel[:4]
    values, groups, last = block.values, block.groups, indices.shape[1] - 1
    gathered = np.empty((QUERY_TILE, block.vectors.shape[1]), np.float32)
    buffer = np.empty(QUERY_TILE * REFERENCE_TILE, np.float32)
    bars, numbers = np.empty(REFERENCE_TILE, np.float32), np.empty(REFERENCE_TILE, np.int64)
    flags = np.zeros(REFERENCE_TILE + 8, np.uint8)
    words = flags.view(np.uint64)
    for cell in range(len(panel.starts) - 1):
        visitors = block.entries[block.starts[cell] : block.starts[cell + 1]]
        for left in range(panel.starts[cell], panel.starts[cell + 1], REFERENCE_TILE):
            width = min(REFERENCE_TILE, panel.starts[cell + 1] - left)
            for at in range(width if len(visitors) else 0):
                bars[at] = _bar(held_squares[left + at, last], unit)
                numbers[at] = held_numbers[held_entries[left + at]]
            later = visitors[np.searchsorted(visitors, numbers[0] - block.numbers[0] + 1) :]
            halves = panel.halves[left : left + width]
            for top in range(0, len(later), QUERY_TILE):
                tile = later[top : top + QUERY_TILE]
                for at in range(len(tile)):
                    for axis in range(gathered.shape[1]):
                        gathered[at, axis] = block.vectors[tile[at], axis]
                earlier = np.searchsorted(numbers[:width], block.numbers[tile[-1]])
                products = buffer[: len(tile) * earlier].reshape(len(tile), earlier)
                np.dot(gathered[: len(tile)], panel.vectors[left : left + earlier].T, products)
                for at in range(len(tile)):
                    row, line = tile[at], products[at]
                    number, half = block.numbers[row], block.halves[row]
                    bar = _bar(squares[row, last], unit)
                    _flag(line, halves, bars, half, bar, flags)
                    for word in range((earlier + 7) // 8):
                        if not words[word]:
                            continue
                        for j in range(8 * word, min(8 * word + 8, earlier)):
                            if not flags[j] or half + halves[j] - line[j] > max(bar, bars[j]):
                                continue
                            entry = held_entries[left + j]
                            if numbers[j] >= number or held_groups[entry] != groups[row]:
                                continue
                            square = squared_distance(values[row], held_values[entry])
                            _offer(indices, squares, row, numbers[j], square)
                            _offer(held_indices, held_squares, left + j, number, square)
                            bar = _bar(squares[row, last], unit)
                            bars[j] = _bar(held_squares[left + j, last], unit)
