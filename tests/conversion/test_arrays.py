import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import xarray
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError

RANDOM = np.random.default_rng(0)
X, OTHER, Y = RANDOM.random((50, 7)), RANDOM.random((50, 4)), np.arange(50) % 3 + 1


def cell(*members):
    array = np.empty(len(members), object)
    array[:] = members
    return array


def save_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, chunks=True, compression="gzip")


def save_v73(path, **variables):
    """Lay the variables out as MATLAB's save -v7.3 does."""

    def put(group, name, value):
        kind = "double"
        if isinstance(value, dict):
            node, kind = group.create_group(name), "struct"
            for field, member in value.items():
                put(node, field, member)
        elif scipy.sparse.issparse(value):
            node, value = group.create_group(name), value.tocsc()
            node.update(data=value.data, ir=value.indices, jc=value.indptr.astype(np.uint64))
            node.attrs["MATLAB_sparse"] = value.shape[0]
        elif isinstance(value, str):
            node, kind = (
                group.create_dataset(name, data=[[ord(c)] for c in value], dtype="u2"),
                "char",
            )
        elif value.dtype == object:
            members = [put(refs, f"{name}{at}", member).ref for at, member in enumerate(value)]
            node, kind = group.create_dataset(name, data=[members], dtype=h5py.ref_dtype), "cell"
        else:
            node = group.create_dataset(name, data=np.atleast_2d(value).T)
        node.attrs["MATLAB_class"] = np.bytes_(kind)
        return node

    with h5py.File(path, "w", userblock_size=512) as file:
        refs = file.create_group("#refs#")
        for name, value in variables.items():
            put(file, name, value)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


SAVERS = {
    "a.npz": np.savez_compressed,
    "a.h5": save_hdf5,
    "v5.mat": lambda path, **arrays: scipy.io.savemat(path, arrays),
    "v73.mat": save_v73,
}


@pytest.fixture
def saved(tmp_path):
    def save(file, **arrays):
        SAVERS[file](tmp_path / file, **arrays)
        return tmp_path / file

    return save


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize("columns", [False, True])
def test_the_labels_say_which_way_the_samples_lie(saved, convert, small_batches, file, columns):
    found = convert(saved(file, measured=X.T if columns else X, s=Y.astype(float)))
    assert_array_equal(found["X"], X)
    assert found["y"].tolist() == Y.tolist()
    assert ("columns" if columns else "rows") in found["understood"]["orientation"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=12)
@given(
    shape=st.tuples(*[st.integers(2, 14)] * 3),
    axes=st.lists(st.integers(0, 2), min_size=1, max_size=2, unique=True).map(sorted),
    order=st.sampled_from("CF"),
    dtype=st.sampled_from(["u1", ">i2", "f4", "?"]),
    zipped=st.booleans(),
)
def test_any_layout_comes_back_samples_first(
    tmp_path, convert, small_batches, shape, axes, order, dtype, zipped
):
    values = np.asarray(np.random.default_rng(0).integers(0, 99, shape), dtype, order=order)
    path = tmp_path / ("x.npz" if zipped else "x.npy")
    (np.savez if zipped else np.save)(path, values)
    stored = convert(path, sample_axis=axes)["X"]
    assert_array_equal(stored, np.moveaxis(values, axes, range(len(axes))))
    assert stored.dtype == values.dtype.newbyteorder("=")


@pytest.mark.parametrize("file", ["v5.mat", "v73.mat"])
def test_matlab_cells_structs_and_sparse_matrices(saved, convert, small_batches, file):
    views = cell(X.T, scipy.sparse.csc_array(OTHER.T * (OTHER.T > 0.5)))
    words = cell(*(f"c{label}" for label in Y))
    found = convert(saved(file, set={"X": views, "gnd": words}))
    assert_array_equal(found["view0"], X)
    assert_array_equal(found["view1"], OTHER * (OTHER > 0.5))
    assert (found["y"].tolist(), found["view_names"]) == (words.tolist(), ["set.X{1}", "set.X{2}"])


def test_a_long_cell_array_holds_samples(saved, convert):
    images = RANDOM.random((50, 4, 3))
    assert_array_equal(convert(saved("v5.mat", faces=cell(*images), y=Y))["X"], images)


