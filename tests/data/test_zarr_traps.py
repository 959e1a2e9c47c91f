"""The ways in which Zarr reads wrong data without complaint."""

import shutil

import dask.array as da
import numpy as np
import pytest
import xarray as xr

from dasksub import InputError, make_subspaces
from dasksub.data.inputs import open_samples
from dasksub.data.location import Location, redact
from tests.stores import read_all, write

X = np.random.default_rng(0).random((400, 8))


@pytest.mark.parametrize(
    ("options", "lost"),
    [
        ({"chunks": (100, 8)}, ["c/2/0"]),
        ({"chunks": (100, 4)}, ["c/2/0", "c/2/1"]),
        ({"chunks": (10, 8), "shards": (100, 8)}, ["c/2/0"]),
        ({"chunks": (100, 8), "zarr_format": 2}, ["2.0"]),
        ({"chunks": (100, 8), "fill_value": np.nan}, ["c/2/0"]),
    ],
)
def test_a_half_copied_store_is_refused_by_row(options, lost, tmp_path, anywhere, small_blocks):
    path = write(tmp_path / "x", X, **options)
    for name in lost:
        (path / name).unlink()
    with pytest.raises(InputError, match=r"rows 200 to 299.*allow_missing_chunks=True"):
        read_all(path, anywhere)


def test_the_option_accepts_samples_that_were_never_written(tmp_path):
    values = X * (np.arange(400) >= 100)[:, None]
    path = write(tmp_path / "x", values, chunks=(100, 8))
    assert not (path / "c/0/0").exists()
    np.testing.assert_array_equal(read_all(path, allow_missing_chunks=True), values)


def test_blank_borders_and_written_zeros_are_data(tmp_path):
    bordered = X * (np.arange(8) >= 4)
    path = write(tmp_path / "border", bordered, chunks=(100, 4))
    assert not (path / "c/0/0").exists()
    np.testing.assert_array_equal(read_all(path), bordered)
    path = write(tmp_path / "zeros", 0 * X, chunks=(100, 8), config={"write_empty_chunks": True})
    assert not read_all(path).any()


def test_a_truncated_chunk_is_refused(tmp_path, anywhere):
    chunk = write(tmp_path / "x", X, chunks=(100, 8)) / "c/1/0"
    chunk.write_bytes(chunk.read_bytes()[:50])
    with pytest.raises(InputError, match="damaged or half copied in rows"):
        read_all(tmp_path / "x", anywhere)


def test_a_flipped_bit_in_one_of_our_stores_is_seen(tmp_path):
    make_subspaces(300, 16, out=tmp_path / "x")
    chunk = tmp_path / "x/X/c/0/0"
    content = bytearray(chunk.read_bytes())
    content[len(content) // 2] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match="checksum"):
        read_all(tmp_path / "x")


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize(
    "opener", [open_samples, lambda path: da.from_zarr(path / "X"), xr.open_zarr]
)
def test_a_store_that_workers_cannot_see_does_not_read_as_zeros(opener, tmp_path, client):
    xr.Dataset({"X": (("sample", "band"), X)}).to_zarr(tmp_path / "x")
    opened = opener(tmp_path / "x")
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(InputError, match=r"worker tcp://.* cannot see"):
        read_all(opened, client)


def test_a_store_in_the_drivers_memory_is_invisible_to_workers(client):
    write("memory://traps/x", X)
    np.testing.assert_array_equal(read_all("memory://traps/x"), X)
    with pytest.raises(InputError, match="cannot see memory://"):
        read_all("memory://traps/x", client)


def test_a_worker_that_joins_later_checks_the_store_itself(tmp_path):
    source = open_samples(write(tmp_path / "x", X))
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(InputError, match="cannot see"):
        source.read(0, 10)


def test_a_changed_store_is_read_afresh(tmp_path, client):
    for values in X, X + 1:
        np.testing.assert_array_equal(
            read_all(write(tmp_path / "x", values, overwrite=True), client), values
        )


def test_secrets_stay_out_of_names_and_messages():
    location = Location.of("https://me:hunter2@host/x.zarr?token=hunter2", {"key": "hunter2"})
    assert str(location) == "https://host/x.zarr"
    assert "hunter2" not in repr(location) + redact(f"could not get '{location.url}' in time")
