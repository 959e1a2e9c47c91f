"""What the real AnnData writes is read, and it reads what is written."""

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import dasksub
from dasksub import InputError
from dasksub.data.inputs import open_source
from dasksub.data.matrices import as_dense, is_sparse

anndata = pytest.importorskip("anndata")
pytestmark = pytest.mark.filterwarnings("error::anndata.OldFormatWarning")

X, CODES = dasksub.make_subspaces(60, 12, n_clusters=3, subspace_dim=2, outliers=0)
CELLS, GENES = [f"cell{at}" for at in range(60)], [f"gène{at}" for at in range(12)]
KINDS = np.array(["T", "B", "NK"], object)[CODES]
SOME = np.where(np.arange(60) % 7, KINDS, None)


def cells(form=scipy.sparse.csr_matrix):
    columns = {"kind": pd.Categorical(SOME), "y": X[:, 0], "batch": pd.array(CODES, "Int64")}
    data = anndata.AnnData(form(X), pd.DataFrame(columns, CELLS), pd.DataFrame(index=GENES))
    data.layers["counts"], data.obsm["X_umap"] = scipy.sparse.csc_matrix(2 * X), X[:, :2]
    return data


@pytest.fixture
def through(tmp_path):
    def run(source, **options):
        dasksub.convert(source, tmp_path / "out", overwrite=True, quiet=True, **options)
        return anndata.read_zarr(tmp_path / "out")

    return run


def assert_cells(found, values=X, labels=SOME):
    assert_array_equal(as_dense(found.X), values)
    assert (found.obs_names.tolist(), found.var_names.tolist()) == (CELLS, GENES)
    assert [None if pd.isna(label) else label for label in found.obs["y"]] == list(labels)


@pytest.mark.parametrize("form", [scipy.sparse.csr_matrix, scipy.sparse.csc_matrix, np.asarray])
def test_a_file_or_an_object_keeps_its_names_and_labels(tmp_path, through, form):
    cells(form).write_h5ad(tmp_path / "a.h5ad", compression="gzip")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    for source in tmp_path / "a.h5ad", cells(form), backed:
        assert_cells(found := through(source, labels="kind"))
        assert is_sparse(found.X) == (form is not np.asarray)
    backed.file.close()
    source = open_source(tmp_path / "out")
    assert source.coordinates()["sample"].decoded().tolist() == CELLS
    assert source.feature_names.tolist() == GENES


def test_a_store_by_columns_is_rewritten_as_its_refusal_says(tmp_path, through):
    cells(scipy.sparse.csc_matrix).write_zarr(tmp_path / "a.zarr")
    with pytest.raises(InputError, match="dasksub convert"):
        dasksub.lrr(tmp_path / "a.zarr")
    assert_cells(through(tmp_path / "a.zarr/layers/counts", labels="obs/batch"), 2 * X, CODES)
    assert_cells(through(tmp_path / "a.zarr", labels="kind"))

    model = dasksub.CRC().fit(tmp_path / "out")
    assert (model.classes_.tolist(), list(model.feature_names_in_)) == (["B", "NK", "T"], GENES)
    scores = dasksub.score(model, tmp_path / "out")["label"].to_series()
    assert scores.to_dict() == dict(zip(CELLS, KINDS, strict=True))
    figure = dasksub.plot.confusion(KINDS, tmp_path / "out")
    assert "100.00%" in figure.axes[0].get_title()
    dasksub.convert(tmp_path / "out", tmp_path / "again", quiet=True)
    assert_cells(anndata.read_zarr(tmp_path / "again"))
    with pytest.raises(InputError, match="write elsewhere"):
        dasksub.convert(tmp_path / "out", tmp_path / "out", overwrite=True)


def test_other_matrices_are_named_and_labels_are_not_guessed(tmp_path, through, convert):
    data = cells()
    data.raw = data
    data[:, :5].copy().write_h5ad(path := tmp_path / "a.h5ad")
    found = convert(path)
    assert "y" not in found
    assert found["understood"]["categories"].startswith("kind;")
    assert found["understood"]["left out"].startswith("raw/X, layers/counts, obsm/X_umap")
    assert_array_equal(convert(data[10:], variable="raw")["X"], X[10:])
    assert_array_equal(convert(path, variable="counts")["X"], 2 * X[:, :5])
    assert_array_equal(convert(path, variable="obsm/X_umap")["X"], X[:, :2])
    assert_cells(through(path, variable="raw", labels=pd.Series(KINDS, CELLS)[::-1]), X, KINDS)
    with pytest.raises(InputError, match="no 'spliced' in it: name one of X, raw/X"):
        convert(path, variable="spliced")
    with pytest.raises(InputError, match="the columns are: kind, y, batch"):
        convert(path, labels="type")


def test_dense_gives_the_plain_layout(convert):
    found = convert(cells(), labels="kind", dense=True)
    assert "encoding-type" not in found
    assert_array_equal(found["X"], X)
    assert (found["id"].tolist(), found["feature_name"].tolist()) == (CELLS, GENES)
    assert found["y"].tolist() == [label or "" for label in SOME]


def test_a_bare_matrix_is_numbered_as_anndata_would(through):
    found = through(scipy.sparse.csr_array(X), labels=CODES - 1)
    assert found.obs_names.equals(anndata.AnnData(X).obs_names)
    assert found.obs["y"].tolist() == (CODES - 1).tolist()


def test_the_layout_with_numbered_columns(tmp_path, through):
    cells().write_h5ad(tmp_path / "a.h5ad", compat=anndata.WriteCompat.V0_14)
    assert_cells(through(tmp_path / "a.h5ad", labels="kind"))
    assert_cells(through(tmp_path / "a.h5ad", labels="kind", variable="counts"), 2 * X)


@pytest.mark.parametrize("release", ["0.6", "0.7"])
def test_the_layouts_of_old_releases(tmp_path, through, release):
    kinds, matrix = pd.Categorical(SOME), scipy.sparse.csr_array(X)
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        for name in "data", "indices", "indptr":
            file[f"X/{name}"] = getattr(matrix, name)
        tables = {"obs": {"index": np.bytes_(CELLS), "kind": kinds.codes}}
        tables["var"] = {"index": np.strings.encode(GENES)}
        if release == "0.6":
            file["X"].attrs.update(h5sparse_format="csr", h5sparse_shape=X.shape)
            file["uns/kind_categories"] = np.bytes_(list(kinds.categories))
            for name, columns in tables.items():
                file[name] = np.rec.fromarrays(list(columns.values()), names=list(columns))
        else:
            file["X"].attrs.update({"encoding-type": np.bytes_("csr_matrix"), "shape": X.shape})
            for name, columns in tables.items():
                file.create_group(name).update(columns)
                file[name].attrs.update({"_index": "index", "column-order": list(columns)[1:]})
            file["obs/__categories/kind"] = list(kinds.categories)
    assert_cells(through(tmp_path / "a.h5ad", labels="kind"))
