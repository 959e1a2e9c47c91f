import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from dasksub.data.inputs import open_source
from dasksub.data.zarr_source import ZarrSource
from dasksub.plot import sampling
from tests.stores import write

VALUES = np.arange(1, 3001).reshape(1000, 3)


@pytest.mark.parametrize("kind", ["numpy", "dask", "zarr"])
def test_rows_and_values_are_the_ones_chosen(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(sampling, "_RUN_BYTES", 500)
    stored = write(tmp_path / "x.zarr", VALUES, chunks=(170, 2))
    given = {"numpy": VALUES, "dask": da.from_array(VALUES, 170), "zarr": stored}[kind]
    source = open_source(given)
    pixels = open_source(given, sample_axis=(0, 1))
    rows, positions = sampling.choose(source, 50), sampling.choose(pixels, 80)[::-1]
    assert (len(set(rows)), len(set(positions))) == (50, 80)
    assert_array_equal(sampling.take(source, rows), VALUES[rows])
    assert_array_equal(sampling.take_values(pixels, positions), positions + 1)


def test_a_large_store_is_read_in_few_chunks_from_end_to_end(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "_READ_BYTES", 1)
    monkeypatch.setattr(sampling, "_RUN_BYTES", 1)
    monkeypatch.setattr(sampling, "_LEAST_CHUNKS", 5)
    source, reads, read = (
        open_source(write(tmp_path / "x", VALUES, chunks=(30, 3))),
        [],
        ZarrSource.read,
    )
    monkeypatch.setattr(ZarrSource, "read", lambda *a: reads.append(a[1] // 30) or read(*a))
    rows = sampling.choose(source, 100)
    assert_array_equal(sampling.take(source, rows), VALUES[rows])
    assert reads == [0, 8, 16, 25, 33]
