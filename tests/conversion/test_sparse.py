"""Sparse matrices stay sparse, whatever holds them and in whatever order."""

import gzip
import json
import tracemalloc

import dask.array as da
import fsspec
import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import zarr
from click.testing import CliRunner
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.cli import main
from dasksub.data.inputs import open_source
from tests.conversion.test_arrays import cell, save_v73

COUNTS = np.random.default_rng(0).poisson(0.5, (30, 8))
CSR, Y = scipy.sparse.csr_array(COUNTS), np.arange(30) % 3
CELLS = [f"AAC{at}-1" for at in range(30)]
GENES = ["CD4", "NA", "TBCE", "TBCE", "a", "b", "c", "CD3_ab"]
BANNER = "%%MatrixMarket matrix coordinate"


def untidy(seed):
    """Entries in no order, some repeated, with empty rows and columns at both ends."""
    rng = np.random.default_rng(seed)
    shape, count = rng.integers(20, 60, 2), rng.integers(100, 300)
    places = tuple(rng.integers(1, length - 2, count) for length in shape)
    return scipy.sparse.coo_array((rng.integers(-3, 9, count) / 2, places), tuple(shape))


def as_stored(matrix, layout):
    """Compressed, with 64-bit indices and with its entries as they are."""
    major, minor = matrix.coords if layout == "csr" else matrix.coords[::-1]
    order, count = np.argsort(major, stable=True), matrix.shape[layout == "csc"]
    pointers = np.searchsorted(major[order], np.arange(count + 1))
    return {"data": matrix.data[order], "indices": minor[order].astype(int), "indptr": pointers}


def save_npz(path, matrix, layout, **changes):
    parts = as_stored(matrix, layout) | changes
    np.savez_compressed(path, format=layout, shape=matrix.shape, **parts)


def save_h5ad(path, matrix, layout, **changes):
    with h5py.File(path, "w") as file:
        file.create_group("X").update(as_stored(matrix, layout) | changes)
        file["X"].attrs.update({"encoding-type": f"{layout}_matrix", "shape": matrix.shape})


def save_zarr(path, matrix, layout, **changes):
    attrs = {"encoding-type": f"{layout}_matrix", "shape": list(map(int, matrix.shape))}
    group = zarr.open_group(path).create_group("X", attributes=attrs)
    for name, values in (as_stored(matrix, layout) | changes).items():
        group.create_array(name, data=values, chunks=(90,))


def save_libsvm(path, matrix):
    parts = as_stored(matrix, "csr")
    pairs = [f"{at + 1}:{v}" for at, v in zip(parts["indices"], parts["data"], strict=True)]
    lines = [" ".join(["+1", *line]) for line in np.split(pairs, parts["indptr"][1:-1])]
    path.write_text("\n".join(lines) + f" {matrix.shape[1]}:0\n")


SAVERS = {
    "csr.npz": lambda path, matrix: save_npz(path, matrix, "csr"),
    "csc.npz": lambda path, matrix: save_npz(path, matrix, "csc"),
    "coo.npz": scipy.sparse.save_npz,
    "bsr.npz": lambda path, matrix: scipy.sparse.save_npz(path, matrix.tobsr()),
    "csr.h5ad": lambda path, matrix: save_h5ad(path, matrix, "csr"),
    "csc.h5ad": lambda path, matrix: save_h5ad(path, matrix, "csc"),
    "csc.zarr": lambda path, matrix: save_zarr(path, matrix, "csc"),
    "v5.mat": lambda path, matrix: scipy.io.savemat(path, {"X": matrix}),
    "v73.mat": lambda path, matrix: save_v73(path, X=matrix),
    "a.mtx": scipy.io.mmwrite,
    "a.libsvm": save_libsvm,
}


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SAVERS)))
def test_untidy_entries_are_stored_as_tidy_rows(tmp_path, small_batches, seed, name, axis):
    matrix = untidy(2 * seed + axis)
    expected = scipy.sparse.csr_array(matrix.toarray().T if axis else matrix.toarray())
    SAVERS[name](tmp_path / name, matrix)
    options = {"sample_axis": axis, "labels": "none", "quiet": True}
    stored = dasksub.convert(tmp_path / name, tmp_path / "out", **options)["X"]
    assert stored.attrs["shape"] == list(expected.shape)
    for part in "data", "indices", "indptr":
        assert_array_equal(stored[part][:], getattr(expected, part))
    assert {path.name for path in tmp_path.iterdir()} == {name, "out"}


