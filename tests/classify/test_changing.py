"""A gallery that gains and loses classes, and what a stored model holds of it."""

import pickle

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError, SRMPClassifier
from dasksub.classify import hulls
from dasksub.linalg.growth import appended
from tests.classify.textbook import gallery

X, CODES, QUERIES = gallery([3, 7, 12, 40, 30], 16)
Y = np.array(["ant", "bee", "cat", "dog", "eel"])[CODES]
LINEAR = [CRC(), AbsCRC(b=0.3), DSL()]


def reloaded(model, path):
    model.save(path)
    return dasksub.load(path)


def rows_in(model, rows):
    """Which of them, as given or at unit length, its pickle holds."""
    held, units = pickle.dumps(model), rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.array(
        [a.tobytes() in held or b.tobytes() in held for a, b in zip(rows, units, strict=True)]
    )


@pytest.mark.parametrize("model", [*LINEAR, SRMPClassifier(standardize=False)], ids=repr)
@pytest.mark.parametrize("gone", ["bee", ["ant", "dog"]])
def test_forgetting_gives_the_model_that_never_saw_the_class(model, gone):
    kept = ~np.isin(Y, gone)
    found, expected = clone(model).fit(X, Y).forget(gone), clone(model).fit(X[kept], Y[kept])
    assert found.summary() == pytest.approx(expected.summary())
    assert_allclose(found.class_scores(QUERIES), expected.class_scores(QUERIES), 1e-4, 1e-5)
    assert_allclose(found.predict_proba(QUERIES), expected.predict_proba(QUERIES), atol=1e-4)
    assert_allclose(*(np.sort(each.calibration_.fits) for each in (found, expected)), 1e-3)


@pytest.mark.parametrize(
    "model", [*LINEAR, DSL(kernel="rbf"), DSL(kernel="rbf", rank=20)], ids=repr
)
def test_a_loaded_model_forgets_too(model, tmp_path):
    model = reloaded(clone(model).fit(X, Y), tmp_path / "before").forget(["bee", "dog"])
    model, kept = reloaded(model, tmp_path / "after"), ~np.isin(Y, ["bee", "dog"])
    assert model.classes_.tolist() == ["ant", "cat", "eel"]
    assert not rows_in(model, X[~kept]).any()
    assert len(model.calibration_.fits) <= kept.sum()
    assert model.score(X[kept], Y[kept]) > 0.8
    assert model.predict_proba(QUERIES).shape == (len(QUERIES), 3)


def test_forgetting_takes_a_class_out_of_the_standardising():
    rows = np.where((Y == "dog")[:, None], X + 100, X)
    model = SRMPClassifier(standardize=True).fit(rows, Y).forget("dog")
    expected = SRMPClassifier(standardize=True).fit(rows[Y != "dog"], Y[Y != "dog"])
    assert_allclose(model.class_scores(QUERIES), expected.class_scores(QUERIES), atol=1e-3)
    assert model.gallery_.standardizers[0].high.max() < 10


@pytest.mark.parametrize("model", [CRC(), SRMPClassifier()], ids=repr)
def test_what_cannot_be_forgotten_is_named(model):
    with pytest.raises(NotFittedError):
        model.forget("ant")
    model = clone(model).fit(X, Y)
    for classes, message in [
        (["ant", "yak"], "'yak' is not one"),
        (Y[Y != "ant"], "leave 1 class"),
    ]:
        with pytest.raises(InputError, match=message):
            model.forget(classes)
    assert len(model.classes_) == 5


@pytest.mark.parametrize("model", [CRC(), AbsCRC(b=0), DSL()], ids=repr)
def test_a_stored_model_holds_only_the_rows_that_it_predicts_with(model, tmp_path):
    model = clone(model).fit(X[:-4], Y[:-4]).partial_fit(X[-4:], Y[-4:])
    for stored in model, reloaded(model, tmp_path / "model"):
        assert_array_equal(rows_in(stored, X), CODES < 2)
    assert zarr.open_array(tmp_path / "model/model.gallery_.probes.values").size == 0
    assert not rows_in(clone(model).partial_fit(X[CODES == 3], Y[CODES == 3]), X).any()


