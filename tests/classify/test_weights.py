"""Uneven classes, and the weights of classes and samples."""

from datetime import date

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError, SRMPClassifier
from dasksub.base.probes import MOST_PROBES, draw_probes
from dasksub.classify.sizes import SizeCurve
from tests.classify.textbook import gallery, hull_distances

MODELS = [CRC(), AbsCRC(), DSL(), DSL(kernel="rbf"), SRMPClassifier()]
X, Y, QUERIES = gallery([3, 7, 12, 40], 16)


def overlapping(sizes, seed):
    """Classes that share their directions of spread, so that a large one spans them all."""
    centres = np.random.default_rng(0).standard_normal((len(sizes), 24))
    y = np.repeat(np.arange(len(sizes)), sizes)
    return centres[y] + np.random.default_rng(seed).standard_normal((len(y), 24)), y


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_a_class_of_five_is_recognised_beside_large_ones(model):
    (rows, y), (queries, truth) = overlapping([200, 200, 5], 1), overlapping([100] * 3, 2)
    models = [clone(model).fit(rows, y)]
    if hasattr(model, "partial_fit"):
        models.append(clone(model).fit(rows[:400], y[:400]).partial_fit(rows[400:], y[400:]))
        assert models[1].n_samples_tuned_ == 400
    unweighted = clone(model).set_params(class_weight=None).fit(rows, y)
    for each in models:
        assert each.score(queries, truth) >= max(0.9, unweighted.score(queries, truth))


@pytest.mark.parametrize(
    "model",
    [
        CRC(0.1),
        AbsCRC(0.1, 0.3),
        DSL(2.0),
        DSL(2.0, anchor="first"),
        DSL(0.1, kernel="rbf", gamma=0.05),
        DSL(),
    ],
    ids=repr,
)
def test_a_weight_is_so_many_copies(model):
    weights = np.random.default_rng(0).integers(4, size=len(Y))
    weighted = clone(model).fit(X, Y, weights)
    copied = clone(model).fit(X.repeat(weights, axis=0), Y.repeat(weights))
    assert_allclose(weighted.class_scores(QUERIES), copied.class_scores(QUERIES), 1e-7, 1e-9)
    assert_allclose(weighted.predict_proba(QUERIES), copied.predict_proba(QUERIES), atol=1e-7)


@pytest.mark.parametrize("model", [CRC(0.1), AbsCRC(0.1, 0.3), DSL(2.0)], ids=repr)
def test_weights_may_begin_with_a_later_batch(model):
    weights = np.where(np.arange(len(Y)) < 58, 1, 0.3)
    enrolled = clone(model).fit(X[:58], Y[:58]).partial_fit(X[58:], Y[58:], None, weights[58:])
    expected = clone(model).fit(X, Y, weights).class_scores(QUERIES)
    assert_allclose(enrolled.class_scores(QUERIES), expected, 1e-7, 1e-9)


@pytest.mark.parametrize("model", [CRC(0.1), AbsCRC(0.1, 0.3)], ids=repr)
def test_a_class_weight_is_that_of_each_of_its_samples_in_a_code(model):
    balanced = clone(model).set_params(class_weight="balanced").fit(X, Y)
    assert_allclose(balanced.class_weight_, len(Y) / 4 / np.bincount(Y))
    expected = clone(model).fit(X, Y, balanced.class_weight_[Y]).class_scores(QUERIES)
    assert_allclose(balanced.class_scores(QUERIES), expected, 1e-7, 1e-9)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_balancing_leaves_an_even_gallery_as_it_is(model):
    rows, y, queries = gallery([12] * 3, 16)
    plain = clone(model).set_params(class_weight=None).fit(rows, y)
    assert_allclose(clone(model).fit(rows, y).class_scores(queries), plain.class_scores(queries))