@pytest.mark.parametrize(
    ("name", "save", "layout"),
    [("a.npz", save_npz, "csr"), ("a.h5ad", save_h5ad, "csc"), ("a.zarr", save_zarr, "csc")],
)
@pytest.mark.parametrize(
    ("part", "at", "value", "words"),
    [
        ("indices", -1, 2**32 + 1, "index 4294967297 in row .* out of range"),
        ("indices", 0, -1, "index -1 in row .* out of range"),
        ("indptr", 4, 10**6, "broken indptr"),
        ("indptr", -1, 10**6, "broken indptr"),
    ],
)
def test_damage_gets_one_line_and_no_output(tmp_path, name, save, layout, part, at, value, words):
    values = as_stored(CSR.tocoo(), layout)[part]
    values[at] = value
    save(tmp_path / name, CSR.tocoo(), layout, **{part: values})
    with pytest.raises(InputError, match=rf"\A[^\n]*{words}[^\n]*\Z"):
        dasksub.convert(tmp_path / name, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_lost_chunk_of_the_source_is_refused(tmp_path, convert):
    save_zarr(tmp_path / "a.zarr", untidy(0), "csc")
    (tmp_path / "a.zarr/X/indices/c/1").unlink()
    with pytest.raises(InputError, match="indices has no data"):
        convert(tmp_path / "a.zarr/X")


def test_columns_are_turned_into_rows_in_less_memory_than_they_take(tmp_path, monkeypatch):
    monkeypatch.setattr("dasksub.conversion.entries.RUN_ENTRIES", 20_000)
    monkeypatch.setattr("dasksub.conversion.samples.BATCH_BYTES", 300_000)
    monkeypatch.setattr("dasksub.conversion.store.CHUNK_BYTES", 300_000)
    matrix = scipy.sparse.random_array((5000, 400), density=0.3, rng=0)
    save_h5ad(tmp_path / "a.h5ad", matrix, "csc")
    dasksub.convert(tmp_path / "a.h5ad", tmp_path / "imported", quiet=True)
    tracemalloc.start()
    dasksub.convert(tmp_path / "a.h5ad", tmp_path / "out", quiet=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 12 * matrix.nnz / 2
    assert (open_source(tmp_path / "out").read(0, 5000) != matrix).nnz == 0


def test_the_command_stores_a_plain_array_if_asked(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"fea": CSR.T, "gnd": Y})
    command = ["convert", str(tmp_path / "a.mat"), "--out", str(tmp_path / "out"), "--json"]
    facts = json.loads(CliRunner().invoke(main, command).stdout)
    assert facts["features"].endswith(f"sparse: {CSR.nnz} entries)")
    described = CliRunner().invoke(main, ["info", str(tmp_path / "out"), "--json"]).stdout
    assert json.loads(described)["sparse_entries"] == str(CSR.nnz)
    assert CliRunner().invoke(main, [*command, "--dense", "--overwrite"]).exit_code == 0
    group = zarr.open_group(tmp_path / "out", mode="r")
    assert sorted(group) == ["X", "y"]
    assert_array_equal(group["X"][:], COUNTS)


def test_the_options_for_columns_and_types_hold(convert):
    table = scipy.sparse.csr_array(np.column_stack([COUNTS, Y]))
    found = convert(table, labels=-1, ignore=0, unlabelled=2, dtype="float32")
    assert_array_equal(found["X"], np.float32(COUNTS[:, 1:]), strict=True)
    assert_array_equal(found["y"], np.where(Y == 2, -1, Y))
    assert convert(CSR, image_shape=(2, 4))["X"].shape == (30, 2, 4)
    assert "1 value(s)" in convert(scipy.sparse.csr_array([[0, np.nan]]))["understood"]["missing"]


def test_blocks_and_a_matrix_with_no_entries(convert):
    blocks = da.from_array(COUNTS, (7, 5)).map_blocks(scipy.sparse.csr_matrix)
    assert_array_equal(convert(blocks)["X"], COUNTS)
    assert_array_equal(convert(scipy.sparse.csr_array((3, 2)))["X"], np.zeros((3, 2)))


def test_each_view_stays_as_sparse_as_it_was(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"X": cell(CSR, COUNTS + 1.0), "y": Y})
    group = dasksub.convert(tmp_path / "a.mat", tmp_path / "out", quiet=True)
    assert (sorted(group.group_keys()), sorted(group.array_keys())) == (["view0"], ["view1", "y"])
    again = dasksub.convert(tmp_path / "out", tmp_path / "again", quiet=True)
    assert_array_equal(again["view0/data"][:], CSR.data)
    assert_array_equal(again["y"][:], Y)


