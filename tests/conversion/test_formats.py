"""Matrix Market, LIBSVM, ARFF, NetCDF, TIFF, and HDF5's conventions."""

import gzip

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import tifffile
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.datasets import dump_svmlight_file

from dasksub import InputError

X = np.random.default_rng(0).random((30, 5)).round(2) * (np.arange(150).reshape(30, 5) % 4 > 0)
Y = np.arange(30) % 3
CUBE = np.random.default_rng(0).integers(1, 9000, (6, 5, 7), np.uint16)


@pytest.mark.parametrize("name", ["m.mtx", "m.txt", "m.mtx.gz"])
def test_matrix_market_asks_which_way_the_samples_lie(tmp_path, convert, name):
    with (gzip.open if name.endswith("gz") else open)(tmp_path / name, "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(X.T))
    with pytest.raises(InputError, match="--sample-axis"):
        convert(tmp_path / name)
    assert_array_equal(convert(tmp_path / name, sample_axis=1)["X"], X)


@pytest.mark.parametrize("name", ["s", "s.txt", "s.libsvm"])
def test_libsvm_is_known_by_its_lines(tmp_path, convert, name):
    dump_svmlight_file(X, Y - 1, str(tmp_path / name), zero_based=False)
    found = convert(tmp_path / name)
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], Y - 1)


def test_arff_labels_lose_their_quotation_marks(tmp_path, convert):
    (tmp_path / "a.arff").write_text(
        "% trees\n@relation t\n@attribute 'leaf size' real\n@attribute wet {0,1}\n"
        "@attribute site {n,s}\n@attribute tree {ash,'red oak'}\n@data\n"
        "1.5,0,n,ash\n?,1,s,'red oak'\n{0 2.5,3 'red oak'}\n"
    )
    found = convert(tmp_path / "a.arff")
    assert_array_equal(found["X"], [[1.5, 0], [np.nan, 1], [2.5, 0]])
    assert found["y"].tolist() == ["ash", "red oak", "red oak"]
    assert found["feature_name"].tolist() == ["leaf size", "wet"]


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
def test_netcdf_is_decoded_and_its_coordinates_are_not_labels(tmp_path, convert, engine):
    values = np.where(CUBE > 500, CUBE / 4, np.nan)
    scene = xr.Dataset(
        {
            "radiance": (("band", "y", "x"), np.moveaxis(values, 2, 0)),
            "truth": (("x", "y"), Y.reshape(6, 5).T),
        },
        {"y": np.arange(6.0)[::-1], "band": np.arange(400.0, 407)},
    )
    packing = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    scene.to_netcdf(tmp_path / "s.nc", engine=engine, encoding={"radiance": packing})
    assert "y" not in convert(tmp_path / "s.nc", variable="radiance", sample_axis=("y", "x"))
    found = convert(tmp_path / "s.nc", labels="truth", sample_axis=("y", "x"))
    assert_array_equal(found["X"], values)
    assert_array_equal(found["y"], Y.reshape(6, 5))
    assert_array_equal(found["sample_row"], scene["y"])
    assert_array_equal(found["feature"], scene["band"])


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_the_pixels_of_a_geotiff_are_its_samples(tmp_path, convert, planar):
    def write(name, values, nodata, **options):
        tags = [(42113, "s", 0, str(nodata), True)]
        tifffile.imwrite(tmp_path / name, values, photometric=1, extratags=tags, **options)

    stored = CUBE if planar == "contig" else np.moveaxis(CUBE, 2, 0)
    write("s.tif", stored, CUBE[0, 0, 0], planarconfig=planar, compression="lzw")
    write("map.tif", Y.reshape(6, 5).astype(np.uint8), 2)
    assert_array_equal(
        convert(tmp_path / "s.tif")["X"], np.where(CUBE[0, 0, 0] == CUBE, np.nan, CUBE)
    )
    labels = convert(tmp_path / "s.tif", labels=tmp_path / "map.tif")["y"]
    assert_array_equal(labels.ravel(), np.where(Y == 2, -1, Y))


def test_the_pages_of_a_tiff_may_be_bands_or_images(tmp_path, convert):
    tifffile.imwrite(tmp_path / "s.tif", CUBE)
    with pytest.raises(InputError, match=r"--sample-axis 1,2"):
        convert(tmp_path / "s.tif")
    assert_array_equal(convert(tmp_path / "s.tif", sample_axis=0)["X"], CUBE)
    assert convert(tmp_path / "s.tif", sample_axis=(1, 2))["X"].shape == (5, 7, 6)


def test_hdf5_has_several_missing_values_and_a_scale_for_each_band(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = np.array([[2, -1], [-2, 4], [6, 8]], np.int16)
        file["X"].attrs.update(missing_value=[-1, -2], scale_factor=[0.5, 2.0])
    assert_array_equal(convert(tmp_path / "a.h5")["X"], [[1, np.nan], [np.nan, 8], [3, 16]])


@pytest.mark.parametrize("axes", [(0, 1), (1, 2)])
def test_a_cube_with_scales_may_be_as_wide_as_it_has_bands(tmp_path, convert, axes):
    cube, scales = CUBE[:, :, :5], np.arange(1.0, 6)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = np.moveaxis(cube, (0, 1), axes)
        file["X"].attrs["scale_factor"] = scales
    assert_array_equal(convert(tmp_path / "a.h5", sample_axis=axes)["X"], cube * scales)


@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_a_geotiff_is_scaled_alone_or_in_a_folder(tmp_path, convert, planar):
    notes = (
        '<GDALMetadata><Item name="SCALE" sample="1" role="scale">0.5</Item>'
        '<Item name="OFFSET" sample="2" role="offset">-3</Item></GDALMetadata>'
    )
    tags = [(42112, "s", 0, notes, True), (42113, "s", 0, str(CUBE[0, 0, 1]), True)]
    cube = CUBE[:, :, :5]
    stored = cube if planar == "contig" else np.moveaxis(cube, 2, 0)
    (path := tmp_path / "scenes/s.tif").parent.mkdir()
    tifffile.imwrite(path, stored, photometric=1, planarconfig=planar, extratags=tags)
    values = np.where(cube == CUBE[0, 0, 1], np.nan, cube) * [1, 0.5, 1, 1, 1] + [0, 0, -3, 0, 0]
    assert_array_equal(convert(path)["X"], values)
    assert_array_equal(convert(path.parent)["X"][0], values)


def test_hdf5_that_was_half_written_needs_the_option(tmp_path, convert):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", X.shape, X.dtype, chunks=(10, 5))[:20] = X[:20] + 1
    with pytest.raises(InputError, match="allow_missing_chunks"):
        convert(tmp_path / "a.h5")
    assert not convert(tmp_path / "a.h5", allow_missing_chunks=True)["X"][20:].any()


def test_the_matrix_and_the_table_of_anndata_convert_alone(tmp_path, convert):
    anndata = pytest.importorskip("anndata")
    cells = anndata.AnnData(scipy.sparse.csr_matrix(X), obsm={"X_umap": X[:, :2]})
    cells.obs["kind"] = Y
    cells.write_h5ad(tmp_path / "a.h5ad")
    data = anndata.read_h5ad(tmp_path / "a.h5ad")
    for source in data.X, data.to_df():
        found = convert(source, labels=data.obs["kind"])
        assert_array_equal(found["X"], X)
        assert_array_equal(found["y"], Y)
