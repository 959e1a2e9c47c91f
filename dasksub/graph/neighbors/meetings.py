"""How the rows of blocks meet in a neighbour search: a few trial rows, and then panels."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dasksub.engine.kernels import Block, Reduction, Stream
from dasksub.errors import InputError
from dasksub.graph.neighbors.cells import Cells
from dasksub.graph.neighbors.links import (
    Lists,
    Offers,
    SketchedRows,
    by_cell,
    link,
    measurable,
    squared_distances,
)
from dasksub.graph.neighbors.nearest import MISSING, nearest_neighbors
from dasksub.graph.neighbors.screen import Screen
from dasksub.linalg.dense import tiles

# Sums of squares of values must stay within float64.
_LARGEST = 1e140
_RUN_VALUES = 1 << 22
_NEARBY_ROWS = 128
# Products of sketches with larger values could overflow float32.
_LARGEST_SKETCH = 1e15


def join_offers(parts: Sequence[Offers]) -> Offers:
    return Offers(*map(np.concatenate, zip(*parts, strict=True)))


def require_squarable(rows: np.ndarray, numbers: Any) -> None:
    if rows.dtype.kind == "f" and rows.itemsize > 4 and max(rows.max(), -rows.min()) > _LARGEST:
        row = numbers[np.abs(rows).max(axis=1).argmax()]
        raise InputError(f"row {row} has a value above {_LARGEST:g}, too large to square: rescale")


def place_block(block: Block, state: tuple[Screen, np.ndarray]) -> np.ndarray:
    """The places of the rows that have these sorted numbers."""
    screen, numbers = state
    rows = block.take(numbers)
    return screen.places(rows) if len(rows) else np.empty((0, screen.width - 1), np.float32)


PLACES = Reduction("places", place_block, np.concatenate)


class Trial(NamedTuple):
    """A few rows whose true neighbours are wanted."""

    rows: np.ndarray
    numbers: np.ndarray
    n_neighbors: int
    screen: Screen
    classes: np.ndarray | None  # of every row of the data


def trial_block(block: Block, trial: Trial) -> Offers:
    require_squarable(block.rows, numbers := block.numbers)
    groups = _groups(trial.classes, numbers)
    wanted = np.zeros(len(trial.rows)) if trial.classes is None else trial.classes[trial.numbers]
    queries, parts = trial.screen.tamed(trial.rows), []
    values, own = _values(block.rows), _values(trial.rows)
    step = max(1, _RUN_VALUES // values.shape[1])
    for group in np.intersect1d(wanted, groups):
        asking, members = np.flatnonzero(wanted == group), np.flatnonzero(groups == group)
        found = None
        for start in range(0, len(members), step):
            run = trial.screen.tamed(values[members[start : start + step]])
            more = nearest_neighbors(
                queries[asking], run, trial.n_neighbors + 1, "euclidean", reference_start=start
            )
            found = found.merge(more) if found else more
        assert found is not None
        which, place = np.nonzero(found.indices != MISSING)
        owners, others = asking[which], members[found.indices[which, place]]
        apart = trial.numbers[owners] != numbers[others]
        owners, others = owners[apart], others[apart]
        squares = squared_distances(own, owners, values, others)
        parts.append(Offers(owners, numbers[others], squares))
    return join_offers([Offers(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)), *parts])


TRIAL = Reduction("trial", trial_block, join_offers)


def visits_block(block: Block, cells: Cells) -> np.ndarray:
    return np.concatenate([cells.visited_by(rows) for _, rows in tiles(block.rows, size=4096)])


class Search(NamedTuple):
    """Blocks come with the cells that their rows visit. If not, each class is one cell."""

    screen: Screen
    n_neighbors: int
    n_cells: int
    classes: np.ndarray | None


def hold_panel(stream: Stream, n_rows: int, search: Search) -> SketchedRows:
    values, numbers, groups, homes, filled = None, [], [], [], 0
    for block, visits in stream:
        numbers.append(block.numbers)
        require_squarable(block.rows, numbers[-1])
        count = len(block.rows)
        if values is None:
            values = np.empty((n_rows, block.rows.shape[1]), measurable(block.rows.dtype))
        values[filled : filled + count] = block.rows
        filled += count
        groups.append(_groups(search.classes, numbers[-1]))
        homes.append(groups[-1] if visits is None else visits[:, 0].astype(np.int32))
    assert values is not None
    entries, starts = by_cell(np.concatenate(homes)[:, None], search.n_cells)
    vectors = np.empty((n_rows, search.screen.width), np.float32)
    halves = np.empty(n_rows, np.float32)
    for span in search.screen.runs(n_rows):
        vectors[span], halves[span] = search.screen.sketch(values[entries[span]])
    labels = np.concatenate(numbers)[entries], np.concatenate(groups)[entries]
    return SketchedRows(values, entries, starts, *labels, vectors, halves)


def link_blocks(
    panel: SketchedRows, stream: Stream, radii: tuple[np.ndarray, list[np.ndarray]], search: Search
) -> Offers:
    """The links between a panel and blocks that are shorter than their rows' squared radii."""
    held, parts = Lists.within(radii[0][panel.entries], search.n_neighbors), []
    panel = panel._replace(values=_values(panel.values))
    for (block, visits), radius in zip(stream, radii[1], strict=True):
        groups = _groups(search.classes, numbers := block.numbers)
        cells = groups[:, None] if visits is None else visits.astype(np.int32)
        entries, starts = by_cell(cells, search.n_cells)
        sketches = search.screen.sketch(block.rows)
        rows = SketchedRows(_values(block.rows), entries, starts, numbers, groups, *sketches)
        one_cell = visits is None and search.classes is None
        if one_cell and search.screen.axes is not None and np.isinf(radius).any():
            radius = np.minimum(radius, _first_radius(rows, search.n_neighbors))
        passing = Lists.within(radius, search.n_neighbors)
        link(panel, held, rows, passing, search.screen.unit)
        parts.append(passing.offers(numbers))
    return join_offers([*parts, held.offers(panel.numbers)])


def _first_radius(rows: SketchedRows, k: int) -> np.ndarray:
    """A squared distance within which each row has k others, from the rows stored beside it.

    In data sorted by class, a row meets the earlier classes first. With only those to go by, the
    screen would rule little out.
    """
    radius = np.full(len(rows.values), np.inf)
    for start in range(0, len(radius), _NEARBY_ROWS):
        points = rows.vectors[start : start + _NEARBY_ROWS]
        if len(points) > k and np.abs(points).max() < _LARGEST_SKETCH:
            others = nearest_neighbors(points, points, k, "euclidean", query_start=0).indices
            owners = np.arange(start, start + len(points)).repeat(k)
            squares = squared_distances(rows.values, owners, rows.values, start + others.ravel())
            radius[start : start + len(points)] = squares.reshape(-1, k).max(axis=1)
    # A little more, since a list takes only what is nearer than its radius.
    return radius * (1 + 1e-9) + 1e-300


def _groups(classes: np.ndarray | None, numbers: np.ndarray) -> np.ndarray:
    if classes is None:
        return np.zeros(len(numbers), np.int32)
    return classes[numbers].astype(np.int32)


def _values(rows: np.ndarray) -> np.ndarray:
    """Always read-only and contiguous, since each kind of array is compiled for anew."""
    values = np.ascontiguousarray(rows, measurable(rows.dtype)).view()
    values.flags.writeable = False
    return values