@pytest.mark.parametrize("where", ["{}/out", "memory://{}/out"])
def test_overwrite_keeps_what_was_added_within_a_group(tmp_path, where):
    def again():
        return dasksub.convert(CSR, out, labels=Y, overwrite=True, quiet=True)

    out = where.format(tmp_path)
    again(), again()
    obs = zarr.open_group(f"{out}/obs", mode="r+")
    obs.create_array("leiden", data=Y)
    with pytest.raises(InputError, match="holds obs/leiden/c/0, which dasksub did not write"):
        again()
    filesystem, path = fsspec.url_to_fs(f"{out}/obs/leiden")
    filesystem.rm(path, recursive=True)
    obs.attrs["note"] = "mine"
    with pytest.raises(InputError, match="the attribute 'note' of obs"):
        again()


def test_a_changed_byte_of_the_output_is_noticed(tmp_path):
    dasksub.convert(CSR, tmp_path / "out", quiet=True)
    content = bytearray((chunk := tmp_path / "out/X/data/c/0").read_bytes())
    content[-8] ^= 1
    chunk.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        open_source(tmp_path / "out").read(0, 30)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{BANNER} pattern symmetric\n2 2 2\n1 1\n2 1", [[1, 1], [1, 0]]),
        (f"{BANNER} real skew-symmetric\n2 2 1\n2 1 3\n", [[0, -3], [3, 0]]),
        (f"\ufeff{BANNER} integer general\r\n%\r\n\r\n 1\t2 1\r\n1 2 1e+05\r\n\r\n", [[0, 10**5]]),
        ("%%MatrixMarket matrix array real general\n2 2\n1\n2\n3\n4\n", [[1, 3], [2, 4]]),
        ("-1 2:3 \n", [[0, 3]]),
        ("# from 0\n1 qid:3 2:5 0:1 # a note\n\n-1\n", [[1, 0, 5], [0, 0, 0]]),
    ],
)
def test_text_as_programs_write_it(tmp_path, convert, text, expected):
    (tmp_path / "a.txt").write_bytes(text.encode())
    assert_array_equal(convert(tmp_path / "a.txt", sample_axis=0)["X"], expected)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.mtx", "real general\n2 2 99\n" + "1 1 1\n" * 90 + "1 2 0,5\n", "line 93, '1 2 0,5'"),
        ("a.mtx", "real general\n2 2 2\n1 1 1\n0 1 1\n", "line 4, .* counting from 1"),
        ("a.mtx", "integer general\n2 2 1\n1 1 0.5\n", "line 3, .* whole numbers"),
        ("a.mtx", "real general\n2 2 3\n1 1 1\n", "cut short: it has 1 of 3"),
        ("a.mtx", "real general\n2 2\n1 1 1\n", "line 2 must give the matrix's size"),
        ("a.mtx", "complex general\n2 2 1\n1 1 1 1\n", "real numbers"),
        ("a.libsvm", "1 1:2\n" * 70 + "1,2 1:2\n", "line 71, '1,2 1:2', is not one number"),
        ("a.libsvm", "1 1:2\n1 1:2 3\n", "line 2"),
        ("a.libsvm", "1 1:2\n1 4294967297:1\n", "line 2, .* out of bounds"),
    ],
)
def test_a_bad_line_is_named(tmp_path, convert, small_batches, name, text, words):
    (tmp_path / name).write_text(f"{BANNER} {text}" if name == "a.mtx" else text)
    with pytest.raises(InputError, match=words):
        convert(tmp_path / name, sample_axis=0)


