"""An h5py Dataset as rows. Workers open its file themselves."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dasksub.data import coordinates
from dasksub.data.axes import Axis, dims_of, first, sample_axes
from dasksub.data.chunked import ChunkedSource
from dasksub.data.decoding import FILLS, PACKING, decoded_dtype, packing_of
from dasksub.data.grids import as_grid
from dasksub.data.holes import Index
from dasksub.data.location import Location
from dasksub.data.source import Source
from dasksub.errors import InputError

# How netCDF-4 describes the stand-in for an axis that has no coordinate.
_NO_COORDINATE = b"This is a netCDF dimension but not a netCDF variable"


@dataclass(frozen=True, kw_only=True)
class Hdf5Source(ChunkedSource):
    dataset: Any = field(repr=False)  # None on a worker
    member: str

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return not self.locations

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "dataset": None}

    def fingerprint(self) -> str | None:
        file = super().fingerprint()
        return file and f"{file} {self.member}"

    def _stored_rows(self, start: int, stop: int) -> np.ndarray:
        if self.dataset:
            return self._rows_of(self.dataset, start, stop)
        if not self.locations:
            raise InputError(f"the file of {self.name} has been closed")
        import h5py

        with h5py.File(self.locations[0].url, "r") as file:
            return self._rows_of(file[self.member], start, stop)

    def _rows_of(self, dataset: Any, start: int, stop: int) -> np.ndarray:
        def is_written(index: Index) -> bool:
            if dataset.is_virtual:  # only its values can tell whether a source file is there
                return not grid.is_fill(grid.read(grid.slices(index))).all()
            if not dataset.chunks:
                return dataset.id.get_storage_size() > 0
            corner = self._as_stored(tuple(span.start for span in grid.slices(index)))
            return dataset.id.get_chunk_info_by_coord(corner).byte_offset is not None

        fill = dataset.fillvalue
        grid = self._grid(dataset, fill, is_written)
        rows = grid.read((slice(start, stop),))
        if dataset.chunks or dataset.is_virtual or not is_written((0,)):
            blank = (index for index, _ in grid.blank_chunks(rows, start))
            self._judge(grid, [index for index in blank if not is_written(index)])
        return rows


def from_hdf5(dataset: Any, axis: Axis, allow_missing_chunks: bool) -> Source:
    if not dataset:
        raise InputError("the file of this HDF5 dataset has been closed")
    dims, file = dims_of(dataset), dataset.file
    axes = sample_axes(axis, dataset.ndim, dims)
    attrs = {name: dataset.attrs[name] for name in PACKING if name in dataset.attrs}
    if dims and dataset.dtype.kind in "iuf" and dataset.dtype.itemsize > 1 and dataset.fillvalue:
        attrs.setdefault(
            "_FillValue", dataset.fillvalue
        )  # netCDF's default, which it leaves unsaid
    packing, shape = packing_of(attrs, dataset.shape, dataset.dtype, axes), dataset.shape
    # A file that is open for writing is locked against other processes.
    shared = file.mode == "r" and os.path.isfile(file.filename)
    features = [at for at in range(dataset.ndim) if at not in axes]
    found = _scales(dataset, features)
    source = Hdf5Source(
        shape=first(shape, axes[0]),
        dtype=decoded_dtype(dataset.dtype, dataset.ndim, packing),
        masked_dtype=dataset.dtype if any(name in attrs for name in FILLS) else None,
        name=f"{dataset.name} in {os.path.basename(file.filename)}",
        dims=dims and first(dims, axes[0]),
        feature_labels=coordinates.labels_along(found, [dims[at] for at in features])
        if dims
        else (),
        locations=(Location.of(file.filename),) if shared else (),
        coordinates=partial(_scales, dataset, axes),
        dataset=dataset,
        member=dataset.name,
        axis=axes[0],
        chunks=first(dataset.chunks, axes[0])
        if dataset.chunks
        else (1, *(max(n, 1) for n in first(shape, axes[0])[1:])),
        packing=packing,
        grid_axes=(0, *axes[1:]),
        allow_missing_chunks=allow_missing_chunks,
    )
    return as_grid(source, axes)


def _scales(dataset: Any, axes: Sequence[int]) -> coordinates.Coordinates:
    dims, found = dims_of(dataset), {}
    for at in axes:
        for scale in dataset.dims[at].values()[:1]:
            described = np.bytes_(scale.attrs.get("NAME", b""))
            if dims and not described.startswith(_NO_COORDINATE):
                names = (name for name in ("units", "calendar", *PACKING) if name in scale.attrs)
                attrs = coordinates.plain({name: np.ravel(scale.attrs[name])[0] for name in names})
                found[dims[at]] = coordinates.Coordinate((dims[at],), scale, attrs)
    return found
