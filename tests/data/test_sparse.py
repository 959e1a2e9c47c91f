"""Sparse matrices and AnnData as sources, and their rows in the engine."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from hypothesis import given
from hypothesis import strategies as st

from dasksub import InputError
from dasksub.data.checksums import row_checksums
from dasksub.data.inputs import open_samples
from dasksub.data.labels import open_labels
from dasksub.data.matrices import as_dense, canonical, is_sparse
from dasksub.data.source import rows_between
from dasksub.data.values import unusable
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs, Reduction
from dasksub.linalg.dense import TILE_VALUES, row_norms, tiles, unit_rows
from dasksub.linalg.products import product, transposed_product

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated")


def counts(n=300, d=40, density=0.2, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    dense = (rng.integers(1, 9, (n, d)) * (rng.random((n, d)) < density)).astype(dtype)
    dense[::7], dense[:, ::5] = 0, 0
    return dense


X = counts()
CSR = scipy.sparse.csr_array(X)
CELLS, GENES = [f"cell{i}" for i in range(300)], [f"gene{i}" for i in range(40)]
KINDS = np.array(["B", "NK", "T"])[np.arange(300) % 3]


def stored(path, chunk=200, kind="csr_matrix", shape=X.shape, **parts):
    marks = {"encoding-type": kind, "encoding-version": "0.1.0", "shape": shape}
    group = zarr.open_group(path).create_group("X", attributes=marks)
    for name in "data", "indices", "indptr":
        values = parts.get(name, getattr(CSR, name))
        group.create_array(name, data=values, chunks=(chunk // 4 if name == "indptr" else chunk,))
    return path


def annotated():
    obs = pd.DataFrame({"kind": pd.Categorical(KINDS)}, CELLS)
    obs["batch"] = pd.array(np.arange(300) % 2, "Int64")
    return anndata.AnnData(
        CSR, obs, pd.DataFrame(index=GENES), layers={"twice": 2 * CSR}, obsm={"few": X[:, :3]}
    )


@pytest.fixture(scope="module", params=[(2, False), (3, False), (3, True)])
def cells(request, tmp_path_factory):
    path, data = tmp_path_factory.mktemp("cells") / "cells.zarr", annotated()
    data.raw = data
    zarr_format, numbered = request.param
    layout = {"compat": anndata.WriteFeatures.INDEXED_KEYS} if numbered else {}
    anndata.io.write_elem(zarr.open_group(path, zarr_format=zarr_format), "/", data, **layout)
    return path


def kinds_of(block, _):
    return int(is_sparse(block.rows))


def rows_of(data, client=None, **reading):
    source = open_samples(data, **reading)
    with Engine(source, client=client, title="test") as engine:
        blocks = engine.blocks(Needs(sparse=True), block_rows=70)
        rows = blocks.take(np.arange(source.n_rows))
    assert is_sparse(rows) == source.is_sparse
    assert not source.is_sparse or (rows.has_canonical_format and rows.data.all())
    return as_dense(rows)


@pytest.mark.parametrize("kind", ["csr_matrix", "csc_array", "coo_array", "lil_matrix"])
def test_scipy_matrices_and_dask_arrays_of_them_are_sparse_rows(kind):
    make = getattr(scipy.sparse, kind)
    for data in make(X), da.from_array(X, (110, 25)).map_blocks(make):
        assert open_samples(data).is_sparse
        np.testing.assert_array_equal(rows_of(data), X)
        np.testing.assert_array_equal(rows_of(data, sample_axis=1), X.T)
        np.testing.assert_array_equal(rows_of(rows_between(open_samples(data), 9, 200)), X[9:200])


def test_each_matrix_of_a_store_has_its_names(cells):
    for name, values, genes in [
        ("", X, GENES),
        ("X", X, GENES),
        ("raw/X", X, GENES),
        ("layers/twice", 2 * X, GENES),
        ("obsm/few", X[:, :3], None),
    ]:
        source = open_samples(cells / name)
        np.testing.assert_array_equal(rows_of(source), values)
        assert source.coordinates()["sample"].decoded().tolist() == CELLS
        assert genes == (None if source.feature_names is None else list(source.feature_names))


def test_an_anndata_object_has_its_names(cells):
    for data in annotated(), annotated()[:300], anndata.experimental.read_lazy(cells):
        source = open_samples(data)
        np.testing.assert_array_equal(rows_of(source), X)
        assert source.coordinates()["sample"].decoded().tolist() == CELLS
        assert list(source.feature_names) == GENES
    assert open_samples(anndata.AnnData(CSR)).feature_names is None


def test_a_column_of_a_store_gives_labels_by_the_cells_names(cells):
    labels = open_labels(cells / "obs/kind", open_samples(annotated()[::-1]))
    assert labels.classes[labels.codes].tolist() == KINDS[::-1].tolist()
    labels = open_labels(cells / "obs/batch", open_samples(cells))
    assert labels.classes[labels.codes].tolist() == [0, 1] * 150


def test_a_cell_with_no_category_is_unlabelled(tmp_path):
    column = pd.Categorical(np.where(KINDS == "NK", None, KINDS))
    anndata.io.write_elem(zarr.open_group(tmp_path), "kind", column)
    labels = open_labels(tmp_path / "kind", open_samples(X))
    assert (labels.classes.tolist(), labels.counts.tolist()) == (["B", "T"], [100, 100])


def test_labels_may_lie_beside_a_sparse_matrix(tmp_path):
    zarr.open_group(stored(tmp_path)).create_array("y", data=np.arange(300) % 3)
    assert open_labels(None, open_samples(tmp_path), tmp_path).counts.tolist() == [100] * 3


def test_only_a_job_that_asks_is_given_sparse_rows(tmp_path, anywhere):
    source, draws = open_samples(stored(tmp_path)), []
    for sparse in True, False:
        with Engine(source, client=anywhere, title="test") as engine:
            blocks = engine.blocks(Needs(sparse=sparse), cache=True, block_rows=100)
            assert blocks.reduce(Reduction("kinds", kinds_of)) == 3 * sparse
            draws.append(as_dense(blocks.sample(50, 0)))
    np.testing.assert_array_equal(*draws)


def test_blocks_are_planned_by_their_entries_or_else_are_short():
    wide = scipy.sparse.random_array((20_000, 500_000), density=1e-5, rng=0, format="csr")
    with Engine(open_samples(wide), title="test") as engine:
        assert engine.data_bytes < 2e6
        assert engine.blocks(Needs(sparse=True)).plan.n_blocks <= 2
        assert engine.blocks(Needs()).plan.block_rows * 8 * 500_000 <= 64 << 20
    assert next(tiles(wide))[1].size <= TILE_VALUES


def test_the_plan_allows_for_the_fullest_rows():
    rows = scipy.sparse.csr_array(np.ones((1024, 50)))
    rows.resize(50_000, 50)
    assert open_samples(rows).row_bytes >= 50 * 12


def test_unsorted_repeated_and_long_indices_are_ordinary(tmp_path):
    indices = np.array([3, 0, 3, 2, 2, 1], np.uint64)
    parts = {"data": np.array([1, 2, 4, 5, -5, 0], ">f2"), "indptr": np.array([0, 3, 3, 6])}
    expected = [[2, 0, 0, 5], [0] * 4, [0] * 4]
    assert rows_of(stored(tmp_path, shape=(3, 4), indices=indices, **parts)).tolist() == expected
    given = scipy.sparse.csr_array((parts["data"].astype(float), indices, parts["indptr"]), (3, 4))
    assert rows_of(given).tolist() == expected
    assert given.indices.tolist() == indices.tolist()


def changed(values, at, value):
    values = values.copy()
    values[at] = value
    return values


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"indices": changed(CSR.indices, CSR.indptr[200], 40)}, "index 40 in row 200, out of"),
        ({"indices": changed(CSR.indices, 0, -1)}, "index -1 in row 1, out of range"),
        ({"indices": CSR.indices[:-1]}, "values, but .* indices"),
        ({"indices": CSR.data}, "indices must be a list of integers"),
        ({"indptr": changed(CSR.indptr, 100, 5)}, "broken indptr: row 99 starts at"),
        ({"indptr": changed(CSR.indptr, -1, 10**9)}, "broken indptr: it ends at"),
        ({"indptr": CSR.indptr[:-1]}, "broken indptr: it has 300 values"),
        ({"indptr": CSR.indptr + 1}, "broken indptr: it starts at 1"),
        ({"data": changed(CSR.data, CSR.indptr[200], np.nan)}, "NaN in row 200"),
        ({"shape": None}, "its shape attribute is None"),
        ({"kind": "csc_matrix"}, r"\(CSC\).* `dasksub convert`"),
    ],
)
def test_a_damaged_store_gets_one_line(tmp_path, damage, message):
    with pytest.raises(InputError, match=message) as caught:
        rows_of(stored(tmp_path, **damage))
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("chunk", [0, 2])
@pytest.mark.parametrize("name", ["data", "indices", "indptr"])
def test_a_lost_chunk_is_named(tmp_path, name, chunk):
    (stored(tmp_path) / f"X/{name}/c/{chunk}").unlink()
    with pytest.raises(InputError, match=f"X/{name} has no data for entries"):
        rows_of(tmp_path)


def test_columns_on_disk_are_the_rows_of_the_transpose(tmp_path):
    path = stored(tmp_path, kind="csc_matrix", shape=X.shape[::-1])
    np.testing.assert_array_equal(rows_of(path, sample_axis=1), X)


def test_a_damaged_matrix_in_memory_is_refused():
    for matrix in CSR.copy(), CSR.tocsc():
        matrix.indices[5] = 1000
        with pytest.raises(InputError, match="index 1000"):
            open_samples(matrix)


@given(st.integers(0, 99), st.sampled_from([0, 0.1, 1]), st.sampled_from(["f4", "f8", "u1", "?"]))
def test_helpers_agree_on_sparse_and_dense_rows(seed, density, dtype):
    dense = counts(30, 17, density, seed, dtype)
    rows, rng = canonical(dense), np.random.default_rng(seed)
    right, left = rng.random((17, 5)), rng.random((30, 5))
    np.testing.assert_allclose(product(rows, right), dense @ right)
    np.testing.assert_allclose(transposed_product(rows, left), dense.T @ left)
    np.testing.assert_allclose(row_norms(rows), row_norms(dense))
    np.testing.assert_allclose(unit_rows(rows).toarray(), unit_rows(dense.astype(float)), 1e-6)
    np.testing.assert_array_equal(np.vstack([tile for _, tile in tiles(rows, size=7)]), dense)
    np.testing.assert_array_equal(row_checksums([rows], 3), row_checksums([dense], 3))


@given(st.lists(st.sampled_from([np.nan, np.inf, 1e20, 3.14159e17, 1e13]), max_size=9))
def test_the_same_values_are_unusable_in_sparse_rows(values):
    dense = counts(9, 6, 0.5)
    dense.flat[np.random.default_rng(len(values)).choice(54, len(values), False)] = values
    np.testing.assert_array_equal(as_dense(unusable(canonical(dense))), unusable(dense))
