"""Samples with no data shape nothing, in any method, and `missing` decides for those with gaps."""

import json
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dasksub
from dasksub import CRC, DSL, LRR, AbsCRC, InputError, SRMPClassifier, SRMPClustering, TwoDLPP
from dasksub.cli import main
from tests.stores import write

WHOLE, Y = dasksub.make_subspaces(600, 16, n_clusters=3, subspace_dim=2, outliers=0)
ROWS = np.arange(600)
WHOLE, Y = WHOLE[ROWS * 7 % 600], Y[ROWS * 7 % 600]
EMPTY, PARTIAL = (ROWS < 300) | (ROWS % 7 == 0), ROWS % 50 == 33
KEPT = ~EMPTY & ~PARTIAL
X = np.where(EMPTY[:, None] | (PARTIAL[:, None] & (np.arange(16) == 5)), np.nan, WHOLE)
CLASSIFIERS = [CRC(0.1), AbsCRC(0.1, 0.2), DSL(0.1), DSL(0.1, kernel="rbf", gamma=1.0)]
CLASSIFIERS += [SRMPClassifier(3, ridge=0.1, standardize=False)]
CLUSTERERS = [LRR(3), LRR(3, lam=0.5, solver="admm", tol=0.1, affine=True), SRMPClustering(3)]
PROJECTION = TwoDLPP(2, image_shape=(4, 4))
EVERY = [*CLASSIFIERS, *CLUSTERERS, PROJECTION]


def skipping(model):
    return clone(model).set_params(missing="skip")


def assert_blank_elsewhere(found, expected, blank=np.nan):
    found = np.asarray(found)
    assert_allclose(found[KEPT], expected, 1e-4, 1e-5)
    assert_array_equal(found[~KEPT], blank)


@pytest.fixture
def store(tmp_path, small_blocks):
    return write(tmp_path / "x", X, chunks=(300, 16))


@pytest.mark.parametrize("model", CLASSIFIERS, ids=repr)
def test_a_classifier_is_that_of_the_labelled_samples_with_data(model, store):
    labels = np.where(ROWS < 9, 7, Y)  # a class that has no data
    found, expected = skipping(model).fit(store, labels), clone(model).fit(X[KEPT], Y[KEPT])
    assert (found.classes_.tolist(), found.summary()["n_skipped"]) == ([0, 1, 2], (~KEPT).sum())
    assert_blank_elsewhere(found.class_scores(store), expected.class_scores(X[KEPT]))
    assert_blank_elsewhere(found.predict(store), expected.predict(X[KEPT]), -1)
    assert np.isnan(found.predict_proba(X)).all(axis=1).tolist() == (~KEPT).tolist()
    assert found.score(store, Y) == expected.score(X[KEPT], Y[KEPT])

    spoilt = np.where(KEPT[:, None], X, [np.nan, np.inf, 1e20, 1] * 4)
    found = clone(model).fit(spoilt, np.where(KEPT, Y, -1), unlabelled=-1)
    assert_allclose(found.class_scores(WHOLE), expected.class_scores(WHOLE), 1e-4, 1e-5)


@pytest.mark.parametrize("model", [CRC(0.1, keep_rows=True), CLASSIFIERS[-1]], ids=repr)
def test_explanations_count_the_rows_that_were_passed_over(model):
    found, expected = skipping(model), clone(model)
    for part in ROWS < 400, ROWS >= 400:
        found.partial_fit(X[part], Y[part])
        expected.partial_fit(X[part & KEPT], Y[part & KEPT])
    assert (found.n_skipped_, found.n_rows_seen_) == ((~KEPT).sum(), 600)
    rows = expected.explain(X[KEPT], 1)["row"].values
    assert_blank_elsewhere(found.explain(X, 1)["row"], ROWS[KEPT][rows], -1)


@pytest.mark.parametrize("model", CLUSTERERS, ids=repr)
def test_clusters_are_those_of_the_samples_with_data(model, store):
    model = skipping(model).fit(store)
    labels = model.labels_
    assert_array_equal(labels < 0, ~KEPT)
    assert dasksub.clustering_accuracy(Y[KEPT], labels[KEPT]) > 0.98
    assert model.summary()["n_skipped"] == (~KEPT).sum()
    assert_array_equal(labels[model.exemplars_], np.arange(3)[:, None].repeat(5, axis=1))
    assert_allclose(model.cluster_means_[0], X[labels == 0].mean(axis=0), atol=1e-5)
    assert_array_equal(model.predict(da.from_array(X, (100, 16))), labels)
    assert_array_equal(dasksub.score(model, X)["label"], labels)
    assert_array_equal(model.recut(store, 2).labels_ < 0, ~KEPT)


