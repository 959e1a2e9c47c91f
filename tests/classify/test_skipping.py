"""Skipping the classes that cannot win changes no answer."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dasksub
from dasksub import CRC, DSL, SRMPClassifier
from dasksub.classify.screening import ScreenedScorer
from dasksub.classify.shortcut import ShortcutScorer
from tests.classify.textbook import gallery

SIZES = [1, 2, 5, 9, 9, 14, 14, 14, 20, 30, 33, 80]


@pytest.fixture
def always_skipping(monkeypatch):
    monkeypatch.setattr("dasksub.classify.hulls.LEAST_WEIGHTS", 0)
    monkeypatch.setattr(ScreenedScorer, "ever_pays", True)
    for scorer in ScreenedScorer, ShortcutScorer:
        monkeypatch.setattr(scorer, "_pays", lambda *_: True)
    monkeypatch.setattr("dasksub.classify.selective._RUN_PAIRS", 0)


def assert_ranks_as_if_every_class_were_scored(model, queries, top_k, rtol):
    scores = model.class_scores(queries.astype(float))
    ranked, result = np.sort(scores)[:, ::-1], dasksub.score(model, queries, top_k=top_k)
    assert_array_equal(model.predict(queries), model.classes_[scores.argmax(axis=1)])
    assert_array_equal(result["label"], model.classes_[scores.argmax(axis=1)])
    assert_allclose(result["top_score"], ranked[:, :top_k], rtol, 1e-12)
    whole = dasksub.score(model, queries, probability=True)
    assert_allclose(result["typicality"], whole["typicality"], atol=1e-3)


@pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 1e-3)])
@pytest.mark.parametrize(
    "model",
    [
        DSL(),
        DSL(1e-3),
        DSL(300.0, anchor="first", class_weight="balanced"),
        CRC(),
        CRC(0.01, regularized_residual=False),
    ],
    ids=repr,
)
def test_labels_and_leading_scores_stay_exact(model, dtype, rtol, always_skipping):
    X, y, queries = gallery(SIZES, 64, 130)
    queries[:3] = X[0], 1e13 * queries[1], 0 * X[0]
    assert isinstance(model.fit(X, y)._scorer(), ScreenedScorer | ShortcutScorer)
    for top_k in 1, 4:
        assert_ranks_as_if_every_class_were_scored(model, queries[1:].astype(dtype), top_k, rtol)
    assert model.predict(queries[:1].astype(dtype)) == model.class_scores(queries[:1]).argmax()


@pytest.mark.parametrize("model", [DSL(1.0), CRC(0.1)], ids=repr)
def test_classes_that_differ_in_the_last_digits_are_both_scored(model, always_skipping):
    X, y, queries = gallery([6] * 8, 32, 200)
    twins = X + 1e-7 * np.random.default_rng(1).standard_normal(X.shape)
    model.fit(np.vstack([X, twins]), np.append(y, y + 8))
    assert_ranks_as_if_every_class_were_scored(model, queries.astype("f4"), 2, 1e-3)


def test_enrolment_patches_the_bounds(always_skipping):
    X, y, queries = gallery(SIZES, 64, 130)
    model, whole = DSL(50.0).fit(X, 2 * y), (np.vstack([X, queries[:9]]), [*2 * y])
    for at, label in enumerate([3, 22, 3, 0, -1, 5, 20, 19, 4]):
        model.partial_fit(queries[at : at + 1], [label])
        whole[1].append(label)
        if at % 3:
            model.predict(queries[:1])
    assert model._working.n_patches == 6
    assert_allclose(
        model.class_scores(queries), DSL(50.0).fit(*whole).class_scores(queries), 1e-8, 1e-9
    )
    assert_ranks_as_if_every_class_were_scored(model, queries.astype("f4"), 2, 1e-3)


def test_classes_are_skipped_only_where_the_bounds_are_tight():
    X, y = dasksub.make_subspaces(2400, 96, n_clusters=60, subspace_dim=3, outliers=0)
    scorer = DSL().fit(X, y)._scorer()
    assert scorer._route(1).cost < scorer._whole_cost / 4
    assert not isinstance(DSL(1e-6).fit(X, y)._scorer(), ScreenedScorer)


def test_a_large_gallery_has_a_shortlist_but_for_queries_with_gross_errors(monkeypatch):
    monkeypatch.setattr("dasksub.pursuit.trials.TRIAL_ROWS", 300)
    X, y = dasksub.make_subspaces(700, 48, n_clusters=6, subspace_dim=3, outliers=0)
    held = np.arange(700) % 7 == 0
    assert SRMPClassifier(4).fit(X[held], y[held]).n_neighbors_ is None
    model, queries = SRMPClassifier(4).fit(X[~held], y[~held]), X[held]
    assert (model.n_neighbors_, model.score(queries, y[held])) == (100, 1)
    queries[:, ::5] = 50
    assert model.score(queries, y[held]) > 0.97
    trusting = replace(model._scorer(), reach=np.inf)
    assert np.mean(trusting.winners(queries) == y[held]) < 0.9


def test_workers_skip_classes_too(client):
    X, y = dasksub.make_subspaces(2400, 96, n_clusters=60, subspace_dim=3, outliers=0)
    model = DSL().fit(X, y)
    assert_array_equal(model.predict(X, client=client), model.class_scores(X).argmax(axis=1))
