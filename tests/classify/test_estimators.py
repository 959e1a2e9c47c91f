import pickle

import dask.array as da
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_estimator

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError
from dasksub.classify.gallery import MOMENTS
from dasksub.engine.core import Engine
from tests.classify.textbook import SHAPES, gallery
from tests.stores import write

X, CODES, QUERIES = gallery([1, 2, 7, 12, 300, 30, 400], 30)
NAMES = np.array(["ant", "bee", "cat", "dog", "eel", "fox", "gnu"])
Y = NAMES[CODES]
MODELS = [CRC(), AbsCRC(), DSL(), DSL(kernel="rbf", rank=50)]
each_model = pytest.mark.parametrize("model", MODELS, ids=repr)


@each_model
def test_it_is_a_scikit_learn_estimator(model):
    check_estimator(model, on_skip=None)


def test_it_works_in_a_grid_search():
    rows, y, _ = gallery([40, 40], 10)
    assert GridSearchCV(DSL(), {"mu": [1e-3, 1e3]}, cv=3).fit(rows, y).best_score_ > 0.7


@each_model
def test_chunks_and_workers_do_not_change_the_model(model, tmp_path, anywhere, small_blocks):
    write(tmp_path / "g/X", X, chunks=(37, 11))
    zarr.create_group(tmp_path / "g")
    zarr.create_array(tmp_path / "g/y", shape=Y.shape, dtype=str, chunks=(100,))[:] = Y
    whole, cut = clone(model).fit(X, Y), clone(model).fit(tmp_path / "g", client=anywhere)
    assert cut.summary() == pytest.approx(whole.summary())
    queries = write(tmp_path / "q", QUERIES, chunks=(7, 30))
    assert_allclose(cut.class_scores(queries, client=anywhere), whole.class_scores(QUERIES), 1e-6)
    assert cut.score(tmp_path / "g", client=anywhere) == np.mean(whole.predict(X) == Y)


@each_model
@pytest.mark.parametrize(("y", "unlabelled"), [(CODES, -1), (CODES * 1.0, "-1"), (Y, "")])
def test_unlabelled_samples_are_left_out(model, y, unlabelled):
    fixed = {name: 0.1 for name in ("lam", "b", "mu", "gamma") if name in model.get_params()}
    model = clone(model).set_params(**fixed)
    rows, gaps = np.vstack([X, QUERIES]), np.append(y, np.full(len(QUERIES), unlabelled, y.dtype))
    expected = clone(model).fit(X, y)
    facts = model.fit(rows, gaps, unlabelled=unlabelled).summary()
    assert facts == expected.summary() | {"n_skipped": 60}
    assert_allclose(model.class_scores(QUERIES), expected.class_scores(QUERIES), 1e-8)
    assert model.score(rows, gaps, unlabelled=unlabelled) == expected.score(X, y)
    assert set(model._gallery().probes.codes) <= set(range(7))


def test_a_fit_reads_the_gallery_once(monkeypatch, small_blocks):
    starts, kernel = [], MOMENTS.block
    watched = MOMENTS._replace(block=lambda b, r: starts.append(b.start) or kernel(b, r))
    monkeypatch.setattr("dasksub.classify.fit.MOMENTS", watched)
    monkeypatch.setattr("dasksub.engine.blocks.Blocks.take", None)
    CRC().fit(X, Y)
    assert len(starts) == len(set(starts)) > 3


@pytest.mark.parametrize("model", [AbsCRC(0.1, 0.2), DSL(1.0, anchor="first")], ids=repr)
def test_a_fit_that_is_short_of_memory_takes_more_passes_to_the_same_model(model, monkeypatch):
    expected = model.fit(X, Y).class_scores(QUERIES)
    monkeypatch.setattr("dasksub.classify.fit._MOMENT_SHARE", 0)
    monkeypatch.setattr("dasksub.classify.fit._RIDING_BYTES", 0)
    assert_allclose(model.fit(X, Y).class_scores(QUERIES), expected, 1e-9, 1e-12)


@pytest.mark.parametrize("model", [CRC(0.1), DSL(1.0)], ids=repr)
def test_the_scorer_does_not_grow_with_large_classes(model):
    small, large = (model.fit(*gallery([n] * 3, 16)[:2])._scorer().nbytes for n in (50, 5000))
    assert small == large


