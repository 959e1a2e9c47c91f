"""What names each sample, as columns: its coordinates, or its position where it has none."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from dasksub.data.columns import Column, SampleAxes
from dasksub.data.coordinates import Coordinate, storable
from dasksub.data.source import Source, spans

_RUN_ROWS = 1 << 18


class Ids:
    """Their names keep clear of the `columns` beside which they stand."""

    def __init__(self, source: Source, columns: Mapping[str, Column] = {}) -> None:
        self._dims, context = SampleAxes.of(source, columns)
        self._coordinates = {
            name: found
            for name, found in context.coordinates.items()
            if found.dims and set(found.dims) <= set(self._dims)
        }
        self._shape = tuple(source.sample_axes.values())

    def read(self, start: int, stop: int) -> dict[str, np.ndarray]:
        places = np.unravel_index(np.arange(start, stop), self._shape)
        along = dict(zip(self._dims, places, strict=True))
        named = {found.dims for found in self._coordinates.values()}
        positions = {dim: at for dim, at in along.items() if (dim,) not in named}
        return positions | {
            name: _values_at(found, [along[dim] for dim in found.dims])
            for name, found in self._coordinates.items()
        }

    def digest(self, n_rows: int) -> str:
        """Of the first rows' ids."""
        hashers: dict[str, Any] = defaultdict(hashlib.sha256)
        for span in spans(n_rows, _RUN_ROWS):
            for name, values in self.read(*span).items():
                hashers[name].update(_as_bytes(values))
        whole = "".join(name + hashers[name].hexdigest() for name in sorted(hashers))
        return hashlib.sha256(whole.encode()).hexdigest()[:24]


def _values_at(found: Coordinate, places: list[np.ndarray]) -> np.ndarray:
    first, last = int(places[0].min()), int(places[0].max())
    values = storable(found._replace(values=found.values[first : last + 1]).decoded())
    return values[places[0] - first, *places[1:]]


def _as_bytes(values: np.ndarray) -> bytes:
    if values.dtype.kind == "U":  # whose width grows with the longest
        return "\0".join([*values.tolist(), ""]).encode(errors="surrogatepass")
    return values.tobytes()
