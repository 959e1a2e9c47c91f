"""LRR and what follows a fit, on sparse rows and on AnnData."""

import json
import tracemalloc

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import RidgeClassifier
from sklearn.pipeline import make_pipeline

import dasksub
from dasksub import LRR, InputError, plot
from dasksub.cli import main
from dasksub.clusters.geometries import Axes, Footing
from dasksub.data.inputs import open_samples
from dasksub.engine.plan import Worker
from dasksub.linalg.copies import first_copies
from dasksub.linalg.dense import column_ranges
from dasksub.lowrank import budget
from dasksub.outliers.scaling import feature_scaling, scaled

pytestmark = pytest.mark.filterwarnings("ignore:.*[Cc]onsolidated")


def topics(n, width, words=20, count=4):
    """Each row has half the words of its topic, and a few of any."""
    rng, y = np.random.default_rng(0), np.arange(n) % count
    own = y[:, None] * words + rng.integers(words, size=(n, words // 2))
    columns = np.hstack([own, rng.integers(width, size=(n, 3))])
    places = np.repeat(np.arange(n), columns.shape[1]), columns.ravel()
    values = rng.uniform(0.5, 1.5, columns.size).astype(np.float32)
    return scipy.sparse.csr_array((values, places), (n, width)), y


X, Y = topics(240, 90)
CELLS, GENES = [f"cell{i}" for i in range(240)], [f"gene{i}" for i in range(90)]


def cells(matrix=X):
    obs = pd.DataFrame({"kind": pd.Categorical(np.array(list("abcd"))[Y])}, CELLS)
    return anndata.AnnData(matrix, obs, pd.DataFrame(index=GENES))


@pytest.fixture(scope="module")
def model():
    return LRR(4).fit(cells())


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((240, 90), {}),
        ((300, 700), {"n_clusters": 4, "max_rank": 30, "affinity": "standardized"}),
        ((60, 200), {"lam": 0.2}),
        ((240, 90), {"error": "fro", "max_rank": 20}),
        ((60, 80), {"lam": 0.2, "solver": "admm", "n_clusters": 4}),
        ((240, 90), {"affine": True, "n_clusters": 4}),
        ((240, 90), {"dictionary": X[:40], "n_clusters": 4}),
    ],
)
def test_sparse_and_dense_rows_give_the_same_fit(shape, options):
    rows = topics(*shape)[0]
    rows = scipy.sparse.vstack([rows[:9], rows[:1] * 0, rows[9:], rows[:2]], "csr")
    ours, dense = (LRR(**options).fit(data) for data in (rows, rows.toarray()))
    assert ours.labels_[9] == dense.labels_[9]
    assert dasksub.clustering_accuracy(dense.labels_ + 1, ours.labels_ + 1) == 1
    for name in "lam_", "rank_", "objective_", "outlier_scores_", "row_space_share_":
        np.testing.assert_allclose(getattr(ours, name), getattr(dense, name), 2e-3, 1e-6)
    sparse_scores, scores = (dasksub.score(ours, data) for data in (rows, rows.toarray()))
    for name in scores:
        np.testing.assert_allclose(sparse_scores[name], scores[name], 1e-3, 1e-4)
    np.testing.assert_allclose(ours.transform(rows), ours.transform(rows.toarray()), atol=1e-4)
    np.testing.assert_allclose(ours.cluster_means_[0], rows[ours.labels_ == 0].mean(axis=0), 1e-4)
    parts = ours.decompose(rows).compute()
    np.testing.assert_allclose(parts["clean"] + parts["error"], rows.toarray(), atol=1e-6)


@given(st.integers(0, 99), st.sampled_from([0.05, 0.5, 1]))
def test_the_steps_on_landmarks_agree_on_sparse_and_dense_rows(seed, density):
    rng = np.random.default_rng(seed)
    dense = rng.normal(1, 1, (40, 600)).astype(np.float32) * (rng.random((40, 600)) < density)
    dense[7] = dense[3]
    rows = scipy.sparse.csr_array(dense)
    np.testing.assert_array_equal(column_ranges(rows), column_ranges(dense))
    np.testing.assert_array_equal(first_copies(rows), first_copies(dense))
    ours, scaling = (feature_scaling(each, np.random.default_rng(0)) for each in (rows, dense))
    np.testing.assert_array_equal(ours, scaling)
    np.testing.assert_allclose(scaled(rows, *scaling), scaled(dense, *scaling), atol=1e-4)
    geometry, points = Axes(dense, Footing.even(dense)).by_angle("angle", "", white=False)
    np.testing.assert_allclose(geometry.points(rows), points, atol=1e-4)


def test_principal_axes_need_no_dense_rows():
    rows = topics(300, 700)[0]
    ours, dense = (
        Axes(each, Footing.plain(each)).by_angle("whitened", "", white=True)[1]
        for each in (rows, rows.toarray())
    )
    np.testing.assert_allclose(ours @ ours.T, dense @ dense.T, atol=5e-3)


