"""Chunks that were never written, and whether they may be read as the fill value.

Zarr leaves out a chunk that holds only the fill value, so a blank stretch and a lost one look
alike. The written chunks next to a hole tell them apart.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

# A chunk's number along each axis, samples first.
Index = tuple[int, ...]

# A hole is taken for blank data if its neighbours give that at least this chance.
_LEAST_CHANCE = 1e-4
# So many of the nearest stretches of data speak for each side of a hole.
_WITNESSES = 8


@dataclass(frozen=True)
class ChunkGrid:
    """A stored array's chunks, with the samples' axis first."""

    shape: tuple[int, ...]
    chunks: tuple[int, ...]
    fill: Any
    read: Callable[[tuple[slice, ...]], np.ndarray]
    is_written: Callable[[Index], bool]

    def slices(self, index: Index) -> tuple[slice, ...]:
        return tuple(
            slice(at * size, min((at + 1) * size, length))
            for at, size, length in zip(index, self.chunks, self.shape, strict=True)
        )

    def is_fill(self, values: np.ndarray) -> np.ndarray:
        return values == self.fill if self.fill == self.fill else values != values

    def blank_chunks(self, rows: np.ndarray, start: int) -> Iterator[tuple[Index, tuple]]:
        """The chunks whose part of these rows is all the fill value, and that part of the array."""
        height, stop = self.chunks[0], start + len(rows)
        tops = np.maximum(np.arange(start - start % height, stop, height), start)
        strides = tuple(slice(None, None, size) for size in self.chunks[1:])
        corners = rows[:, *strides][tops - start]
        for down, *across in np.argwhere(self.is_fill(corners)).tolist():
            index = (start // height + down, *across)
            span, *features = self.slices(index)
            top, bottom = max(span.start, start), min(span.stop, stop)
            part = rows[top - start : bottom - start, *features]
            if self.is_fill(part[:1]).all() and self.is_fill(part).all():
                yield index, (slice(top, bottom), *features)

    def stretch(self, hole: Index) -> range:
        """The rows of the run of holes that this is in."""
        before, after = (self._nearest(hole, 0, step) for step in (-1, 1))
        return range(
            self.slices(before)[0].stop if before else 0,
            self.slices(after)[0].start if after else self.shape[0],
        )

    def is_ordinary(self, hole: Index) -> bool:
        """Whether the written chunks show that a blank one is to be expected here."""
        if sides := self._sides(hole, 0):
            span = self.slices(hole)[0]
            blank: list[Any] = [side.reshape(len(side), -1).all(axis=1) for side in sides]
            return _chance_of_run(span.stop - span.start, blank) >= _LEAST_CHANCE
        # No sample has these features. A border's corner is judged by the edges that meet in it.
        axes = range(1, len(hole))
        edges = (_moved(hole, axis, self._count(axis) // 2) for axis in axes)
        return any(self._is_border(hole, axis) for axis in axes) or any(
            self._is_border(edge, axis)
            for edge in edges
            if not self.is_written(edge)
            for axis in axes
        )

    def _is_border(self, hole: Index, axis: int) -> bool:
        """It adjoins values that are mostly blank, or is a margin that several chunks agree on.

        A margin at the far end alone is what a writer leaves when it is stopped.
        """
        sides = self._sides(hole, axis)
        margin = len(sides) == 1 and not self.is_written(_moved(hole, axis, 0))
        return any(side[0].mean() > 0.5 for side in sides) or (margin and self._count(0) > 1)

    def _count(self, axis: int) -> int:
        return -(-self.shape[axis] // self.chunks[axis])

    def _sides(self, hole: Index, axis: int) -> list[np.ndarray]:
        """Where the nearest written chunk each way is blank, with that axis first and outward."""
        sides = []
        for step in -1, 1:
            if found := self._nearest(hole, axis, step):
                blank = self.is_fill(self.read(self.slices(found)))
                sides.append(np.moveaxis(blank, axis, 0)[::step])
        return sides

    def _nearest(self, hole: Index, axis: int, step: int) -> Index | None:
        """By growing strides and then by halves, since a stretch of holes may be long."""

        def at(distance: int) -> Index:
            return _moved(hole, axis, hole[axis] + step * distance)

        room = hole[axis] if step < 0 else self._count(axis) - 1 - hole[axis]
        near, far = 0, min(1, room)
        while not self.is_written(at(far)):
            if far == room:
                return None
            near, far = far, min(far + 1 + far // 8, room)
        while far - near > 1:
            middle = (near + far) // 2
            near, far = (near, middle) if self.is_written(at(middle)) else (middle, far)
        return at(far)


def _moved(index: Index, axis: int, to: int) -> Index:
    return (*index[:axis], to, *index[axis + 1 :])


def _chance_of_run(length: int, sides: list[np.ndarray]) -> float:
    """That so many rows on end are blank, given which are blank going outward on each side.

    If k runs with b blank rows in all were each ended by data, it is (b / (b + length))^k.
    """
    n_blank = n_ended = 0
    for blank in sides:
        ends = np.flatnonzero(~blank & np.append(True, blank[:-1]))[:_WITNESSES]
        n_blank += int(blank[: ends[-1] if len(ends) else None].sum())
        n_ended += len(ends)
    return (n_blank / (n_blank + length)) ** n_ended
