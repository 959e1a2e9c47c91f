"""A sparse matrix in Zarr, laid out as AnnData does: a group of `data`, `indices` and `indptr`."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import zarr

from dasksub.data.identity import digest
from dasksub.data.location import Location
from dasksub.data.matrices import Matrix, require_pointers, sparse_dtype, sparse_rows
from dasksub.data.nodes import encoding_of
from dasksub.data.source import Entries, ReadableSource, Source
from dasksub.data.zarr_source import ZarrSource, from_zarr
from dasksub.errors import InputError

# The axis along which each layout can be cut.
_AXES = {"csr_matrix": 0, "csc_matrix": 1}


@dataclass(frozen=True, kw_only=True)
class SparseZarrSource(ReadableSource):
    values: ZarrSource = field(repr=False)
    indices: ZarrSource = field(repr=False)
    pointers: ZarrSource = field(repr=False)

    @property
    def on_driver(self) -> bool:  # type: ignore[override]
        return self.values.on_driver

    @property
    def grain(self) -> int:
        """About the rows in a chunk, though chunks end anywhere in a row."""
        return max(1, self.values.grain * self.n_rows // max(1, self.values.n_rows))

    @property
    def read_overhead(self) -> int:
        return max(part.read_overhead for part in (self.values, self.indices, self.pointers))

    def fingerprint(self) -> str | None:
        files = super().fingerprint()
        return files and digest(files, self.values.path.path, self.values.allow_missing_chunks)

    def read(self, start: int, stop: int) -> Matrix:
        pointers = _run(self.pointers, start, stop + 1).astype(np.int64)
        first, last = int(pointers[0]), int(pointers[-1])
        if first < 0 or last > self.values.n_rows or (np.diff(pointers) < 0).any():
            raise InputError(f"{self.name} has been replaced since it was opened")
        values, indices = (_run(part, first, last) for part in (self.values, self.indices))
        return sparse_rows(values, indices, pointers - first, self.n_features, self.name, start)


def is_sparse_group(node: Any) -> bool:
    return isinstance(node, zarr.Group) and encoding_of(node) in _AXES


def from_sparse_group(group: zarr.Group, axis: int, allow_missing_chunks: bool) -> Source:
    """It reads all of `indptr`, to check it and to count the entries."""
    location = Location.of_store(group.store_path)
    name, shape = str(location or "the sparse matrix"), group.attrs.get("shape")
    if not (isinstance(shape, list | tuple) and list(map(type, shape)) == [int, int]):
        raise InputError(f"{name} is a sparse matrix, but its shape attribute is {shape!r}")
    if axis != _AXES[encoding_of(group)]:
        raise InputError(
            f"{name} is stored feature by feature ({'CSR' if axis else 'CSC'}), so no sample can "
            "be read without reading it all: `dasksub convert` rewrites it by samples, or load it "
            "with anndata.read_zarr if it fits in memory"
        )
    values = _part(group, name, "data", "biufc", allow_missing_chunks)
    indices = _part(group, name, "indices", "iu", allow_missing_chunks)
    pointers = _part(group, name, "indptr", "iu", allow_missing_chunks or not values.n_rows)
    if values.n_rows != indices.n_rows:
        raise InputError(f"{name} has {values.n_rows} values, but {indices.n_rows} indices")
    n_rows, width = (int(str(shape[at])) for at in (axis, 1 - axis))
    starts = _run(pointers, 0, pointers.n_rows)
    require_pointers(starts, n_rows, values.n_rows, name)
    return SparseZarrSource(
        shape=(n_rows, width),
        dtype=sparse_dtype(values.dtype),
        name=name,
        locations=(location,) if location else (),
        entries=Entries.of(starts),
        values=values,
        indices=indices,
        pointers=pointers,
    )


def _part(group: zarr.Group, name: str, part: str, kinds: str, lenient: bool) -> ZarrSource:
    array = group.get(part)
    if not isinstance(array, zarr.Array):
        raise InputError(f"{name} is a sparse matrix, but lacks its array {part}")
    if array.ndim != 1 or array.dtype.kind not in kinds:
        what = "integers" if kinds == "iu" else "numbers"
        raise InputError(
            f"{name}/{part} must be a list of {what}, but is {array.dtype} of shape {array.shape}"
        )
    source = from_zarr(array, 0, lenient, None)
    assert isinstance(source, ZarrSource)
    return replace(source, name=f"{name}/{part}", row_word="entries")


def _run(part: ZarrSource, start: int, stop: int) -> np.ndarray:
    return part.read(start, stop).ravel() if stop > start else np.zeros(0, part.dtype)
