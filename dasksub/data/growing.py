"""A result that notes what it was made from, so that a later job can add the rows that are new.

That job builds a whole new result, from the earlier one's rows and its own.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import zarr

from dasksub.data import staging
from dasksub.data.checksums import combined
from dasksub.data.columns import Column
from dasksub.data.destination import WORKING
from dasksub.data.finished import FinishedStore
from dasksub.data.ids import Ids
from dasksub.data.location import PathLike
from dasksub.data.nodes import MARK
from dasksub.data.outputs import Output, open_result
from dasksub.data.result_rows import ArrayRows, JoinedRows, ResultRows
from dasksub.data.results import open_dataset
from dasksub.data.source import spans
from dasksub.errors import InputError
from dasksub.report import listed, times

if TYPE_CHECKING:
    import xarray

# The column in which the workers give each row's checksum. Only their sum is published.
CHECKSUM = f"{WORKING}checksum"
_SUMMED_ROWS = 1 << 22


class GrowingOutput(Output):
    """With `append`, `first_row` is the number of rows that the result there has already."""

    def __init__(
        self, out: PathLike, kind: str, *, overwrite: bool, append: bool, **options: Any
    ) -> None:
        super().__init__(out, kind, overwrite=overwrite or append, **options)
        self._columns: Mapping[str, Column] = {}
        self._origin: dict[str, Any] = {}
        self._earlier: dict[str, Any] = {}  # the attributes of the result to which it appends
        if append and not self._check_destination():
            staging.finish_moving_in(self.location)
        if append and self._check_destination():
            self._earlier = self._attributes()
            if "origin" not in self._earlier[MARK]:
                raise self.refusal("it does not record which queries and model it came from")
            self.first_row = self._earlier[MARK]["origin"]["rows"]

    @property
    def earlier_checksum(self) -> int:
        return int(self._earlier[MARK]["origin"]["values"], 16) if self._earlier else 0

    def refusal(self, cause: str) -> InputError:
        return InputError(
            f"cannot append to {self.location}: {cause}. To score every row again, pass "
            "overwrite=True (--overwrite) instead"
        )

    def begin(self, model: str | None, columns: Mapping[str, Column]) -> None:
        """State what is to be written, by a model of that digest, and hold the earlier to it."""
        source, self._columns = self._inputs[0], columns
        self._origin = {
            "model": model,
            "columns": {name: list(column.axes.values()) for name, column in columns.items()},
            "rows": source.n_rows,
            "line": list(source.sample_axes.values())[1:],
        }
        if not self._earlier:
            return
        was, now = self._earlier[MARK]["origin"], self._origin
        if was["columns"] != now["columns"]:
            had, wanted = (_described(origin["columns"]) for origin in (was, now))
            raise self.refusal(f"it has the columns {had}, and this job gives {wanted}")
        if model is None or was["model"] is None:
            raise self.refusal(
                "the model may have changed unseen, as one with code of your own can"
            )
        if was["model"] != model:
            raise self.refusal("it was scored by another model")
        if was["line"] != now["line"]:
            raise self.refusal("the queries may grow along their first axis alone")
        if was["rows"] > now["rows"]:
            raise self.refusal(f"it has {was['rows']:,} rows, but {source.name} {now['rows']:,}")
        if was["ids"] != Ids(source).digest(was["rows"]):
            raise self.refusal(f"the ids or coordinates of its rows have changed in {source.name}")

    def keep_earlier(self) -> None:
        """Stand for the result that is there, to which there is nothing to add."""
        self.attrs = {name: value for name, value in self._earlier.items() if name != MARK}
        self.folder = self._earlier[MARK]["folder"]

    def dataset(self) -> xarray.Dataset:
        """The published result, read lazily."""
        return open_dataset(self)

    def _attributes(self) -> dict[str, Any]:
        """Those of the result that is in place, with its mark."""
        return dict(open_result(self.location, self.kind).attrs)

    def _earlier_rows(self) -> ResultRows:
        store = FinishedStore(self.location, self._earlier[MARK]["folder"])
        arrays = {name: zarr.open_array(store, path=name, mode="r") for name in self._columns}
        return ArrayRows(arrays, len(self._inputs[0].sample_axes))

    @property
    def _gathers(self) -> bool:
        return super()._gathers or bool(self._earlier)

    def _gathered(self) -> ResultRows:
        rows = super()._gathered()
        return JoinedRows(self._earlier_rows(), rows) if self._earlier else rows

    def _mark(self, complete: bool) -> dict[str, Any]:
        return super()._mark(complete) | ({"origin": self._origin} if complete else {})

    def _publish(self) -> None:
        rows = ArrayRows({CHECKSUM: self._arrays.pop(self._flat(CHECKSUM))})
        self._unfolded.pop(CHECKSUM, None)
        runs = (rows.read(*span, [CHECKSUM]) for span in spans(rows.n_rows, _SUMMED_ROWS))
        values = combined([self.earlier_checksum, *(combined(run[CHECKSUM]) for run in runs)])
        source = self._inputs[0]
        self._origin |= {"values": f"{values:016x}", "ids": Ids(source).digest(source.n_rows)}
        self.attrs["invalid"] += self._earlier.get("invalid", 0)
        self._put_in_place()

    def _put_in_place(self) -> None:
        super()._publish()


def _described(columns: Mapping[str, list[int]]) -> str:
    return listed(
        (f"{name} ({times(axes)})" if axes else name for name, axes in columns.items()), 20
    )