@pytest.mark.parametrize("model", [CRC(), DSL(), SRMPClassifier()], ids=repr)
def test_a_mapping_favours_its_class_and_is_saved(model, tmp_path):
    plain = clone(model).set_params(class_weight=None).fit(X, Y)
    clone(model).set_params(class_weight={1: 20.0}).fit(X, Y).save(tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    assert (loaded.class_weight, loaded.class_weight_.tolist()) == ({1: 20}, [1, 20, 1, 1])
    assert np.mean(loaded.predict(QUERIES) == 1) > np.mean(plain.predict(QUERIES) == 1)


def test_mislabelled_atoms_of_little_weight_do_not_win():
    (rows, y), queries = overlapping([60, 60], 1), overlapping([100, 100], 2)
    wrong = np.arange(120) % 2
    weighted = SRMPClassifier().fit(rows, y ^ wrong, 1e-4**wrong).score(*queries)
    assert weighted > 0.85 > 0.6 > SRMPClassifier().fit(rows, y ^ wrong).score(*queries)


def test_the_size_curve_foretells_the_distance_to_smaller_classes():
    rows = np.random.default_rng(0).standard_normal((500, 30)) / np.arange(1, 31) ** 0.5
    energies = np.linalg.svd(rows[:200] - rows[:200].mean(axis=0))[1] ** 2
    sizes, found = np.array([2, 5, 20, 200]), []
    for size in sizes:
        found.append(hull_distances(rows[:200], np.arange(200) // size, rows[200:], 3.0).mean())
    factors = SizeCurve.of([(200, energies)], 3.0, 1).factors(sizes, np.full(4, 200))
    assert_allclose(factors * found, found[-1], rtol=0.12)


def test_every_sample_of_a_small_class_is_a_probe_however_large_the_others():
    codes = np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [90_000, 9000, 7, 50]))
    rows, _ = draw_probes(codes, np.array([90_000, 9000, 7]), 0)
    assert len(set(rows)) == MOST_PROBES
    assert sorted(np.bincount(codes[rows])) == [7, 1496, 1497]


@pytest.mark.parametrize("model", [CRC(), SRMPClassifier()], ids=repr)
@pytest.mark.parametrize(
    ("class_weight", "sample_weight", "message"),
    [
        ("even", None, "class_weight must be 'auto', 'balanced', None or a mapping"),
        ({0: -1}, None, "class_weight of 0 must be a positive number"),
        ({9: 2}, None, "class_weight names 9, which is not one of the labels"),
        (None, [1, 2], "62 samples, but 2 in sample_weight"),
        (None, np.r_[1, np.nan, np.ones(60)], "sample_weight is nan in row 1"),
        (None, -np.ones(62), "must be finite and not negative"),
        (None, Y == 3, "only 1 class"),
    ],
)
def test_bad_weights_are_named(model, class_weight, sample_weight, message):
    with pytest.raises(InputError, match=message):
        clone(model).set_params(class_weight=class_weight).fit(X, Y, sample_weight)


def test_weights_travel_with_their_blocks(anywhere, small_blocks):
    rows, y, queries = gallery([300, 5, 400], 30)
    weights = np.random.default_rng(0).integers(3, size=len(y))
    model = DSL(2.0).fit(rows, y, weights, client=anywhere)
    expected = hull_distances(rows.repeat(weights, axis=0), y.repeat(weights), queries, 2.0)
    assert_allclose(model.class_scores(queries), -expected, 1e-8)
    assert_array_equal(model.class_weight_, 1)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_slightly_uneven_classes_stay_unweighted_if_nothing_is_gained(model):
    rows, y = overlapping([30, 20, 24], 1)
    model, plain = clone(model).fit(rows, y), clone(model).set_params(class_weight=None)
    assert_allclose(model.class_scores(rows + 1), plain.fit(rows, y).class_scores(rows + 1))
    if hasattr(model, "partial_fit"):
        assert_allclose(model.partial_fit(-rows[:4], [3] * 4).class_weight_, [1, 1, 1, 5])


def test_slightly_uneven_classes_are_balanced_if_held_out_samples_clearly_gain():
    rows, y = overlapping([60, 30] * 5, 1)
    rows += np.random.default_rng(2).standard_normal(rows.shape) + 3
    assert_allclose(CRC().fit(rows, y).class_weight_, [0.75, 1.5] * 5)


@pytest.mark.parametrize("unit", ["D", "ns"])
def test_a_mapping_may_name_dates(unit, tmp_path):
    days = np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype(f"M8[{unit}]")
    CRC(class_weight={days[0]: 3, date(2020, 1, 3): 2}).fit(X, days[Y]).save(tmp_path / "model")
    assert dasksub.load(tmp_path / "model").forget(days[1]).class_weight_.tolist() == [3, 2, 1]


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_auto_does_not_mind_weights_that_are_tiny(model):
    tiny, plain = clone(model).fit(X, Y, np.full(len(Y), 2.0**-30)), clone(model).fit(X, Y)
    assert_array_equal(tiny.predict(QUERIES), plain.predict(QUERIES))


@pytest.mark.parametrize("model", [CRC(), SRMPClassifier(standardize=False)], ids=repr)
def test_another_class_weight_holds_in_full_from_the_next_enrolment(model):
    enrolled = clone(model).set_params(class_weight=None).fit(X[:-1], Y[:-1])
    enrolled.set_params(class_weight="auto").partial_fit(X[-1:], Y[-1:])
    expected = clone(model).fit(X, Y).predict_proba(QUERIES)
    assert_allclose(enrolled.predict_proba(QUERIES), expected, atol=1e-5)


@pytest.mark.parametrize(("labels", "name"), [(Y * 1.0, "1"), (Y.astype("S"), b"1")])
def test_a_label_is_known_as_it_is_typed_or_was_given(labels, name):
    assert CRC(class_weight={name: 2}).fit(X, labels).class_weight_.tolist() == [1, 2, 1, 1]
