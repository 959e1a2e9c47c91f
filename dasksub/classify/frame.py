"""The origin and the units in which linear DSL's hulls are written."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dasksub.classify.gallery import BATCH_VALUES, Gallery
from dasksub.data.matrices import as_dense, is_sparse
from dasksub.errors import InputError
from dasksub.linalg.dense import tiles
from dasksub.linalg.held import scale_features, squared_distances


@dataclass(frozen=True)
class Frame:
    """A row is multiplied by the scales, loses the centre, and is divided by the unit."""

    scales: np.ndarray | None  # only for a gallery that has no moments
    centre: np.ndarray | None  # the gallery's mean, unless that would make its rows dense
    unit: float  # the root of its total variance, or 1 if all samples are the same

    @classmethod
    def of(cls, gallery: Gallery, scales: np.ndarray | None) -> Frame:
        rows, moments = gallery.rows.of_classes(~gallery.summed), gallery.moments
        weights, mass = rows.weights_of(rows.places), gallery.masses.sum()
        runs = list(tiles(rows.values, size=max(1, BATCH_VALUES // rows.row_values), sparse=True))
        with np.errstate(all="ignore"):
            sums = (weights[span] @ tile for span, tile in runs)
            centre = scale_features(sum(sums, moments.counts @ moments.means) / mass, scales)
            total = np.einsum("cii", moments.scatters).sum()
            total += moments.counts @ np.square(moments.means - centre).sum(axis=1)
            for span, tile in runs:
                scaled = scale_features(tile.astype(np.float64), scales)
                total += weights[span] @ squared_distances(scaled, centre)
        if not total < 1e280:
            raise InputError("the samples are too long to square: rescale them")
        return cls(scales, None if rows.are_sparse else centre, float(np.sqrt(total / mass)) or 1.0)

    def moved(self, rows: Any) -> Any:
        return self.move((rows if self.centre is None else as_dense(rows)).astype(np.float64))

    def move(self, rows: Any) -> Any:
        """Float64 rows, in place."""
        scale_features(rows, self.scales)
        values = rows.data if is_sparse(rows) else rows
        if self.centre is not None:
            values -= self.centre
        values /= self.unit
        return rows
