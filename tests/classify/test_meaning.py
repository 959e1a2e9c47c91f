"""Probabilities, typicality and explanations."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import make_pipeline

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError, SRMPClassifier
from tests.classify.textbook import gallery, hull_distances, unit

MODELS = [CRC(), AbsCRC(b=0.3), DSL(), DSL(kernel="rbf", rank=40), SRMPClassifier()]
X, Y, QUERIES = gallery([3, 7, 12, 40], 16)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_probabilities_and_typicality_hold_for_new_samples(model):
    rows, y, _ = gallery([500] * 5, 20)
    model = clone(model).fit(rows[:1000], y[:1000])
    result = dasksub.score(model, rows[1000:], probability=True)
    odds, right = model.predict_proba(rows[1000:]), result["label"].values == y[1000:]
    assert_allclose(odds.sum(axis=1), 1)
    assert_array_equal(odds.argmax(axis=1), result["label"])
    assert_allclose(odds.max(axis=1), result["probability"])
    assert 0.5 < right.mean() < 0.95
    assert odds.max(axis=1).mean() == pytest.approx(right.mean(), abs=0.05)
    for share in 0.05, 0.5:
        assert np.mean(result["typicality"].values < share) == pytest.approx(
            share, abs=share**0.5 / 9
        )


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_strangers_and_blank_queries_are_not_typical(model):
    rows, y = dasksub.make_subspaces(400, 40, n_clusters=4, subspace_dim=3, outliers=0)
    rows += 2 * np.eye(4, 40, dtype=rows.dtype)[y]
    model, queries = (
        clone(model).fit(rows[y < 3], y[y < 3]),
        np.vstack([rows[y == 3], 0 * rows[:2]]),
    )
    queries[-1] = np.nan
    typicality = dasksub.score(model, queries)["typicality"].values
    assert (typicality[:-1] < 0.05).all()
    assert np.isnan(typicality[-1])


@pytest.mark.parametrize("model", [CRC(), CRC(regularized_residual=False)], ids=repr)
def test_a_blank_query_has_the_worst_score(model):
    scores = dasksub.score(model.fit(X, Y), np.vstack([X, np.zeros(16)]))["score"].values
    assert scores[-1] < scores[:-1].min()


def test_without_its_sums_abscrc_is_crc():
    model, plain = AbsCRC(0.1, 0).fit(X, Y), CRC(0.1, regularized_residual=False).fit(X, Y)
    assert_array_equal(model.class_scores(QUERIES), plain.class_scores(QUERIES))
    assert model._scorer().operations == plain._scorer().operations
    assert len(model.gallery_.rows) == len(plain.gallery_.rows) == 10


def test_a_pipeline_has_its_classifiers_columns():
    pipeline = make_pipeline(dasksub.TwoDLPP(2), AbsCRC(b=0.3)).fit(X.reshape(-1, 4, 4), Y)
    images = QUERIES.reshape(-1, 4, 4)
    expected = dasksub.score(pipeline[-1], pipeline[0].transform(images), probability=True)
    for name, column in dasksub.score(pipeline, images, probability=True).items():
        assert_allclose(column, expected[name])
    assert_allclose(dasksub.score(pipeline, images)["typicality"], expected["typicality"])


@pytest.mark.parametrize("model", [CRC(), DSL(), SRMPClassifier()], ids=repr)
def test_one_sample_a_class_cannot_be_calibrated(model):
    model.fit(X[:4], np.arange(4))
    assert "typicality" not in dasksub.score(model, QUERIES)
    for call in model.predict_proba, partial(dasksub.score, model, probability=True):
        with pytest.raises(InputError, match="fit it again, with two or more different samples"):
            call(QUERIES)


def test_a_clusterer_gives_no_probabilities():
    with pytest.raises(InputError, match="only a classifier"):
        dasksub.score(dasksub.SRMPClustering(2).fit(X), X, probability=True)


def as_matrix(support):
    """Queries x samples, from an explanation that is deep enough for all of a class."""
    coef = np.zeros((len(support["row"]), len(X) + 1))
    np.put_along_axis(coef, support["row"].values, support["coef"].values, axis=1)
    return coef[:, :-1]


@pytest.mark.parametrize("model", [CRC(0.1, keep_rows=True), AbsCRC(0.1, 0.3)], ids=repr)
def test_a_collaborative_explanation_is_the_winners_part_of_the_code(model):
    support = model.fit(X[:58], Y[:58]).partial_fit(X[58:], Y[58:]).explain(QUERIES, 40)
    code = np.linalg.solve(unit(X) @ unit(X).T + 0.1 * np.eye(len(X)), unit(X) @ unit(QUERIES).T).T
    assert_array_equal(support["label"], model.predict(QUERIES))
    assert_allclose(as_matrix(support), code * (support["label"].values[:, None] == Y), atol=1e-9)
    assert not (np.diff(np.abs(support["coef"])) > 0).any()


@pytest.mark.parametrize(
    ("options", "kernel"),
    [({}, np.inner), ({"kernel": "rbf", "gamma": 0.05}, partial(rbf_kernel, gamma=0.05))],
)
def test_a_hulls_explanation_is_its_nearest_point(options, kernel):
    support = DSL(2.0, keep_rows=True, **options).fit(X, Y).explain(QUERIES, 40)
    coef, own = as_matrix(support), support["label"].values[:, None] == Y
    left = kernel(QUERIES, QUERIES).diagonal() - np.vecdot(
        coef, 2 * kernel(QUERIES, X) - coef @ kernel(X, X)
    )
    penalty = 2.0 * np.square(coef - own / own.sum(axis=1, keepdims=True)).sum(axis=1)
    assert_allclose(left + penalty, hull_distances(X, Y, QUERIES, 2.0, "mean", kernel).min(axis=1))


@pytest.mark.parametrize("model", [AbsCRC(0.01, 0.3), DSL(0.01), SRMPClassifier()], ids=repr)
def test_a_sample_is_supported_by_its_own_row_among_all_that_were_given(model, tmp_path):
    rows, y, _ = gallery([6] * 4, 40)
    y[:3] = -1
    model.fit(rows[:20], y[:20], unlabelled=-1).save(tmp_path / "model")
    support = dasksub.load(tmp_path / "model").partial_fit(rows[20:], y[20:]).explain(rows[3:], 9)
    assert support["row"][:, 0].values.tolist() == list(range(3, 24))
    assert (support["row"][:, -1] == -1).all()
    assert np.isnan(support["coef"][:, -1]).all()


def test_explanations_are_the_same_from_workers_and_from_a_dask_array(client, small_blocks):
    model, queries = AbsCRC(0.1, 0.3).fit(X, Y.astype(str)), np.tile(QUERIES, (9, 1))
    for found in model.explain(queries, client=client), model.explain(da.from_array(queries, 200)):
        xr.testing.assert_allclose(found.compute(), model.explain(queries))


def test_a_model_without_the_rows_says_how_to_keep_them():
    with pytest.raises(InputError, match=r"such as 2, .* fit it again with keep_rows=True"):
        DSL().fit(X, Y).explain(QUERIES)
    with pytest.raises(InputError, match="with rank"):
        DSL(kernel="rbf", rank=10).fit(X, Y).explain(QUERIES)
