import itertools

import numpy as np
import pytest
import scipy.sparse

import dasksub


def sparse_members(group):
    """Those in AnnData's layout, as the plain layout would hold them."""
    found = {}
    for name, member in group.groups():
        if "indptr" in member:
            parts = tuple(member[part][:] for part in ("data", "indices", "indptr"))
            found[name] = scipy.sparse.csr_array(parts, member.attrs["shape"]).toarray()
    if "obs/y" in group:
        known = group["obs/y/categories"][:]
        blank = np.array([-1 if known.dtype.kind == "i" else ""], known.dtype)
        found["y"] = np.append(known, blank)[group["obs/y/codes"][:]]
    return found


@pytest.fixture
def convert(tmp_path):
    """Converts to a new store each time, and gives its arrays and attributes by name."""
    serial = itertools.count()

    def run(source, **options):
        group = dasksub.convert(source, tmp_path / f"{next(serial)}.zarr", quiet=True, **options)
        arrays = {name: array[:] for name, array in group.arrays()}
        return {**group.attrs, **arrays, **sparse_members(group)}

    return run


@pytest.fixture
def small_batches(monkeypatch):
    """Read in several batches, which do not line up with the chunks."""
    monkeypatch.setattr("dasksub.conversion.store.CHUNK_BYTES", 1000)
    monkeypatch.setattr("dasksub.conversion.samples.BATCH_BYTES", 1700)
    monkeypatch.setattr("dasksub.conversion.entries.RUN_ENTRIES", 40)
    monkeypatch.setattr("dasksub.conversion.entries._FENCE", 3)
    monkeypatch.setattr("dasksub.conversion.readers.sparse_text._BLOCK_CHARACTERS", 300)
    monkeypatch.setattr("dasksub.conversion.readers.text._HEAD_CHARACTERS", 100)
    monkeypatch.setattr("dasksub.conversion.readers.text._BLOCK_CHARACTERS", 700)
