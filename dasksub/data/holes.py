"""Chunks that were never written, and whether they may be read as the fill value.

Zarr leaves out a chunk that holds only the fill value, so a blank stretch and a lost one look
alike. The written chunks next to a hole tell them apart.
"""

import itertools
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
    sample_axes: tuple[int, ...]  # the first and, for a cube or a map, the others
    # Whether a strip of features that no sample has can be more than a folder that was lost.
    may_have_margins: bool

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

    def stretch(self, hole: Index, axis: int = 0) -> range:
        """The places along an axis of the run of holes that this is in."""
        before, after = (self._nearest(hole, axis, step) for step in (-1, 1))
        return range(
            self.slices(before)[axis].stop if before else 0,
            self.slices(after)[axis].start if after else self.shape[axis],
        )

    def is_ordinary(self, hole: Index) -> bool:
        """Whether the written chunks show that a blank one is to be expected here."""
        witnessed = False
        for axis in self.sample_axes:
            if sides := self._sides(hole, axis):
                span, witnessed = self.slices(hole)[axis], True
                if _chance_of_run(span.stop - span.start, sides) >= _LEAST_CHANCE:
                    return True
        if witnessed:
            return False
        if len(self.sample_axes) > 1 and any(map(self.is_written, self._over_the_map(hole))):
            return True  # the holes that lie between it and the data are judged for it
        # No sample has these features. A border's corner is judged by the edges that meet in it.
        axes = [axis for axis in range(len(hole)) if axis not in self.sample_axes]
        edges = (_moved(hole, axis, self._count(axis) // 2) for axis in axes)
        return any(self._is_border(hole, axis, len(axes) > 1) for axis in axes) or any(
            self._is_border(edge, axis, True)
            for edge in edges
            if len(axes) > 1 and not self.is_written(edge)
            for axis in axes
        )

    def _is_border(self, hole: Index, axis: int, of_image: bool) -> bool:
        """The features next to it are blank too, or it is a margin that several chunks agree on.

        A margin at the far end alone is what a writer leaves when it is stopped.
        """
        if not (sides := self._sides(hole, axis)):
            return False
        margin = len(sides) == 1 and not self.is_written(_moved(hole, axis, 0))
        return (
            (margin and self.may_have_margins and self._count(0) > 1)
            or (of_image and any(side[0].mean() > 0.5 for side in sides))
            or _chance_of_run(len(self.stretch(hole, axis)), sides) >= _LEAST_CHANCE
        )

    def _over_the_map(self, hole: Index) -> Iterator[Index]:
        return itertools.product(
            *(
                range(self._count(axis)) if axis in self.sample_axes else [at]
                for axis, at in enumerate(hole)
            )
        )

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
    """That so many rows on end are blank, given what is blank going outward on each side.

    If k runs with b blank rows in all were each ended by data, it is (b / (b + length))^k.
    """
    n_blank = n_ended = 0
    for side in sides:
        blank = np.asarray(side.reshape(len(side), -1).all(axis=1))
        ends = np.flatnonzero(~blank & np.append(True, blank[:-1]))[:_WITNESSES]
        n_blank += int(blank[: ends[-1] if len(ends) else None].sum())
        n_ended += len(ends)
    return (n_blank / (n_blank + length)) ** n_ended