def test_wide_rows_are_never_dense(monkeypatch):
    monkeypatch.setattr(budget, "_LANDMARK_ROWS", 1500)
    monkeypatch.setattr(budget, "_TOO_FEW_FOR_AXES", 0)
    rows, y = topics(2500, 40_000)
    assert budget.landmark_rows(open_samples(rows), True) == 1500
    tracemalloc.start()
    found = LRR(max_rank=16).fit(rows)
    dasksub.score(found, rows), found.transform(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert dasksub.clustering_accuracy(y, found.labels_) > 0.99
    assert peak < 4 * 1000 * 40_000
    assert 0 < found.summary()["row_space_share"] < 1


def test_a_row_space_that_does_not_fit_is_cut_down(monkeypatch):
    small = Worker("this process", 1, 40 << 20, 0)
    monkeypatch.setattr("dasksub.engine.core.this_process", lambda *_: small)
    rows = topics(400, 400)[0]
    with pytest.warns(UserWarning, match="only 256 axes of the data fit in memory"):
        assert LRR(4, lam=0.02).fit(rows).summary()["row_space_rank"] == 256
    with pytest.raises(dasksub.NotEnoughMemoryError):
        LRR(4, lam=0.02, max_rank=None).fit(rows)


def test_a_store_is_clustered_where_it_lies(tmp_path, anywhere, small_blocks, model):
    data = cells()
    data.write_zarr(path := tmp_path / "cells.zarr")
    found = dasksub.lrr(path, n_clusters=4, client=anywhere, out=tmp_path / "clusters.zarr")
    np.testing.assert_array_equal(found.labels_, model.labels_)
    found.save(tmp_path / "model.zarr")
    scores = dasksub.score(tmp_path / "model.zarr", path, client=anywhere, out=tmp_path / "scores")
    data = data[::-1].copy()
    data.obs["cluster"] = scores["label"].to_series()
    np.testing.assert_array_equal(data.obs["cluster"], model.labels_[::-1])
    assert dasksub.clustering_accuracy(data.obs["kind"], scores["label"]) == 1


def test_sparse_chunks_stay_lazy(model):
    chunks = da.from_array(X.toarray(), (70, 50)).map_blocks(scipy.sparse.csr_matrix)
    np.testing.assert_array_equal(LRR(4).fit(chunks).labels_, model.labels_)
    np.testing.assert_array_equal(model.predict(chunks).compute(), model.labels_)


@pytest.mark.parametrize("form", ["sparse", "dense", "chunks", "store"])
def test_genes_are_matched_by_name(model, form, tmp_path):
    def as_given(data):
        data = data.copy()
        if form == "store":
            data.write_zarr(path := tmp_path / f"{data.n_vars}.zarr")
            return path
        if form == "chunks":
            data.X = da.from_array(data.X.toarray(), (100, 50)).map_blocks(scipy.sparse.csr_array)
        elif form == "dense":
            data.X = data.X.toarray()
        return data

    extra = anndata.AnnData(X[:, :2], pd.DataFrame(index=CELLS), pd.DataFrame(index=["x", "z"]))
    shuffled = anndata.concat([extra, cells()[:, ::-1]], axis=1)
    np.testing.assert_allclose(model.transform(as_given(shuffled)), model.transform(X), atol=1e-5)
    lacking = as_given(shuffled[:, :-1])
    with pytest.raises(InputError, match="lacks 1 of the model's 90 features, such as 'gene0'"):
        model.predict(lacking)
    zeroed = model.transform(X.toarray() * (np.arange(90) > 0))
    found = model.transform(lacking, allow_missing_features=True)
    np.testing.assert_allclose(found, zeroed, atol=1e-5)


@pytest.mark.filterwarnings("ignore:Variable names are not unique")
@pytest.mark.parametrize(
    ("names", "message"),
    [(["gene1", *GENES[1:]], "several .* named 'gene1'"), (list(map(str.upper, GENES)), "none of")],
)
def test_genes_that_cannot_be_matched_are_refused(model, names, message):
    with pytest.raises(InputError, match=message):
        model.predict(
            anndata.AnnData(X, var=pd.DataFrame(index=names)), allow_missing_features=True
        )


def test_commands_read_a_store_and_its_labels(tmp_path, model, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cells()[:, 1:].copy().write_zarr("cells.zarr")
    model.save("model.zarr")
    scoring = "score model.zarr cells.zarr --out s --labels cells.zarr/obs/kind --json"
    assert "--allow-missing-features" in CliRunner().invoke(main, scoring).output
    scored = CliRunner().invoke(main, f"{scoring} --allow-missing-features")
    assert json.loads(scored.stdout)["accuracy"] == 1
    facts = json.loads(CliRunner().invoke(main, "info cells.zarr --json").stdout)
    assert (facts["samples"], facts["sparse_entries"]) == (240, f"{X[:, 1:].nnz:,}")


def test_methods_that_need_dense_rows_take_sparse_ones(model):
    maker = dasksub.TwoDLPP(2, image_shape=(9, 10))
    dense = maker.fit(X.toarray()).transform(X.toarray())
    np.testing.assert_allclose(maker.fit(X).transform(X), dense, atol=1e-5)
    for steps in [RidgeClassifier()], [LRR(4), RidgeClassifier()]:
        fitted = make_pipeline(*steps).fit(X, Y)
        np.testing.assert_array_equal(dasksub.score(fitted, X)["label"], fitted.predict(X))


def test_pictures_are_drawn_from_sparse_rows(model):
    chunks = da.from_array(X.toarray(), (70, 50)).map_blocks(scipy.sparse.csr_matrix)
    for picture, data in (plot.clusters, chunks), (plot.affinity, X), (plot.decomposition, cells()):
        assert picture(model, data, n_samples=40 if data is X or data is chunks else 2).axes
