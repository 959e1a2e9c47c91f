"""All that mathematics needs to know of the engine. It imports neither Dask nor Zarr."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix, read_only


class Block(NamedTuple):
    """Rows `start` onward of each source, read-only: a cached block is used again.

    Each array is NumPy's or, only in a job whose `Needs` say `sparse`, may be a `csr_array`. They
    hold only the rows that are `kept`, so a row's number in the store is in `numbers`.
    """

    start: int
    arrays: tuple[Matrix, ...]
    kept: np.ndarray | None = None  # for each of the store's rows up to `stop`; None if all are

    @classmethod
    def of(cls, start: int, *arrays: Matrix) -> Block:
        return cls(start, tuple(map(read_only, arrays)))

    @property
    def rows(self) -> Matrix:
        return self.arrays[0]

    @property
    def n_rows(self) -> int:
        return self.rows.shape[0]

    @property
    def stop(self) -> int:
        return self.start + (self.n_rows if self.kept is None else len(self.kept))

    @property
    def numbers(self) -> np.ndarray:
        return self.among(np.arange(self.start, self.stop))

    def holding(self, *arrays: Matrix) -> Block:
        """Other arrays for the same rows."""
        return self._replace(arrays=tuple(map(read_only, arrays)))

    def only(self, wanted: np.ndarray) -> Block:
        """Those of its rows that are marked."""
        if wanted.all():
            return self
        block = self.holding(*(array[wanted] for array in self.arrays))
        return block._replace(kept=self.spread(wanted, False))

    def among(self, values: np.ndarray) -> np.ndarray:
        """Its own of some values, of which there is one for each row from `start` to `stop`."""
        return values if self.kept is None else values[self.kept]

    def spread(self, values: np.ndarray, blank: Any) -> np.ndarray:
        """The reverse: its rows' values in their places, and `blank` in the others."""
        if self.kept is None:
            return values
        whole = np.full((len(self.kept), *values.shape[1:]), blank, values.dtype)
        whole[self.kept] = values
        return whole

    def take(self, numbers: np.ndarray) -> Matrix:
        """The rows that it has of those with these numbers, which are distinct and ascend."""
        first, last = np.searchsorted(numbers, [self.start, self.stop])
        places = numbers[first:last] - self.start
        if self.kept is not None:
            places = (np.cumsum(self.kept) - 1)[places[self.kept[places]]]
        return self.rows[places]


# A module-level function of a block and a shared state, which changes neither.
Kernel = Callable[[Block, Any], Any]
# What a kernel gives for `map`: arrays by name, each with a row for each of the block's.
Results = Mapping[str, np.ndarray]
# Blocks in row order, each with its note. A block is read only when its turn comes.
Stream = Iterator[tuple[Block, Any]]


def add(parts: Sequence[Any]) -> Any:
    """Add up arrays, numbers or named tuples of them, in order and without changing any."""
    first = parts[0]
    if isinstance(first, tuple):
        return first._make(add(fields) for fields in zip(*parts, strict=True))  # type: ignore[attr-defined]
    return sum(parts[1:], start=first)


class Reduction(NamedTuple):
    """One pass over the data. All three functions run on the workers."""

    name: str
    block: Kernel
    combine: Callable[[Sequence[Any]], Any] = add  # of results that follow each other
    finalize: Callable[[Any, Any], Any] | None = None  # of the whole, and the state


class Tally(NamedTuple):
    """What a pass that gives each row's results also adds up."""

    block: Callable[[Any, Results], Any]  # of a block and its results
    combine: Callable[[Sequence[Any]], Any] = add
    # If not, it is given None for a block that an earlier run finished, which is not read again.
    needs_rows: bool = False


@dataclass(frozen=True)
class Needs:
    """A method's memory, in bytes, beyond the blocks themselves, and its work."""

    task: int = 0  # for each running task, whatever its block
    row: int = 0  # for each row of a running task's block
    driver: int = 0
    operations: int = 0  # for each row, in float32, if they are many enough to plan for
    advice: str = ""  # what else the user could do if it does not fit
    # Whether its kernels take sparse rows. If not, each block is short, and is made dense for them.
    sparse: bool = False


# A function of some rows and, for each earlier stage, of the results of its shards in order.
Step = Callable[[np.ndarray, Sequence[Sequence[Any]]], Any]


class Stage(NamedTuple):
    """Each shard, whose size `sys.getsizeof` gives, is applied to what `prepare` returns."""

    prepare: Step
    shards: Sequence[Callable[[Any], Any]]


class Division(NamedTuple):
    """A scorer as shards that may live on different workers. `finish` gives the scores."""

    stages: Sequence[Stage]
    finish: Step
    row_bytes: int  # of everything that is computed for one row
