import itertools

import pytest

import dasksub


@pytest.fixture
def convert(tmp_path):
    """Converts to a new store each time, and gives its arrays and attributes by name."""
    serial = itertools.count()

    def run(source, **options):
        group = dasksub.convert(source, tmp_path / f"{next(serial)}.zarr", quiet=True, **options)
        return {**group.attrs, **{name: array[:] for name, array in group.arrays()}}

    return run


@pytest.fixture
def small_batches(monkeypatch):
    """Read in several batches, which do not line up with the chunks."""
    monkeypatch.setattr("dasksub.conversion.store.CHUNK_BYTES", 1000)
    monkeypatch.setattr("dasksub.conversion.samples.BATCH_BYTES", 1700)
    monkeypatch.setattr("dasksub.conversion.readers.text._HEAD_CHARACTERS", 100)
    monkeypatch.setattr("dasksub.conversion.readers.text._BLOCK_CHARACTERS", 700)