@pytest.mark.parametrize("model", [CRC(), DSL()], ids=repr)
def test_a_loaded_model_chooses_again_once_every_large_class_has_new_samples(model, tmp_path):
    model = reloaded(clone(model).fit(X, Y), tmp_path / "model")
    assert model.partial_fit(QUERIES[:20], ["new"] * 20).n_samples_tuned_ == len(X)
    assert model.predict_proba(QUERIES).shape == (len(QUERIES), 6)
    assert model.partial_fit(X[::2] + 0.1, Y[::2]).n_samples_tuned_ == model.n_samples_


def test_an_option_that_needs_rows_which_were_not_stored_is_refused(tmp_path):
    for at, (model, option) in enumerate([(DSL(), {"anchor": "first"}), (AbsCRC(b=0), {"b": 1})]):
        model = reloaded(model.fit(X, Y), tmp_path / str(at)).set_params(**option)
        with pytest.raises(InputError, match="fit it again"):
            model.partial_fit(X[:1], Y[:1])
        with pytest.raises(InputError, match="options have changed"):
            model.forget("ant")


@pytest.mark.parametrize("model", [AbsCRC(), SRMPClassifier(standardize=False)], ids=repr)
def test_enrolling_in_batches_gives_the_model_of_one_fit(model):
    order, enrolled = np.argsort(-CODES, kind="stable"), clone(model)
    for batch in np.split(order, [1, 4, 50, 52]):
        enrolled.partial_fit(X[batch], Y[batch])
    whole = clone(model).fit(X[order], Y[order])
    assert_allclose(enrolled.class_scores(QUERIES), whole.class_scores(QUERIES), 1e-5, 1e-6)


def test_dsl_works_again_only_on_the_classes_that_gained_samples(monkeypatch):
    model, sizes, small = DSL().fit(X, Y), [], hulls._small
    monkeypatch.setattr(
        hulls, "_small", lambda rows, *a: sizes.append(len(rows)) or small(rows, *a)
    )
    assert model.partial_fit(QUERIES[:2] + 9, ["yak"] * 2).predict(QUERIES[:1] + 9) == ["yak"]
    assert sizes == [2]


def test_appending_copies_only_the_new_rows_and_changes_no_earlier_array():
    first = appended(np.arange(100.0), np.ones(1))
    second, branch = appended(first, np.full(2, 2.0)), appended(first, np.full(2, 3.0))
    assert np.shares_memory(first, second)
    assert (second[-3:].tolist(), branch[-3:].tolist()) == ([1, 2, 2], [1, 3, 3])
    assert_array_equal(appended(second[::-1], first), np.append(second[::-1], first))


@pytest.mark.parametrize("model", [CRC(), SRMPClassifier()], ids=repr)
def test_the_name_of_a_forgotten_class_is_gone_too(model):
    weights = {"aardvark": 2, "bee": 3}
    model = clone(model).set_params(class_weight=weights).fit(X, np.where(CODES, Y, "aardvark"))
    model.forget(xr.DataArray("aardvark"))  # as one item of a result's labels is
    assert b"aardvark" not in pickle.dumps(model)
    assert (model.class_weight, model.classes_.dtype, len(weights)) == ({"bee": 3}, "U3", 2)


@pytest.mark.parametrize("model", [CRC(), DSL()], ids=repr)
def test_a_few_new_samples_do_not_replace_a_loaded_models_calibration(model, tmp_path):
    model = reloaded(clone(model).fit(X, Y), tmp_path / "model")
    model.partial_fit(QUERIES[:3], ["cat", "dog", "eel"]).forget("ant")
    assert len(model.calibration_.fits) == np.sum(Y != "ant")