def test_lrr_solves_the_problem_of_the_samples_with_data(store, tmp_path, client):
    options = {"n_clusters": 3, "lam": 0.1, "affinity_power": 4}
    found = dasksub.lrr(store, **options, missing="skip", client=client, out=tmp_path / "o")
    expected = dasksub.lrr(X[KEPT], **options)
    assert found.objective_ == pytest.approx(expected.objective_, 1e-3)
    assert xr.open_zarr(tmp_path / "o").attrs["n_skipped"] == (~KEPT).sum()
    assert_array_equal(found.labels_, LRR(**found.get_params()).fit(X).labels_)
    assert_blank_elsewhere(found.outlier_scores_, found.outlier_scores(X[KEPT]))
    assert_blank_elsewhere(found.outlier_scores(X), found.outlier_scores(X[KEPT]))
    assert_blank_elsewhere(found.transform(X), found.transform(X[KEPT]))
    parts = found.decompose(store).compute(scheduler="sync")
    assert_blank_elsewhere(parts["clean"] + parts["error"], X[KEPT])
    own = LRR(**options, dictionary=X, missing="skip").fit(X)
    assert own.objective_ == pytest.approx(expected.objective_, 1e-3)


@pytest.mark.parametrize("how", ["searched", "supervised", "given"])
def test_a_projection_is_that_of_the_images_with_data(how, store, client):
    model = clone(PROJECTION).set_params(supervised=how == "supervised")
    graph = dasksub.knn_graph(WHOLE).heat_kernel() if how == "given" else None
    found = skipping(model).fit(store, Y, graph=graph, client=client if how == "searched" else None)
    model.fit(X[KEPT], Y[KEPT], graph=None if graph is None else graph[KEPT][:, KEPT])
    assert (found.n_samples_, found.n_skipped_) == (KEPT.sum(), (~KEPT).sum())
    assert_blank_elsewhere(found.transform(store), model.transform(X[KEPT]))


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_neighbours_keep_their_numbers(search):
    rng = np.random.default_rng(0)
    rows, kept = rng.random((9000, 3), np.float32), rng.random(9000) < 0.7
    rows[~kept] = np.nan
    found, expected = (dasksub.knn_graph(each, 2, search=search) for each in (rows, rows[kept]))
    assert found.search == search
    assert_array_equal(found.indices[kept], np.flatnonzero(kept)[expected.indices])
    assert_array_equal(found.indices[~kept], -1)


def test_codes_name_the_dictionarys_own_rows(store):
    found = dasksub.srmp(store, store, n_nonzero=1, weights=True, missing="skip")
    expected = dasksub.srmp(X[KEPT], X[KEPT], n_nonzero=1, weights=True)
    assert_blank_elsewhere(found["support"], ROWS[KEPT][expected["support"].values], -1)
    assert_blank_elsewhere(found["coef"], expected["coef"])


@pytest.mark.parametrize("model", [CRC(0.1), LRR(3), CLASSIFIERS[-1]], ids=repr)
def test_sparse_rows_are_passed_over_as_dense_ones_are(model):
    rows = scipy.sparse.csr_array(X)
    labels = skipping(model).fit(rows, Y).predict(rows)
    assert_array_equal(labels, skipping(model).fit(X, Y).predict(X))


@pytest.mark.parametrize("model", EVERY, ids=repr)
def test_gaps_and_a_store_with_no_data_are_refused(model):
    with pytest.raises(InputError, match=r"NaN in row 333 \(feature 5\).*'skip'.*'fill'"):
        clone(model).fit(X, Y)
    for each in clone(model), skipping(model):
        with pytest.raises(InputError, match=r"no sample of .* has any data"):
            each.fit(X[:300], Y[:300])
    with pytest.raises(InputError, match="'skip' leaves none"):
        skipping(model).fit(np.where(ROWS[:, None] % 16 == np.arange(16), np.nan, WHOLE), Y)
    with pytest.raises(InputError, match="missing must be"):
        clone(model).set_params(missing="drop").fit(WHOLE, Y)


