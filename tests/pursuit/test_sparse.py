"""Sparse atoms and signals give the codes of dense ones, and stay sparse."""

import tracemalloc

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dasksub
from dasksub import SRMPClassifier, SRMPClustering
from tests.documents import documents

ROWS, Y, QUERIES, TRUTH = documents([20, 30, 40], 150)


def views_of(rows):
    """A sparse one and a narrow dense one."""
    return [rows, rows @ np.random.default_rng(0).standard_normal((rows.shape[1], 7))]


def dense(views):
    return [view.toarray() if scipy.sparse.issparse(view) else view for view in views]


@pytest.mark.parametrize("loss", ["welsch", "squared"])
@pytest.mark.parametrize("options", [{"n_nonzero": 5}, {"tol": 0.5, "ridge": 0.1}], ids=str)
def test_codes_are_those_of_dense_rows(loss, options):
    atoms = views_of(ROWS[np.unique(ROWS.toarray(), axis=0, return_index=True)[1]])
    signals = views_of(scipy.sparse.vstack([QUERIES, 0 * QUERIES[:1]], "csr"))
    options = {"loss": loss, "weights": True, **options}
    expected = dasksub.srmp(dense(atoms), dense(signals), **options)
    for given in (atoms, signals), (atoms, dense(signals)), (dense(atoms), signals):
        for name, values in dasksub.srmp(*given, **options).items():
            assert_allclose(values, expected[name], atol=1e-7, err_msg=name)


@pytest.mark.parametrize("model", [SRMPClassifier(5), SRMPClassifier(5, n_neighbors=8)], ids=repr)
def test_the_classifier_is_that_of_dense_rows(model, tmp_path):
    weights, queries = np.random.default_rng(0).uniform(1, 3, len(Y)), views_of(QUERIES)
    found = clone(model).fit(views_of(ROWS), Y, weights)
    expected = clone(model).fit(dense(views_of(ROWS)), Y, weights)
    assert_array_equal(found.explain(queries)["row"], expected.explain(dense(queries))["row"])
    for each in found, expected:
        each.partial_fit([view[:3] for view in dense(queries)], [7] * 3).forget(0)
    found.save(tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    assert loaded.gallery_.is_sparse
    for given in queries, dense(queries):
        assert_allclose(loaded.predict_proba(given), expected.predict_proba(given), atol=1e-3)


def test_clusters_are_those_of_dense_rows(client, small_blocks):
    blocks = da.from_array(ROWS.toarray(), (25, -1)).map_blocks(scipy.sparse.csr_array)
    found = SRMPClustering(3, max_landmarks=60).fit(blocks, client=client)
    expected = SRMPClustering(3, max_landmarks=60).fit(ROWS.toarray())
    assert found.gallery_.is_sparse
    assert_array_equal(found.labels_, expected.labels_)
    assert_allclose(found.cluster_means_, expected.cluster_means_)
    assert_array_equal(found.predict(QUERIES), expected.predict(QUERIES.toarray()))
    assert SRMPClassifier().fit(blocks, Y, client=client).score(QUERIES, TRUTH) == 1


def test_wide_atoms_are_never_dense():
    rows, y, queries, truth = documents([100] * 4, 100_000)
    SRMPClassifier().fit(ROWS, Y).predict(QUERIES)  # compiles
    tracemalloc.start()
    labels = SRMPClassifier().fit(rows, y).predict(queries)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, truth)
    assert peak < 4 * rows.shape[0] * rows.shape[1] / 2


def test_genes_are_matched_by_name():
    genes = pd.DataFrame(index=[f"g{at}" for at in range(ROWS.shape[1])])
    cells, queries = (anndata.AnnData(rows, var=genes) for rows in (ROWS, QUERIES))
    model, turned = SRMPClassifier(5).fit(cells, Y), queries[:, ::-1].copy()
    assert_array_equal(model.class_scores(turned), model.class_scores(queries))
    codes = (dasksub.srmp(cells, each, n_nonzero=3)["support"] for each in (turned, queries))
    assert_array_equal(*codes)
