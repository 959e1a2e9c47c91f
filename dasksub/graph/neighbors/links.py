"""Compiled loops that screen each pair of rows once, and offer it to the lists of both.

Pairs that pass the screen are measured from the rows themselves, so distances are exact, equal
rows are at distance zero, and no result depends on how the rows were cut into blocks.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from dasksub.engine.compiler import compiled
from dasksub.graph.neighbors.nearest import MISSING, QUERY_TILE, REFERENCE_TILE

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
    def within(cls, radius: np.ndarray, n_neighbors: int) -> Lists:
        """Empty lists that take only what is nearer than each row's squared `radius`."""
        squares = np.repeat(radius[:, None], n_neighbors, axis=1)
        return cls(np.full(squares.shape, MISSING, np.int64), squares)

    def offers(self, owners: np.ndarray) -> Offers:
        found = self.indices != MISSING
        return Offers(
            np.repeat(owners, found.sum(axis=1)), self.indices[found], self.squares[found]
        )


class SketchedRows(NamedTuple):
    """One side of a search. Cell c has the entries `starts[c]:starts[c + 1]`, in row order."""

    values: np.ndarray
    entries: np.ndarray  # positions in `values`
    starts: np.ndarray
    # The rest follow the entries in a panel, whose rows lie in one cell, and the rows in a block.
    numbers: np.ndarray  # in the whole data
    groups: np.ndarray  # only rows of one group are neighbours
    vectors: np.ndarray  # with `halves`, the sketches
    halves: np.ndarray


def measurable(dtype: np.dtype) -> np.dtype:
    """One of the three types that the loops are compiled for, which holds values of `dtype`."""
    if dtype in (np.uint8, np.bool_):
        return np.dtype(np.uint8)
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


# For loops that allocate nothing. Without it, each view of a row costs two atomic operations.
_uncounted = partial(compiled, allocates=False)


@_uncounted(fastmath={"reassoc", "contract"})
def _squared_distance(a: np.ndarray, b: np.ndarray) -> float:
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


@compiled()
def squared_distances(a: np.ndarray, i: np.ndarray, b: np.ndarray, j: np.ndarray) -> np.ndarray:
    """Between the rows a[i] and b[j], one by one."""
    return np.array([_squared_distance(a[i[at]], b[j[at]]) for at in range(len(i))])


@_uncounted()
def _offer(indices: np.ndarray, squares: np.ndarray, owner: int, other: int, square: float) -> None:
    last = place = indices.shape[1] - 1
    while place >= 0 and (square, other) < (squares[owner, place], indices[owner, place]):
        if place < last:
            indices[owner, place + 1] = indices[owner, place]
            squares[owner, place + 1] = squares[owner, place]
        place -= 1
    if place < last:
        indices[owner, place + 1], squares[owner, place + 1] = other, square


@compiled()
def accept(lists: Lists, offers: Offers) -> None:
    indices, squares = lists
    for at in range(len(offers.owners)):
        _offer(indices, squares, offers.owners[at], offers.others[at], offers.squares[at])


@compiled()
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


@_uncounted()
def _bar(square: float, scale: float) -> np.float32:
    """What a screen's bound must not exceed. A list full of its row's duplicates is closed."""
    return np.float32(square * scale + 1e-30 if square > 0 else -np.inf)


@compiled()
def link(
    panel: SketchedRows, held: Lists, block: SketchedRows, passing: Lists, unit: float
) -> None:
    """Offer each row of the block and each earlier row of the panel in its cells to one another.

    `held` has a list for each of the panel's entries, and `passing` for each of the block's rows.
    """
    scale = 0.500001 / unit**2
    gathered = np.empty((QUERY_TILE, block.vectors.shape[1]), np.float32)
    buffer = np.empty(QUERY_TILE * REFERENCE_TILE, np.float32)
    bars, flags = np.empty(REFERENCE_TILE, np.float32), np.zeros(REFERENCE_TILE + 8, np.uint8)
    scratch = bars, flags, flags.view(np.uint64), np.empty(REFERENCE_TILE + 8, np.uint32)
    for cell in range(len(panel.starts) - 1):
        visitors = block.entries[block.starts[cell] : block.starts[cell + 1]]
        for left in range(panel.starts[cell], panel.starts[cell + 1], REFERENCE_TILE):
            numbers = panel.numbers[left : min(left + REFERENCE_TILE, panel.starts[cell + 1])]
            first_later = np.searchsorted(block.numbers, numbers[0] + 1)
            later = visitors[np.searchsorted(visitors, first_later) :]
            for top in range(0, len(later), QUERY_TILE):
                tile = later[top : top + QUERY_TILE]
                _gather(block.vectors, tile, gathered)
                width = np.searchsorted(numbers, block.numbers[tile[-1]])
                products = buffer[: len(tile) * width].reshape(len(tile), width)
                np.dot(gathered[: len(tile)], panel.vectors[left : left + width].T, products)
                _link_tile(panel, held, left, block, passing, tile, products, scale, scratch)


@_uncounted()
def _gather(vectors: np.ndarray, rows: np.ndarray, gathered: np.ndarray) -> None:
    for at in range(len(rows)):
        source, target = vectors[rows[at]], gathered[at]
        for axis in range(len(source)):
            target[axis] = source[axis]


@_uncounted()
def _link_tile(
    panel: SketchedRows,
    held: Lists,
    left: int,
    block: SketchedRows,
    passing: Lists,
    tile: np.ndarray,
    products: np.ndarray,
    scale: float,
    scratch: tuple[np.ndarray, ...],
) -> None:
    """The block's rows `tile` against the panel's entries from `left` on."""
    bars, flags, words, passed = scratch
    width, last = products.shape[1], held.indices.shape[1] - 1
    halves = panel.halves[left : left + width]
    for j in range(width):
        bars[j] = _bar(held.squares[left + j, last], scale)
    flags[width : width + 8] = 0
    for at in range(len(tile)):
        row, line = tile[at], products[at]
        number, half = block.numbers[row], block.halves[row]
        bar = _bar(passing.squares[row, last], scale)
        # Vectorised, and negated so that a sketch that overflowed to NaN passes.
        for j in range(width):
            bound = half + halves[j] - line[j]
            flags[j] = not ((bound > bar) & (bound > bars[j]))
        count = 0
        for word in range((width + 7) // 8):
            if words[word]:
                for j in range(8 * word, 8 * word + 8):
                    passed[count] = j
                    count += flags[j]
        for j in passed[:count]:
            entry = left + j
            if panel.numbers[entry] >= number:
                break
            if half + halves[j] - line[j] > max(bar, bars[j]):
                continue
            if panel.groups[entry] == block.groups[row]:
                square = _squared_distance(block.values[row], panel.values[panel.entries[entry]])
                if square <= passing.squares[row, last]:
                    _offer(passing.indices, passing.squares, row, panel.numbers[entry], square)
                    bar = _bar(passing.squares[row, last], scale)
                if square <= held.squares[entry, last]:
                    _offer(held.indices, held.squares, entry, number, square)
                    bars[j] = _bar(held.squares[entry, last], scale)
