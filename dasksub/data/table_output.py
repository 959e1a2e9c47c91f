"""A result as one Parquet or CSV file, with a row for each sample.

The workers write to a working folder as for any result, so the job can be resumed. The driver then
makes the file there, a part at a time, and moves it into place.
"""

import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import dask.array
import numpy as np
from dask.task_spec import Task

from dasksub.data import staging
from dasksub.data.columns import Column
from dasksub.data.context import Context
from dasksub.data.coordinates import storable
from dasksub.data.destination import check_file_destination
from dasksub.data.growing import GrowingOutput
from dasksub.data.ids import Ids
from dasksub.data.location import Location
from dasksub.data.nodes import MARK
from dasksub.data.result_rows import ResultRows
from dasksub.data.results import in_memory
from dasksub.data.retries import retrying
from dasksub.data.source import spans
from dasksub.data.table_files import Cells, CsvTable, ParquetTable

if TYPE_CHECKING:
    import xarray

_COORDINATE_ROWS = 1 << 18


class TableOutput(GrowingOutput):
    def keep_earlier(self) -> None:
        super().keep_earlier()
        self._published = self._earlier[MARK]

    def dataset(self) -> xarray.Dataset:
        rows, results = TableRows(self.location, self._published, self._columns), {}
        for name, (dtype, axes, *_) in self._columns.items():
            shape, read = (rows.n_rows, *axes.values()), partial(rows.column, name)
            results[name] = _lazy(read, shape, dtype, self._published["part_rows"])
        return in_memory(self._inputs[0], self._columns, results, self.attrs, _lazy_coordinate)

    def _check_destination(self) -> bool:
        return check_file_destination(self.location, self.kind, self.overwrite, _mark_of)

    def _attributes(self) -> dict[str, Any]:
        return _format_of(self.location).attributes(self.location)

    def _earlier_rows(self) -> ResultRows:
        return TableRows(self.location, self._earlier[MARK], self._columns)

    def add_coordinates(self, context: Context) -> None:
        """They go straight from the input to the file."""

    @property
    def _gathers(self) -> bool:
        return True

    def _twin_has_finished(self) -> bool:
        return not self.staging.exists() and self.location.exists()

    def _put_in_place(self) -> None:
        draft, write = self.staging / uuid.uuid4().hex, _format_of(self.location).write
        self._published = self._mark(True) | {"arrays": [], "part_rows": self._run_rows()}
        attributes = {**self.attrs, MARK: self._published}
        with self.location.blamed("write"):
            retrying(lambda: write(draft, self.location, self._parts(), attributes))
            self._check_destination()
            staging.move_file_in(draft, self.location)

    def _parts(self) -> Iterator[Cells]:
        places = _places(self._columns)
        taken = {heading: self._columns[name] for heading, (name, _) in places.items()}
        rows, ids = self._gathered(), Ids(self._inputs[0], {**self._columns, **taken})
        for span in spans(rows.n_rows, self._run_rows()):
            run = rows.read(*span, self._columns)
            cells = {heading: run[name][at] for heading, (name, at) in places.items()}
            yield ids.read(*span) | cells


@dataclass(frozen=True)
class TableRows:
    """The results in the table that has this mark."""

    location: Location
    mark: Mapping[str, Any]
    columns: Mapping[str, Column]

    @property
    def n_rows(self) -> int:
        return self.mark["origin"]["rows"]

    def read(self, start: int, stop: int, names: Collection[str]) -> dict[str, np.ndarray]:
        columns, size = {name: self.columns[name] for name in names}, self.mark["part_rows"]
        results = {
            name: np.empty((stop - start, *axes.values()), _held_as(dtype))
            for name, (dtype, axes, *_) in columns.items()
        }
        places = _places(columns)
        like = {heading: results[name][at][:0] for heading, (name, at) in places.items()}
        for part in range(start // size, -(-stop // size)):
            with self.location.blamed("read"):
                cells = _format_of(self.location).read(self.location, self.mark, part, like)
            first, last = max(start, part * size), min(stop, (part + 1) * size)
            for heading, (name, at) in places.items():
                values = cells[heading][first - part * size : last - part * size]
                results[name][at][first - start : last - start] = values
        return results

    def column(self, name: str, start: int, stop: int) -> np.ndarray:
        return self.read(start, stop, [name])[name]


def _format_of(location: Location) -> CsvTable | ParquetTable:
    return CsvTable() if location.name.lower().endswith(".csv") else ParquetTable()


def _mark_of(location: Location) -> dict[str, Any]:
    return _format_of(location).attributes(location).get(MARK, {})


def _places(columns: Mapping[str, Column]) -> dict[str, tuple[str, Any]]:
    """By the table's headings, the result that each holds and the index that picks it out."""
    return {
        "_".join([name, *(str(index + 1) for index in at)]): (name, (slice(None), *at))
        for name, column in columns.items()
        for at in np.ndindex(*column.axes.values())
    }


def _held_as(dtype: Any) -> np.dtype:
    return np.dtype(object if np.dtype(dtype).kind in "OSUT" else dtype)


def _lazy(
    read: Callable[[int, int], np.ndarray], shape: tuple[int, ...], dtype: Any, step: int
) -> dask.array.Array:
    name, runs = f"table-{uuid.uuid4().hex}", spans(shape[0], step)
    keys = [(name, at, *[0] * len(shape[1:])) for at in range(len(runs))]
    graph = {key: Task(key, read, *run) for key, run in zip(keys, runs, strict=True)}
    chunks = (tuple(stop - start for start, stop in runs), *((length,) for length in shape[1:]))
    return dask.array.Array(graph, name, chunks, dtype=_held_as(dtype))


def _lazy_coordinate(values: Any) -> Any:
    if isinstance(values, np.ndarray | dask.array.Array):
        return values
    step = max(1, _COORDINATE_ROWS // int(np.prod(values.shape[1:])))
    return _lazy(partial(_coordinate_run, values), values.shape, values.dtype, step)


def _coordinate_run(values: Any, start: int, stop: int) -> np.ndarray:
    return storable(values[start:stop]).astype(_held_as(values.dtype))
