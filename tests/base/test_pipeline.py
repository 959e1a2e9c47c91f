import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline

import dasksub
from dasksub import InputError, TwoDLPP
from dasksub.base.pipeline import as_model
from tests.projection.images import make_images
from tests.stores import write

X, codes = make_images(200)
y = np.array(["ann", "bo", "cy", "di"])[codes]


@pytest.mark.parametrize("name", ["CRC", "DSL"])
def test_a_saved_pipeline_scores_as_it_predicts(name, anywhere, tmp_path):
    gallery, queries = write(tmp_path / "g", X[:100]), write(tmp_path / "q", X[100:])
    steps = [("a/b", TwoDLPP(3)), ("skip", "passthrough"), ("last", getattr(dasksub, name)())]
    pipeline = Pipeline(steps).fit(gallery, y[:100])
    dasksub.save(pipeline, tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    assert repr(loaded) == repr(pipeline)
    np.testing.assert_array_equal(loaded.predict(X[100:]), y[100:])
    scored = dasksub.score(loaded, queries, out=tmp_path / "scores", client=anywhere)
    expected = dasksub.score(pipeline[-1], pipeline[0].transform(X[100:]))
    np.testing.assert_array_equal(scored["label"], y[100:])
    np.testing.assert_allclose(scored["score"], expected["score"], rtol=1e-4)


def test_a_last_step_too_large_for_one_worker_is_divided(client, monkeypatch):
    monkeypatch.setattr("dasksub.base.placement.fits_each", lambda *_: False)
    pipeline = make_pipeline(TwoDLPP(3), dasksub.AbsCRC()).fit(X[:100], y[:100])
    assert as_model(pipeline)._scorer().divide() is not None
    divided, whole = (dasksub.score(pipeline, X[100:], client=c) for c in (client, None))
    np.testing.assert_array_equal(divided["label"], y[100:])
    np.testing.assert_allclose(divided["score"], whole["score"], atol=1e-4)


def test_nested_steps_on_dask_input_stay_lazy(tmp_path):
    second = TwoDLPP(4, project="columns", image_shape=(9, 3))
    pipeline = make_pipeline(make_pipeline(TwoDLPP(3), second), dasksub.CRC())
    images = da.from_array(X, (64, 9, 7))
    assert isinstance(pipeline.fit(images, y).predict(images), da.Array)
    dasksub.save(pipeline, tmp_path / "model")
    np.testing.assert_array_equal(dasksub.score(dasksub.load(tmp_path / "model"), X)["label"], y)


def test_pipelines_that_cannot_be_saved_or_scored(tmp_path):
    foreign = make_pipeline(TwoDLPP(3), KNeighborsClassifier(1)).fit(X, y)
    with pytest.raises(InputError, match="KNeighborsClassifier is not a dasksub estimator"):
        dasksub.save(foreign, tmp_path / "model")
    with pytest.raises(NotFittedError):
        dasksub.save(make_pipeline(foreign[0], dasksub.CRC()), tmp_path / "model")
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match="gives no labels"):
        dasksub.score(foreign[:1], X)
    with pytest.raises(InputError, match="fitted on 63 features, but the step before it gives 27"):
        dasksub.score(make_pipeline(foreign[0], dasksub.CRC().fit(X, y)), X)


def test_very_long_results_load_lazily(tmp_path, monkeypatch):
    samples, _ = dasksub.make_subspaces(300, 12, n_clusters=2, subspace_dim=2)
    model = dasksub.LRR(2, lam=0.2).fit(samples)
    dasksub.save(model, tmp_path / "model")
    monkeypatch.setattr("dasksub.base.records._LAZY_BYTES", 1000)
    loaded = dasksub.load(tmp_path / "model")
    assert isinstance(loaded.labels_, da.Array)
    assert isinstance(loaded.outliers_, np.ndarray)
    np.testing.assert_array_equal(loaded.predict(samples), model.predict(samples))
    loaded.save(tmp_path / "copy")
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "copy/model.labels_"), model.labels_)