def test_matlab_images_are_flat_by_columns(saved, convert):
    images = RANDOM.random((50, 4, 3))
    path = saved("v5.mat", fea=images.mT.reshape(50, 12), gnd=Y)
    assert_array_equal(convert(path, image_shape=(4, 3))["X"], images)
    with pytest.raises(InputError, match="12 features are not 5 x 3"):
        convert(path, image_shape=(5, 3))


def test_stray_bytes_after_a_mat_file_are_reported_but_a_cut_one_is_refused(saved, convert):
    path = saved("v5.mat", y=Y, X=X)
    whole = path.read_bytes()
    path.write_bytes(whole + b"stray bytes")
    found = convert(path)
    assert_array_equal(found["X"], X)
    assert "last 11 bytes" in found["understood"]["left out"]
    path.write_bytes(whole[:-100])
    with pytest.raises(InputError, match="cut short"):
        convert(path)


def test_a_cube_and_its_map_keep_their_shape(saved, tmp_path):
    cube, classes = RANDOM.random((5, 9, 6)), np.arange(45).reshape(5, 9) % 3
    np.save(tmp_path / "map.npy", classes)
    path = saved("v5.mat", scene=np.moveaxis(cube, 2, 0))
    dasksub.convert(path, tmp_path / "out.zarr", labels=tmp_path / "map.npy", unlabelled=0)
    scene = xarray.open_zarr(tmp_path / "out.zarr")
    assert scene["X"].dims == ("sample_row", "sample_column", "feature")
    assert_array_equal(scene["X"], cube)
    assert_array_equal(scene["y"], np.where(classes == 0, -1, classes))


