import numpy as np
import pytest
import zarr
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import dasksub
from tests.outliers.samples import subspaces

X, Y = subspaces([100] * 3, d=32, n_outliers=20)


@pytest.fixture(scope="module")
def model():
    return dasksub.lrr(X)


def test_the_default_flags_scores_above_one(model):
    assert model.outlier_threshold_ == 1
    np.testing.assert_array_equal(model.outliers_, Y < 0)
    np.testing.assert_array_equal(np.asarray(model.outlier_scores_) > 1, Y < 0)


@pytest.mark.parametrize("lam", ["auto", 0.2])
@pytest.mark.parametrize("share", [0.025, 0.5])
def test_contamination_flags_that_share_of_the_highest_scores(lam, share):
    model = dasksub.lrr(X, n_clusters=3, lam=lam, contamination=share)
    scores, mask = np.asarray(model.outlier_scores_), np.asarray(model.outliers_)
    assert mask.sum() == share * len(X)
    assert scores[~mask].max() <= model.outlier_threshold_ < scores[mask].min()


@pytest.mark.parametrize(
    "options",
    [{"contamination": 0}, {"contamination": 0.6}, {"contamination": 0.1, "outlier_threshold": 1}],
)
def test_an_impossible_contamination_is_refused(options):
    with pytest.raises(ValueError, match="contamination"):
        dasksub.lrr(X, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"lam": 0.2},
        {"lam": "theorem", "outlier_share": 0.01},
        {"outlier_threshold": 0.5},
        {"dictionary": X[Y >= 0][:100]},
    ],
    ids=["lam", "theorem", "threshold", "dictionary"],
)
def test_the_papers_options_score_the_length_of_the_error(options):
    model = dasksub.lrr(X, n_clusters=3, **options)
    lengths = np.linalg.norm(model.decompose(X)["error"], axis=1)
    assert model.detector_ is None
    np.testing.assert_allclose(model.outlier_scores_, lengths, atol=1e-6)


def test_an_all_zero_row_scores_zero_however_far_it_is():
    model = dasksub.lrr(X + 10, n_clusters=3)
    scores = np.asarray(model.outlier_scores(np.outer([0, 1e-3], np.ones(32))))
    assert scores[0] == 0
    assert scores[1] > 1


def test_a_saved_model_screens_a_store_as_the_fit_did(model, tmp_path):
    zarr.create_array(tmp_path / "data.zarr", data=X, chunks=(70, 32))
    model.save(tmp_path / "model.zarr")
    result = dasksub.score(
        tmp_path / "model.zarr", tmp_path / "data.zarr", out=tmp_path / "scores.zarr"
    )
    np.testing.assert_allclose(result["outlier_score"], model.outlier_scores_, rtol=1e-6)
    np.testing.assert_array_equal(result["outlier"], model.outliers_)


def test_invalid_rows_have_no_score_and_are_not_flagged(model):
    rows = X[Y < 0][:4].copy()
    rows[1, 0], rows[2, 5] = np.nan, np.inf
    result = dasksub.score(model, rows)
    np.testing.assert_array_equal(result["valid"], [True, False, False, True])
    np.testing.assert_array_equal(result["outlier"], result["valid"])
    np.testing.assert_array_equal(np.isfinite(result["outlier_score"]), result["valid"])


def test_small_blobs_are_kept_by_a_fit_and_by_its_saved_model(tmp_path):
    X, y = make_blobs([800, 300, 60, 25], 5, random_state=1)
    model = dasksub.lrr(X)
    assert np.mean(np.asarray(model.outliers_)) < 0.005
    assert adjusted_rand_score(y, np.asarray(model.labels_)) > 0.95
    model.save(tmp_path / "model.zarr")
    scores = dasksub.load(tmp_path / "model.zarr").outlier_scores(X)
    np.testing.assert_allclose(scores, model.outlier_scores_, rtol=1e-6)
