"""A chunk that was never written is blank data only where its written neighbours say so."""

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.cli import main
from dasksub.data.inputs import open_samples
from dasksub.data.labels import open_labels
from tests.stores import read_all, write

RNG = np.random.default_rng(0)
X = 1 + RNG.random((600, 12))
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def labels_in(store, **reading):
    labels = open_labels(store, open_samples(X), **reading)
    return labels.classes[labels.codes]


@given(st.data())
def test_any_lost_chunk_of_dense_data_is_refused(data):
    chunks = data.draw(st.tuples(st.sampled_from([50, 150, 600]), st.sampled_from([3, 4, 12])))
    axis, sharded = data.draw(st.integers(0, 1)), data.draw(st.booleans())
    down, across = (
        data.draw(st.integers(0, n // c - 1)) * c for n, c in zip(X.shape, chunks, strict=True)
    )
    values = X.copy()
    values[down : down + chunks[0], across : across + chunks[1]] = 0
    values, stored = (values.T, chunks[::-1]) if axis else (values, chunks)
    array = zarr.create_array(
        {}, data=values, chunks=stored, shards=values.shape if sharded else None
    )
    with pytest.raises(InputError, match=f"rows {down} to {down + chunks[0] - 1}, as if half"):
        read_all(array, sample_axis=axis)
    accepted = read_all(array, sample_axis=axis, allow_missing_chunks=True)
    assert_array_equal(accepted, values.T if axis else values)


def test_a_half_written_shard_is_refused_on_workers_too(tmp_path, anywhere):
    array = zarr.create_array(
        tmp_path / "x", shape=X.shape, dtype="f8", chunks=(50, 12), shards=(300, 12)
    )
    array[:350] = X[:350]
    with pytest.raises(InputError, match="rows 350 to 599"):
        read_all(tmp_path / "x", anywhere)


def test_zeros_that_were_written_in_a_shard_are_data():
    values = X * (np.arange(600) < 300)[:, None]
    config = {"write_empty_chunks": True}
    array = zarr.create_array({}, data=values, chunks=(50, 6), shards=(200, 12), config=config)
    assert_array_equal(read_all(array), values)


def test_a_lost_chunk_of_sparse_counts_is_refused():
    counts = RNG.poisson(0.1, X.shape)
    counts[200:400, 6:] = 0
    with pytest.raises(InputError, match="part of rows 200 to 399"):
        read_all(zarr.array(counts, chunks=(200, 6)))


def test_a_band_that_was_never_written_is_refused():
    cube = zarr.zeros((12, 30, 20), chunks=(1, 10, 20))
    cube[:11] = X.T.reshape(12, 30, 20)[:11]
    with pytest.raises(InputError, match="no data for part of rows"):
        read_all(cube, sample_axis=(1, 2))


@pytest.mark.parametrize("border", [4, 5])
def test_blank_borders_of_images_are_data(border):
    images = np.pad(
        1 + RNG.random((60, 16 - 2 * border, 16 - 2 * border)), [(0, 0), *[(border,) * 2] * 2]
    )
    array = zarr.array(images, chunks=(20, 4, 4))
    assert array.nchunks_initialized == array.nchunks / 4
    assert_array_equal(read_all(array), images.reshape(60, -1))


@pytest.mark.parametrize("chunks", [(2000, 2, 2), (5000, 4, 7), (2500, 1, 28)])
def test_handwriting_is_read_in_any_chunks(real_data, chunks):
    images = real_data("mnist")["X"][:10_000]
    array = zarr.array(images, chunks=chunks)
    assert array.nchunks_initialized < array.nchunks or chunks[1] > 2
    assert_array_equal(read_all(array), images.reshape(len(images), -1))


def test_a_scenes_blank_corner_is_data():
    north, east = np.ogrid[:60, :40]
    scene = X.reshape(60, 10, 12).repeat(4, axis=1) * (north + east > 25)[..., None]
    array = zarr.array(scene, chunks=(10, 10, 12))
    assert array.nchunks_initialized < array.nchunks
    assert_array_equal(read_all(array, sample_axis=(0, 1)), scene.reshape(-1, 12))


def test_sorted_labels_may_lack_their_first_chunks_but_not_their_last():
    y = np.repeat([0, 1, 2], [430, 70, 100])
    array = zarr.array(y, chunks=(50,))
    assert_array_equal(labels_in(array), y)
    array[550:] = 0
    with pytest.raises(InputError, match="rows 550 to 599"):
        labels_in(array)


@pytest.mark.parametrize("y", [RNG.integers(0, 2, 600), RNG.integers(1, 4, 600)])
def test_a_lost_chunk_of_shuffled_labels_is_refused_and_the_advice_works(y):
    array = zarr.array(y, chunks=(200,))
    array[400:] = 0
    with pytest.raises(InputError, match=r"rows 400 to 599.*allow_missing_chunks=True"):
        labels_in(array)
    assert_array_equal(labels_in(array, allow_missing_chunks=True), array[:])


def test_our_own_store_may_lack_nothing_but_its_copy_may(tmp_path):
    dasksub.make_subspaces(600, 8, n_clusters=3, outliers=0, out=tmp_path / "ours")
    stored = xr.open_zarr(tmp_path / "ours").load()
    stored.drop_encoding().chunk(sample=70).to_zarr(tmp_path / "copy")
    assert not (tmp_path / "copy/y/c/0").exists()
    assert_array_equal(labels_in(tmp_path / "copy"), stored["y"])
    (tmp_path / "ours/y/c/0").unlink()
    with pytest.raises(InputError, match="damaged"):
        labels_in(tmp_path / "ours")


@pytest.mark.parametrize(("chunks", "written"), [((100, 12), 300), ((100, 4), 300), (None, 0)])
def test_half_written_hdf5_is_refused(tmp_path, chunks, written, anywhere):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("X", X.shape, X.dtype, chunks=chunks)[:written] = X[:written]
    with h5py.File(tmp_path / "x.h5") as file:
        with pytest.raises(InputError, match=f"rows {written} to 599"):
            read_all(file["X"], anywhere)
        rows = read_all(file, anywhere, allow_missing_chunks=True)
    assert_array_equal(rows, X * (np.arange(600) < written)[:, None])


def test_a_lost_coordinate_of_our_own_is_refused(tmp_path):
    signals = xr.DataArray(X, {"time": np.arange(600)}, ("time", "band"))
    model = dasksub.TwoDLPP(2, image_shape=(3, 4)).fit(X)
    model.transform(signals, out=tmp_path / "f")
    (tmp_path / "f/time/c/0").unlink()
    with pytest.raises(InputError, match="damaged"):
        dasksub.lrr(tmp_path / "f", out=tmp_path / "c")


def test_the_option_reaches_labels_on_the_command_line(tmp_path):
    zarr.create_group(tmp_path / "g")
    write(tmp_path / "g/X", X)
    write(tmp_path / "g/y", np.arange(600) // 200, chunks=(200,))
    command = ["fit", "crc", str(tmp_path / "g"), "--model", str(tmp_path / "m")]
    assert "--allow-missing-chunks" in CliRunner().invoke(main, command).output
    assert CliRunner().invoke(main, [*command, "--allow-missing-chunks"]).exit_code == 0
    assert dasksub.load(tmp_path / "m").classes_.tolist() == [0, 1, 2]


def test_a_copy_in_other_chunks_is_not_ours_though_it_has_our_codecs(tmp_path):
    dasksub.make_subspaces(600, 8, n_clusters=3, outliers=0, out=tmp_path / "ours")
    stored = xr.open_zarr(tmp_path / "ours").load()
    stored["y"].encoding["chunks"] = (70,)
    stored.to_zarr(tmp_path / "copy")
    assert not (tmp_path / "copy/y/c/0").exists()
    assert_array_equal(labels_in(tmp_path / "copy"), stored["y"])


def test_the_option_reaches_the_pictures(tmp_path):
    labels = write(tmp_path / "y", np.arange(600).reshape(30, 20) // 200, chunks=(10, 20))
    for picture in ["label-map"], ["confusion", "--truth", str(labels)]:
        command = ["plot", *picture, str(labels), "--out", str(tmp_path / f"{picture[0]}.png")]
        assert "--allow-missing-chunks" in CliRunner().invoke(main, command).output
        assert CliRunner().invoke(main, [*command, "--allow-missing-chunks"]).exit_code == 0


def test_leading_bands_that_were_lost_are_refused():
    cube = zarr.zeros((12, 30, 20), chunks=(3, 10, 10))
    cube[3:] = X.T.reshape(12, 30, 20)[3:]
    with pytest.raises(InputError, match="no data for part of rows"):
        read_all(cube, sample_axis=(1, 2))


def test_features_of_sparse_data_that_were_never_written_are_refused():
    counts = RNG.poisson(0.05, (600, 40)) * (np.arange(40) < 10)
    with pytest.raises(InputError, match="no data for part of rows"):
        read_all(zarr.array(counts, chunks=(200, 10)))


@pytest.mark.parametrize("size", [4, 8, 16])
def test_a_map_with_a_few_labelled_fields_is_read(size):
    truth = np.zeros((64, 48), "u1")
    truth[3:9, 5:11], truth[41:45, 21:31], truth[53:58, 37:43] = 1, 2, 3
    samples = open_samples(np.ones((64, 48, 2)), sample_axis=(0, 1))
    assert_array_equal(
        open_labels(zarr.array(truth, chunks=(size, size)), samples).codes, truth.ravel()
    )


def test_a_lost_chunk_of_an_index_is_refused(tmp_path):
    data = xr.Dataset({"X": (("sample", "band"), X)}, {"sample": np.arange(600)})
    data.to_zarr(tmp_path / "x", encoding={"sample": {"chunks": (100,)}})
    (tmp_path / "x/sample/c/3").unlink()
    with pytest.raises(InputError, match="sample has no data for rows 300 to 399"):
        dasksub.score(dasksub.CRC(0.1).fit(X, np.arange(600) % 2), tmp_path / "x")