@pytest.mark.parametrize(
    ("file", "arrays", "message", "answer"),
    [
        ("v5.mat", {"X": X}, "which way.*--sample-axis 0", {"sample_axis": 0}),
        (
            "a.npz",
            {"train": X, "test": OTHER},
            "samples could be.*--variable",
            {"variable": "train"},
        ),
        ("a.npz", {"X": X, "a": Y, "b": Y[::-1]}, "labels could be a, b", {"labels": "a"}),
        ("a.npz", {"X": X, "y": Y[:-1]}, r"y \(49\) is not one class", {"labels": "none"}),
        ("a.npz", {"X": X, "y": X[:, 0]}, "not one class for each", {"labels": "none"}),
        ("a.npz", {"X": X, "y": Y.astype(object)}, "pickled", {"labels": Y}),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(saved, convert, file, arrays, message, answer):
    with pytest.raises(InputError, match=message):
        convert(saved(file, **arrays))
    assert_array_equal(convert(saved(file, **arrays), **answer)["X"], X)


def test_one_hot_labels_numbered_views_and_names(saved, convert):
    found = convert(saved("a.npz", X2=OTHER, X1=X, Y=np.eye(4)[Y], class_names=list("abc")))
    assert_array_equal(found["view1"], OTHER)
    assert (found["y"].tolist(), found["class_names"]) == (Y.tolist(), list("abc"))


def test_classes_saved_as_a_column_do_not_pass_for_a_feature(saved, convert):
    path = saved("a.npz", table=np.column_stack([X, Y]), is_train=Y > 1)
    with pytest.raises(InputError, match=r"column 7 may hold the labels.*--labels 7"):
        convert(path)
    found = convert(path, labels="7")
    assert_array_equal(found["X"], X)
    assert found["y"].tolist() == Y.tolist()


def test_classes_in_the_last_row_or_in_sorted_order_are_found(saved, convert):
    path = saved("v5.mat", table=np.column_stack([X, Y]).T)
    with pytest.raises(InputError, match="column 7 may hold the labels"):
        convert(path, sample_axis=1)
    assert_array_equal(convert(path, sample_axis=1, labels=-1)["X"], X)
    pixels = np.random.default_rng(0).integers(0, 256, (9000, 5))
    with pytest.raises(InputError, match="column 5 may hold the labels"):
        convert(saved("a.npz", table=np.column_stack([pixels, np.arange(9000) // 3000])))


def test_no_column_leaves_a_matrix_unasked(saved, convert):
    path = saved("a.npz", X=np.column_stack([np.arange(len(X)), X, Y]), y=Y)
    found = convert(path, keep=-1)
    assert found["X"].shape == (50, 9)
    assert "column 0 are features" in found["understood"]["check"]
    assert_array_equal(convert(path, ignore=[0, -1])["X"], X)


def test_homogeneous_coordinates_lose_their_ones(saved, convert):
    tracks = RANDOM.random((50, 6, 2))
    x = np.concatenate([tracks, np.ones((50, 6, 1))], axis=2).transpose(2, 0, 1)
    assert_array_equal(convert(saved("v5.mat", x=x, s=Y))["X"], tracks.reshape(50, 12))


def test_packed_hdf5_is_unpacked(saved, convert):
    path = saved("a.h5", X=np.arange(6, dtype=np.int16).reshape(3, 2))
    with h5py.File(path, "r+") as file:
        file["X"].attrs["scale_factor"] = 0.5
    assert_array_equal(convert(path)["X"], np.arange(6).reshape(3, 2) / 2)


def test_sparse_matrices_have_a_limit(tmp_path, convert):
    scipy.sparse.save_npz(tmp_path / "s.npz", scipy.sparse.coo_array(X))
    assert_array_equal(convert(tmp_path / "s.npz")["X"], X)
    scipy.sparse.save_npz(tmp_path / "s.npz", scipy.sparse.coo_array((10**6, 10**6)))
    with pytest.raises(InputError, match="GiB when dense"):
        convert(tmp_path / "s.npz", dense=True)


def test_a_cast_never_overflows(saved, convert):
    assert convert(saved("a.npz", X=X), dtype=np.float32)["X"].dtype == np.float32
    with pytest.raises(InputError, match="too large for float32"):
        convert(saved("a.npz", X=X * 1e300), dtype="float32")


def test_shuffled_ids_in_a_labelled_matrix_are_named(tmp_path, convert):
    np.savez(tmp_path / "x.npz", X=np.c_[np.random.default_rng(0).permutation(50), X], y=Y)
    assert "column 0" in convert(tmp_path / "x.npz")["understood"]["check"]


def test_a_text_file_of_labels_has_one_column(tmp_path, convert):
    np.save(tmp_path / "cube.npy", X.reshape(5, 10, 7))
    np.savetxt(tmp_path / "map.txt", Y.reshape(5, 10))
    with pytest.raises(InputError, match=r"labels=numpy\.loadtxt"):
        convert(tmp_path / "cube.npy", labels=tmp_path / "map.txt")
    found = convert(tmp_path / "cube.npy", labels=np.loadtxt(tmp_path / "map.txt"))
    assert_array_equal(found["y"], Y.reshape(5, 10))
    np.save(tmp_path / "x.npy", X)
    (tmp_path / "y.txt").write_text("".join(f"s{at} cat\n" for at in range(50)))
    with pytest.raises(InputError, match="one column"):
        convert(tmp_path / "x.npy", labels=tmp_path / "y.txt")


def test_labels_stored_as_bytes_are_utf8(tmp_path, convert):
    names = np.array(["grün", "rot", "blau"])[Y - 1]
    save_hdf5(tmp_path / "x.h5", X=X, y=np.char.encode(names, "utf-8"))
    assert_array_equal(convert(tmp_path / "x.h5")["y"], names)


def test_either_byte_order_is_read(tmp_path, convert):
    save_hdf5(tmp_path / "a.h5", X=X.astype(">f8"), y=Y.astype(">i4"))
    found = convert(tmp_path / "a.h5")
    assert_array_equal(found["X"], X)
    assert_array_equal(found["y"], Y)


def test_axes_out_of_order_are_not_sorted_in_silence(saved, convert):
    with pytest.raises(InputError, match="--sample-axis 0,1"):
        convert(saved("a.npz", X=X.reshape(5, 10, 7)), sample_axis=(1, 0))


@pytest.mark.parametrize("axes", [(0,), (2,), (0, 1), (0, 2), (1, 2)])
def test_a_matlab_73_cube_is_read_along_any_axes(saved, convert, small_batches, axes):
    cube = X.reshape(5, 10, 7)
    found = convert(saved("v73.mat", X=cube), sample_axis=axes)
    assert_array_equal(found["X"], np.moveaxis(cube, axes, range(len(axes))))


def test_an_npz_streams_along_its_slowest_axis(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksub.conversion.variables.Streamed.whole", None)
    for values, axis in (X, 0), (np.asfortranarray(X.T), 1):
        np.savez_compressed(tmp_path / "x.npz", X=values)
        group = dasksub.convert(tmp_path / "x.npz", tmp_path / f"{axis}", sample_axis=axis)
        assert_array_equal(group["X"], X)