@pytest.mark.parametrize("model", [DSL(0.1), CLUSTERERS[1], CLASSIFIERS[-1], PROJECTION], ids=repr)
def test_a_feature_that_no_sample_has_is_ignored_in_queries_too(model, tmp_path):
    is_dead, method = np.arange(16) == 9, "transform" if model is PROJECTION else "predict"
    skipping(model).fit(np.where(is_dead, np.nan, X), Y).save(tmp_path / "m")
    found, zeroed = dasksub.load(tmp_path / "m"), np.where(is_dead & KEPT[:, None], 0, X)
    assert found.ignored_features_.tolist() == [9]
    expected = getattr(skipping(model).fit(zeroed, Y), method)(zeroed)
    assert_allclose(getattr(found, method)(100 * is_dead + X), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("classes", "no_label"),
    [(["a", "b"], ""), ([-1, 1], -2), ([False, True], -1), (np.uint8([0, 255]), -1)],
    ids=str,
)
def test_predict_gives_the_label_that_score_gives(classes, no_label):
    labels = np.asarray(classes)[Y % 2]
    model = DSL(0.1, missing="skip").fit(X, labels)
    assert model.predict(X).tolist() == dasksub.score(model, X)["label"].values.tolist()
    assert set(model.predict(X[:9]).tolist()) == {no_label}
    for whole in WHOLE, da.from_array(WHOLE):
        assert np.asarray(model.predict(whole)).dtype == labels.dtype
    if labels.dtype.kind in "bu":
        with pytest.raises(InputError, match="cannot hold its -1"):
            model.predict(da.from_array(X)).compute()


def test_each_step_of_a_pipeline_passes_the_samples_on():
    pipeline = make_pipeline(StandardScaler(), skipping(PROJECTION), DSL(0.1)).fit(X, Y)
    assert_array_equal(pipeline.predict(X) < 0, ~KEPT)
    assert_array_equal(dasksub.score(pipeline, X)["label"], pipeline.predict(X))


def test_score_stops_at_a_gap_only_if_it_is_told_to(store, tmp_path):
    model, out = CRC(0.1).fit(WHOLE, Y), tmp_path / "out"
    assert dasksub.score(model, store).attrs["invalid"] == (~KEPT).sum()
    assert dasksub.score(model, X[:330], missing="error", out=out).attrs["invalid"] == 305
    with pytest.raises(InputError, match=r"NaN in row [345][38]3"):  # whichever block fails first
        dasksub.score(model, X, missing="error", out=out, append=True)
    with pytest.raises(InputError, match="fit it with missing='fill'"):
        dasksub.score(model, X, missing="fill")


@dataclass(frozen=True)
class Zeros:
    task_bytes = 0

    def complete(self, views):
        return [np.nan_to_num(view) for view in views]


class FillingDSL(DSL):
    def _learn_filler(self, engine, mask, wanted):
        return Zeros()


def test_a_filler_completes_the_samples_of_a_fit_and_of_its_queries(store):
    filled = np.where(EMPTY[:, None], np.nan, np.nan_to_num(X))
    found, expected = FillingDSL(0.1, missing="fill").fit(store, Y), DSL(0.1).fit(filled, Y)
    for queries in store, X, da.from_array(X):
        assert_allclose(found.class_scores(queries), expected.class_scores(filled), 1e-4, 1e-5)
    assert_array_equal(dasksub.score(found, store)["valid"], ~EMPTY)
    assert_array_equal(dasksub.score(found, store, missing="skip")["valid"], KEPT)


def test_the_commands_take_missing(store, tmp_path, monkeypatch):
    def run(line):
        result = CliRunner().invoke(main, [*line.split(), "--json", "--overwrite"])
        return json.loads(result.stdout) if result.exit_code == 0 else result.output

    monkeypatch.chdir(tmp_path)
    write("y", Y)
    fits = ["fit 2dlpp x --image-shape 4x4", "fit srmp x --labels y --n-nonzero 1"]
    fits += ["fit dsl x --labels y --mu 1"]
    for line in *fits, "cluster x --n-clusters 1", "lrr x --n-clusters 1":
        assert run(f"{line} --model {line[:3]} --missing skip")["n_skipped"] == (~KEPT).sum()
    assert run("score lrr x --out o")["invalid"] == (~KEPT).sum()
    for line in "score lrr x --out o", "transform lrr x --out o", "recut lrr x --n-clusters 2":
        assert "NaN in row 333" in run(f"{line} --missing error")