@pytest.mark.parametrize("model", [CRC(), DSL(), DSL(anchor="first")], ids=repr)
@pytest.mark.parametrize("shape", SHAPES)
def test_enrolling_in_batches_gives_the_model_of_one_fit(model, shape):
    rows, codes, queries = gallery(*SHAPES[shape])
    order = np.argsort(-(codes // 2), kind="stable")  # new classes sort before the old ones
    rows, y = rows[order], np.char.add("class ", codes[order].astype(str))
    enrolled = clone(model)
    for batch in np.array_split(np.arange(len(y)), [1, 4, len(y) // 2]):
        enrolled.partial_fit(rows[batch], y[batch])
    whole = clone(model).fit(rows, y)
    assert_array_equal(enrolled.classes_, whole.classes_)
    assert_allclose(enrolled.class_scores(queries), whole.class_scores(queries), 1e-7)


def test_a_loaded_model_enrols_one_sample_of_a_new_class(tmp_path):
    CRC(0.1).fit(X, Y).save(tmp_path / "model")
    model = dasksub.load(tmp_path / "model").partial_fit(QUERIES[:1], ["aardvark"])
    whole = CRC(0.1).fit(np.vstack([X, QUERIES[:1]]), [*Y, "aardvark"])
    assert_allclose(model.class_scores(QUERIES), whole.class_scores(QUERIES), 1e-8)
    assert model.set_params(lam=5.0).partial_fit(QUERIES[:1], ["bee"]).lam_ == 5.0


def test_a_failed_enrolment_loses_nothing():
    model = DSL().fit(X, Y)
    before = model.class_scores(QUERIES)
    for rows, y, message in [
        (QUERIES[:1] * np.nan, ["new"], "no sample .* has any data"),
        (QUERIES[:1] * ([np.nan] + [1] * 29), ["new"], "NaN in row 0"),
        (QUERIES[:1, :5], ["new"], "5 features, but DSL is expecting 30"),
        (QUERIES[:1], [3], "mix text with numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            model.partial_fit(rows, y)
    assert_array_equal(model.class_scores(QUERIES), before)


def test_one_enrolled_class_cannot_predict_and_only_linear_models_enrol():
    with pytest.raises(InputError, match="only 1 class"):
        CRC().partial_fit(X[:3], [1, 1, 1]).predict(X)
    assert not hasattr(DSL(kernel="rbf"), "partial_fit")


@each_model
def test_a_saved_or_pickled_model_gives_the_same_scores(model, tmp_path):
    model = clone(model).fit(X, Y)
    model.save(tmp_path / "model")
    for copy in dasksub.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert copy.get_params() == model.get_params()
        assert_array_equal(copy.predict(QUERIES), model.predict(QUERIES), strict=True)
        assert_allclose(copy.class_scores(QUERIES), model.class_scores(QUERIES), 1e-9)


def test_a_damaged_model_is_refused(tmp_path):
    CRC().fit(X, Y).save(tmp_path / "model")
    chunk = tmp_path / "model/model.gallery_.moments.scatters/c/0/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        dasksub.load(tmp_path / "model")


def test_predict_on_a_dask_array_reads_nothing_until_it_is_computed():
    model, reads = CRC().fit(X, Y), []
    queries = da.from_array(QUERIES, chunks=20).map_blocks(
        lambda block: reads.append(1) or block, meta=QUERIES[:0]
    )
    labels, scores = model.predict(queries), model.decision_function(queries)
    assert not reads
    assert_array_equal(labels.compute(), model.predict(QUERIES), strict=True)
    assert_allclose(scores.compute(), model.decision_function(QUERIES))


def test_one_query_starts_no_job(monkeypatch):
    model = DSL().fit(X, Y)
    monkeypatch.setattr(Engine, "__init__", None)
    assert model.predict(X[CODES == 0]) == ["ant"]


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (CRC(), Y[:-1], "752 samples, but there are 751 labels"),
        (CRC(), np.where(CODES == 0, np.nan, CODES), "label of row .* is missing"),
        (AbsCRC(), ["a"] * len(X), "only 1 class, 'a'"),
        (CRC(0), Y, "lam must be a positive number or 'auto', not 0"),
        (AbsCRC(b=-1), Y, "b must be"),
        (DSL(kernel="cubic"), Y, "kernel must be 'linear' or"),
        (DSL(anchor="last"), Y, "anchor must be"),
        (DSL(kernel=lambda a, b: 1.0), Y, "must give a value for each pair"),
        (DSL(1e-3, kernel=lambda a, b: -a @ b.T), Y, "not positive semi-definite"),
        (DSL(1.0, kernel="poly", gamma=1e200), Y, "overflows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_its_cause(model, y, message):
    with pytest.raises(InputError, match=message):
        model.fit(X, y)
    assert not hasattr(model, "classes_")


def test_a_class_over_the_kernel_limit_is_refused_with_the_way_out():
    rows, y, _ = gallery([5001, 50], 2)
    with pytest.raises(InputError, match=r"class 0 has 5001 samples.* at most 5000 .* rank="):
        DSL(kernel="rbf").fit(rows, y)
    assert DSL(0.1, kernel="rbf", gamma=0.5, rank=30).fit(rows, y).score(rows, y) > 0.9
