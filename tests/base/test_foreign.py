"""scikit-learn's own estimators in what is scored and saved."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, Normalizer, StandardScaler
from sklearn.svm import SVC

import dasksub
from dasksub import CRC, DSL, InputError
from dasksub.base.features import transform
from dasksub.base.pipeline import as_model
from tests.classify.textbook import gallery
from tests.stores import write

X, CODES, QUERIES = gallery([30, 9, 12, 20], 8, n_queries=300)
Y = np.array(["ash", "elm", "fir", "oak"])[CODES]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler(copy=False), SVC(decision_function_shape="ovo")],
        [KBinsDiscretizer(3, strategy="uniform"), CRC(0.1)],
        [Normalizer(), SVC()],
        [PCA(3), KNeighborsClassifier(2)],
        [RandomForestClassifier(3, random_state=0)],
        [HistGradientBoostingClassifier(max_iter=1)],
        [KMeans(3, n_init=1, random_state=0)],
        [GridSearchCV(make_pipeline(PCA(5), DSL(1.0)), {"pca__whiten": [True]}, cv=2)],
    ],
    ids=lambda steps: type(steps[-1]).__name__,
)
def test_any_pipeline_scores_as_it_predicts_and_is_known_again(steps, tmp_path):
    pipeline, out = make_pipeline(*steps).fit(X.copy(), Y), tmp_path / "out"
    dasksub.score(pipeline, QUERIES[:100], out=out)
    result = dasksub.score(pipeline, QUERIES, out=out, append=True)
    assert result["label"].values.tolist() == pipeline.predict(QUERIES.copy()).tolist()
    with pytest.raises(InputError, match="another model"):
        dasksub.score(pipeline.fit(X[1:].copy(), Y[1:]), QUERIES, out=out, append=True)


def test_two_classes_have_their_lead_as_margin_and_a_threshold_holds():
    model = LogisticRegression().fit(X, CODES > 1)
    assert_allclose(dasksub.score(model, QUERIES)["margin"], abs(model.decision_function(QUERIES)))
    strict = FixedThresholdClassifier(model, threshold=0.9).fit(X, CODES > 1)
    assert (strict.predict(QUERIES) != model.predict(QUERIES)).any()
    assert_array_equal(dasksub.score(strict, QUERIES)["label"], strict.predict(QUERIES))


@pytest.mark.filterwarnings("error")
def test_an_imputer_gets_its_gaps_by_column_name():
    known, queries = (pd.DataFrame(rows.copy(), columns=list("abcdefgh")) for rows in (X, QUERIES))
    first = make_column_transformer((SimpleImputer(), ["b", "a"]), (StandardScaler(), ["c", "d"]))
    pipeline = make_pipeline(first, DSL(1.0)).fit(known, Y)
    queries.loc[1, "a"], queries.loc[2, "c"], queries.loc[3, "a"] = np.nan, np.nan, np.inf
    result = dasksub.score(pipeline, queries)
    assert_array_equal(np.flatnonzero(~result["valid"]), [2, 3])
    assert_array_equal(result["label"][result["valid"]], pipeline.predict(queries.drop([2, 3])))
    with pytest.raises(InputError, match="put the columns or bands in that order"):
        dasksub.score(pipeline, queries[list("bacdefgh")])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_query_whose_features_are_not_finite_is_invalid():
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), PCA(3), CRC(0.1)).fit(abs(X), Y)
    assert_array_equal(dasksub.score(pipeline, [[1] * 8, [-1] * 8])["valid"], [True, False])
    assert not dasksub.score(pipeline, [[-1] * 8])["valid"].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_three_steps_are_saved_as_plain_arrays(dtype, client, tmp_path):
    steps = StandardScaler(), PCA(0.99, whiten=True), Normalizer("l1"), DSL(1.0)
    pipeline, queries = make_pipeline(*steps).fit(X.astype(dtype), Y), QUERIES.astype(dtype)
    dasksub.save(pipeline, tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    assert repr(loaded) == repr(pipeline)
    assert_array_equal(loaded[1].explained_variance_ratio_, pipeline[1].explained_variance_ratio_)
    features = pipeline[:-1].transform(queries)
    assert_allclose(transform(as_model(loaded[:-1]), queries), features, atol=1e-5)
    out, stored = tmp_path / "out", write(tmp_path / "q", queries)
    dasksub.score(pipeline, queries[:100], out=out)
    result = dasksub.score(tmp_path / "model", stored, out=out, append=True, client=client)
    xr.testing.assert_allclose(result, dasksub.score(pipeline[-1], features), 1e-3, 1e-4)


def test_what_cannot_be_saved_or_scored(tmp_path):
    mine = type("PCA", (PCA,), {"__module__": __name__})
    with pytest.raises(InputError, match="only StandardScaler, Normalizer, PCA can be saved"):
        dasksub.save(make_pipeline(mine(3), CRC(0.1)).fit(X, Y), tmp_path / "model")
    assert not list(tmp_path.iterdir())
    scaler = StandardScaler().fit(X)
    for model, cause in [
        (Ridge().fit(X, CODES), "Ridge gives no labels"),
        (make_pipeline(scaler, CRC(0.1).fit(X[:, :5], Y)), "gives 8 features, but the step after"),
        (make_pipeline(PCA(2), CRC(0.1)).fit(X[:, :5], Y), "8 features, but PCA is expecting 5"),
    ]:
        with pytest.raises(InputError, match=cause):
            dasksub.score(model, QUERIES)


def test_a_scikit_learn_classifier_gives_its_own_probability():
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, Y)
    result = dasksub.score(pipeline, QUERIES, probability=True)
    assert_allclose(result["probability"], pipeline.predict_proba(QUERIES).max(axis=1))
    with pytest.raises(InputError, match="SVC has no predict_proba"):
        dasksub.score(SVC().fit(X, Y), QUERIES, probability=True)


def test_a_pipeline_keeps_the_outlier_scores_of_its_last_step():
    pipeline = make_pipeline(Normalizer(), dasksub.LRR(4, lam=0.5)).fit(X)
    expected = dasksub.score(pipeline[-1], pipeline[0].transform(QUERIES))
    xr.testing.assert_allclose(dasksub.score(pipeline, QUERIES), expected)
    assert {"outlier_score", "outlier"} <= set(expected)
