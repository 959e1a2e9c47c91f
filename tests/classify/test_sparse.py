"""Sparse and wide galleries give the models of dense ones, and stay sparse."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError
from dasksub.classify.gallery import LONGEST_SIDE
from tests.documents import documents

# Class sizes and features: fewer samples than features, more, large classes too, and only those.
SHAPES = {
    "wide": ([1, 2, 9, 9, 30], 200),
    "narrow": ([8] * 9, 40),
    "mixed": ([3, 12, 70], 40),
    "summed": ([30, 50], 40),
}
LINEAR = [CRC(keep_rows=True), AbsCRC(b=0.3), DSL(keep_rows=True), DSL(anchor="first")]
KERNELS = [
    DSL(kernel="rbf"),
    DSL(kernel="poly", gamma=0.5, rank=10),
    DSL(kernel=lambda a, b: np.minimum(a[:, None], b).sum(axis=2)),
]


def assert_alike(model, expected, queries):
    assert model.summary() == pytest.approx(expected.summary())
    scores = expected.class_scores(queries.toarray())
    for given in queries, queries.toarray():
        assert_allclose(model.class_scores(given), scores, 1e-6, 1e-8)
    assert_allclose(expected.class_scores(queries), scores, 1e-9, 1e-12)


@pytest.mark.parametrize(
    ("model", "shape"),
    [(model, shape) for model in LINEAR for shape in SHAPES] + [(m, "mixed") for m in KERNELS],
    ids=lambda value: repr(value).partition(" at 0x")[0],  # workers must agree on the names
)
def test_sparse_rows_give_the_model_of_dense_ones(model, shape):
    rows, y, queries, _ = documents(*SHAPES[shape])
    weights = np.random.default_rng(0).uniform(1, 3, len(y))
    found, expected = (clone(model).fit(each, y, weights) for each in (rows, rows.toarray()))
    assert scipy.sparse.issparse(found.gallery_.rows.values)
    assert_alike(found, expected, queries)
    assert_allclose(found.predict_proba(queries), expected.predict_proba(queries), atol=1e-5)
    if found.gallery_.has_every_row:
        codes = found.explain(queries), expected.explain(queries.toarray())
        assert_allclose(*(np.nan_to_num(np.abs(each["coef"])) for each in codes), 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("model", "shape"), [(CRC(), "wide"), (AbsCRC(b=0.3), "mixed"), (DSL(), "mixed")], ids=repr
)
def test_a_sparse_gallery_changes_and_is_saved_as_a_dense_one_is(model, shape, tmp_path):
    rows, y, queries, _ = documents(*SHAPES[shape])
    dense = rows.toarray()
    expected = clone(model).fit(dense[:-2], y[:-2]).partial_fit(dense[-2:], [y[-2], 9])
    for first, second in (dense, rows), (rows, dense), (rows, rows):
        found = clone(model).fit(first[:-2], y[:-2]).partial_fit(second[-2:], [y[-2], 9])
        assert_alike(found, expected, queries)
    found.forget(1).save(tmp_path / "model")
    assert_alike(dasksub.load(tmp_path / "model"), expected.forget(1), queries)


@pytest.mark.parametrize(
    "model", [CRC(0.1), AbsCRC(0.1, 0.3), DSL(), DSL(1.0, kernel="rbf", gamma=0.1)], ids=repr
)
def test_a_wide_gallery_is_never_dense(model, tmp_path):
    rows, y, queries, truth = documents([60] * 4, 200_000, n_queries=10)
    clone(model).fit(*documents([5, 5], 50)[:2])  # compiles
    tracemalloc.start()
    clone(model).fit(rows, y).save(tmp_path / "model")
    labels = dasksub.score(tmp_path / "model", queries)["label"]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(labels, truth)
    assert peak < 8 * rows.shape[0] * rows.shape[1] / 2


@pytest.mark.parametrize("model", [CRC(), DSL()], ids=repr)
def test_workers_fit_sparse_blocks_and_score_them_in_parts(
    model, client, small_blocks, monkeypatch
):
    rows, y, queries, _ = documents([20, 40, 300], 120)
    monkeypatch.setattr("dasksub.base.placement.fits_each", lambda *_: False)
    found = dasksub.score(clone(model).fit(rows, y, client=client), queries, client=client)
    expected = dasksub.score(clone(model).fit(rows.toarray(), y), queries.toarray())
    assert_array_equal(found["label"], expected["label"])
    assert_allclose(found["score"], expected["score"], 1e-6)


def test_a_gallery_with_nothing_to_hold_out_is_fitted():
    rows = scipy.sparse.eye_array(3, 9)
    for model in LINEAR:
        assert clone(model).fit(rows, [0, 1, 2]).score(rows, [0, 1, 2]) == 1


@pytest.mark.parametrize(("model", "part"), [(CRC(), "its gallery"), (DSL(), "a class")], ids=repr)
def test_too_many_samples_of_too_many_features_are_refused_unread(model, part):
    rows, y = scipy.sparse.eye_array(LONGEST_SIDE + 3, format="csr") * np.nan, [0] * LONGEST_SIDE
    with pytest.raises(InputError, match=f"at most 16,384 samples in {part}"):
        model.fit(rows, [*y, 0, 1, 1])
    model = clone(model).fit(scipy.sparse.eye_array(3, rows.shape[1]), [0, 1, 1])
    with pytest.raises(InputError, match="at most 16,384 samples"):
        model.partial_fit(rows[3:], y)


def test_a_stored_index_that_is_out_of_range_is_refused(tmp_path):
    DSL().fit(*documents([5, 5], 50)[:2]).save(tmp_path / "model")
    zarr.open_array(tmp_path / "model/model.gallery_.rows.values.indices")[3] = 50
    with pytest.raises(InputError, match="out of range"):
        dasksub.load(tmp_path / "model")


def test_dsl_scales_the_features_of_a_wide_gallery_if_that_helps(tmp_path):
    rows, y, queries, truth = documents([50] * 3, LONGEST_SIDE + 1, n_queries=100)
    rng = np.random.default_rng(0)
    rows, queries = (  # loud features that say nothing
        scipy.sparse.hstack([each, 9 * scipy.sparse.random_array((n, 60), density=0.1, rng=rng)])
        for each, n in ((rows, 150), (queries, 100))
    )
    model, plain = DSL().fit(rows, y), DSL(mu=1.0).fit(rows, y)
    assert plain.feature_scales_ is None
    assert model.score(queries, truth) > plain.score(queries, truth)
    assert_alike(model, DSL().fit(rows.toarray(), y), queries.tocsr()[:9])
    model.partial_fit(queries.tocsr()[:1], truth[:1]).save(tmp_path / "model")
    assert_allclose(
        dasksub.load(tmp_path / "model").class_scores(queries), model.class_scores(queries)
    )
    own = np.setdiff1d(rows.tocsr()[y == 0].indices, rows.tocsr()[y > 0].indices)
    assert np.ptp(model.feature_scales_[own]) > 0
    scales = DSL().fit(rows, y).forget(0).feature_scales_
    assert scales is None or (scales[own] == 1).all()