def save_tenx(folder, prefix="", suffix=".gz", lists="features", matrix=CSR.T, header=""):
    folder.mkdir(exist_ok=True)
    kinds = ["Gene Expression"] * 7 + ["Antibody Capture"]
    genes = (f"ENSG{at}\t{gene}\t{kinds[at]}" for at, gene in enumerate(GENES))
    opened = gzip.open if suffix else open
    with opened(folder / f"{prefix}matrix.mtx{suffix}", "wb") as file:
        scipy.io.mmwrite(file, matrix)
    for name, lines in ("barcodes", CELLS), (lists, genes):
        with opened(folder / f"{prefix}{name}.tsv{suffix}", "wt") as file:
            file.write(header + "\n".join(lines) + "\n")
    return folder


def save_tenx_h5(path, group, names):
    with h5py.File(path, "w") as file:
        file.create_group(group).update(as_stored(CSR.tocoo(), "csr"))
        file[group].update({"shape": (8, 30), "barcodes": np.bytes_(CELLS)})
        file[group][names] = np.bytes_(GENES)
    return path


@pytest.mark.parametrize(
    "save",
    [
        save_tenx,
        lambda path: save_tenx(path, suffix="", lists="genes", matrix=CSR),
        lambda path: save_tenx(save_tenx(path, "a_", matrix=CSR.T * 2), "b_") / "b_matrix.mtx.gz",
        lambda path: save_tenx_h5(path.with_suffix(".h5"), "matrix", "features/name"),
        lambda path: save_tenx_h5(path.with_suffix(".h5"), "GRCh38", "gene_names"),
    ],
)
def test_the_cells_of_10x_become_rows_with_their_names(tmp_path, save):
    dasksub.convert(save(tmp_path / "run"), tmp_path / "out", quiet=True)
    source = open_source(tmp_path / "out")
    assert_array_equal(source.read(0, 30).toarray(), COUNTS)
    assert source.coordinates()["sample"].decoded().tolist() == CELLS
    assert source.feature_names.tolist() == [*GENES[:3], "TBCE-1", *GENES[4:]]


def test_a_10x_folder_says_what_it_mixes_or_lacks(tmp_path, convert):
    found = convert(folder := save_tenx(tmp_path / "run"), ignore="CD3_ab")
    assert found["X"].shape == (30, 7)
    assert "Antibody Capture (1)" in found["understood"]["feature types"]
    with pytest.raises(InputError, match="31 barcodes: if a list has a header"):
        convert(save_tenx(folder, header="x\n"))
    (folder / "features.tsv.gz").write_bytes(gzip.compress(b"ENSG1,CD4\n" * 8))
    with pytest.raises(InputError, match="tabs between its columns"):
        convert(folder)
    (folder / "barcodes.tsv.gz").unlink()
    with pytest.raises(InputError, match=r"needs barcodes\.tsv"):
        convert(folder)
    with pytest.raises(InputError, match="several matrices"):
        convert(save_tenx(folder, "other_"))
