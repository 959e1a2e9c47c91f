import logging

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import parametrize_with_checks

import dasksub
from dasksub import LRR, InputError, NotEnoughMemoryError, clustering_accuracy, make_subspaces
from dasksub.data.zarr_source import ZarrSource
from tests.stores import write

X, Y = make_subspaces(3000, 48, n_clusters=4, subspace_dim=3)
SOME = X[::3]


@pytest.fixture(scope="module")
def model():
    return dasksub.lrr(X)


@pytest.fixture(scope="module")
def small_model():
    return dasksub.lrr(SOME)


@parametrize_with_checks([LRR()])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_and_a_grid_search():
    pipeline = make_pipeline(Normalizer(), LRR(4))
    search = GridSearchCV(pipeline, {"lrr__lam": [0.2, 0.4]}, scoring="adjusted_rand_score", cv=2)
    inliers = np.random.default_rng(0).permutation(np.flatnonzero(Y >= 0))[:600]
    assert search.fit(X[inliers], Y[inliers]).best_score_ > 0.95


def test_the_defaults_find_the_clusters_and_the_outliers(model):
    assert (model.n_clusters_, model.rank_, model.converged_) == (4, 12, True)
    assert clustering_accuracy(Y, model.labels_) > 0.995
    assert roc_auc_score(Y < 0, model.outlier_scores_) > 0.999
    assert np.mean(model.outliers_ == (Y < 0)) > 0.998


def test_the_choices_are_logged(caplog):
    with caplog.at_level(logging.INFO, "dasksub"):
        fitted = dasksub.lrr(X[::5])
    assert f"chose lam={fitted.lam_:.4g}" in caplog.text
    assert fitted.affinity_ in caplog.text


@pytest.mark.parametrize(
    "layout",
    [{"chunks": (77, 48)}, {"chunks": (400, 5)}, {"chunks": (50, 48), "shards": (400, 48)}],
)
def test_the_answer_ignores_chunks_and_workers(
    small_model, layout, tmp_path, anywhere, small_blocks
):
    model = small_model
    fitted = dasksub.lrr(write(tmp_path / "x", SOME, **layout), client=anywhere)
    np.testing.assert_array_equal(fitted.labels_, model.labels_)
    np.testing.assert_allclose(fitted.outlier_scores_, model.outlier_scores_, rtol=1e-3)
    assert fitted.lam_ == pytest.approx(model.lam_, rel=1e-9)
    assert fitted.objective_ == pytest.approx(model.objective_, rel=1e-6)


@pytest.mark.parametrize(
    ("scale", "dtype"), [(1e-25, "f4"), (255, "f4"), (1e25, "f4"), (1e-100, "f8"), (1e100, "f8")]
)
def test_the_answer_ignores_the_datas_units(small_model, scale, dtype):
    model, inliers = small_model, Y[::3] >= 0
    fitted = dasksub.lrr((SOME.astype(float) * scale).astype(dtype))
    np.testing.assert_array_equal(fitted.labels_[inliers], model.labels_[inliers])
    np.testing.assert_array_equal(fitted.outliers_, model.outliers_)
    assert fitted.lam_ * scale == pytest.approx(model.lam_, rel=1e-5)
    assert fitted.objective_ == pytest.approx(model.objective_, rel=1e-4)


@pytest.mark.parametrize("cached", [True, False])
def test_the_passes_over_the_data_are_the_solvers_and_two_more(cached, tmp_path, monkeypatch):
    rows, read = [], ZarrSource.read
    monkeypatch.setattr(ZarrSource, "read", lambda s, a, b: rows.append(b - a) or read(s, a, b))
    if not cached:
        monkeypatch.setattr("dasksub.engine.plan._CACHE_SHARE", 0)
    fitted = dasksub.lrr(write(tmp_path / "x", X), lam=0.04)
    assert fitted.n_passes_ <= 8
    assert sum(rows) == len(X) * (1 if cached else fitted.n_passes_ + 2)


def test_the_driver_reads_no_rows_and_out_opens_in_xarray(model, tmp_path, client, monkeypatch):
    data = write(tmp_path / "x", X, chunks=(500, 48))
    with monkeypatch.context() as patch:
        patch.setattr(ZarrSource, "_fetch", lambda *_: pytest.fail("read on the driver"))
        fitted = dasksub.lrr(data, client=client, out=tmp_path / "out")
    result = xr.open_zarr(tmp_path / "out")
    assert result.sizes == {"sample": len(X)}
    assert result.attrs["n_clusters"] == 4
    np.testing.assert_array_equal(result["label"], model.labels_, strict=True)
    np.testing.assert_array_equal(result["outlier"], model.outliers_, strict=True)
    np.testing.assert_array_equal(np.asarray(fitted.labels_), model.labels_)
    np.testing.assert_array_equal(np.asarray(fitted.outlier_scores_), result["outlier_score"])


def test_wide_data_gives_the_answer_of_the_same_data_in_few_dimensions(anywhere, small_blocks):
    narrow = X[::20].astype(float)
    lift = np.linalg.qr(np.random.default_rng(0).standard_normal((900, 48))).Q
    tall, wide = (
        dasksub.lrr(a, n_clusters=4, lam=0.6, client=anywhere) for a in (narrow, narrow @ lift.T)
    )
    assert wide.objective_ == pytest.approx(tall.objective_, rel=1e-5)
    assert (
        clustering_accuracy(Y[::20], wide.labels_)
        == clustering_accuracy(Y[::20], tall.labels_)
        == 1
    )


def test_zero_rows_duplicates_and_constant_columns_are_ordinary():
    data = np.hstack([X, np.zeros((len(X), 1)), np.full((len(X), 1), 0.05)])
    data, truth = np.vstack([data, data[:500], np.zeros((200, 50))]), np.r_[Y, Y[:500], [-1] * 200]
    fitted = dasksub.lrr(data)
    assert fitted.n_clusters_ == 4
    assert clustering_accuracy(truth, fitted.labels_) > 0.99
    np.testing.assert_array_equal(fitted.labels_ == -1, ~data.any(axis=1))
    assert not fitted.outliers_[-200:].any()


def test_a_small_cluster_at_the_end_of_a_sorted_store_is_kept():
    data, truth = make_subspaces(90_000, 40, n_clusters=3, subspace_dim=3, noise=0.01, outliers=0)
    kept = (truth < 2) | (np.arange(len(truth)) > len(truth) - 60)
    fitted = dasksub.lrr(data[kept], n_clusters=3, lam=0.2)
    assert clustering_accuracy(truth[kept][-59:], fitted.labels_[-59:]) == 1
    assert np.count_nonzero(fitted.labels_ == fitted.labels_[-1]) < 100


def test_new_samples_are_treated_as_the_training_samples_were():
    fitted = LRR().fit(X[::2])
    np.testing.assert_array_equal(fitted.predict(X[::2]), fitted.labels_)
    assert clustering_accuracy(Y, fitted.predict(X)) > 0.995
    flagged = fitted.outlier_scores(X[1::2]) > fitted.outlier_threshold_
    assert np.mean(flagged == (Y[1::2] < 0)) > 0.995
    embedding = fitted.transform(X[1::2])
    np.testing.assert_allclose(np.linalg.norm(embedding, axis=1), 1)
    assert np.abs(embedding[Y[1::2] == 0] @ embedding[Y[1::2] == 1].T).mean() < 0.05


def test_a_new_sample_outside_the_row_space_is_an_outlier():
    fitted = LRR(4).fit(np.hstack([X, np.zeros((len(X), 1))]))
    assert fitted.outlier_scores(np.eye(49)[-1:]) > fitted.outlier_threshold_
    by_errors = LRR(4, lam=fitted.lam_).fit(np.hstack([X, np.zeros((len(X), 1))]))
    assert by_errors.outlier_scores(np.eye(49)[-1:]) == pytest.approx(1)


def test_dask_input_stays_lazy(model):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        labels = model.predict(da.from_array(X, chunks=(700, 48)))
        parts = model.decompose(X)
    np.testing.assert_array_equal(labels.compute(), model.labels_)
    assert parts["clean"].chunks


def test_decompose_gives_the_solution_that_was_certified(tmp_path):
    images = X[::6].reshape(-1, 6, 8)
    fitted = dasksub.lrr(images, lam=0.3)
    parts = fitted.decompose(write(tmp_path / "x", images)).compute()
    Z, flat = parts["left"].values @ parts["right"].values.T, X[::6].astype(float)
    assert parts["clean"].dims == ("sample", "height", "width")
    np.testing.assert_allclose(parts["clean"] + parts["error"], images, atol=1e-12)
    np.testing.assert_allclose(parts["clean"].values.reshape(flat.shape), Z.T @ flat, atol=1e-9)
    errors = np.linalg.norm(parts["error"].values, axis=(1, 2))
    np.testing.assert_allclose(errors, fitted.outlier_scores_, rtol=1e-6)
    assert np.linalg.norm(Z, "nuc") + 0.3 * errors.sum() == pytest.approx(fitted.objective_, 1e-5)
    assert np.linalg.matrix_rank(Z) == fitted.rank_


def test_a_saved_model_is_whole(tmp_path):
    table = pd.DataFrame(X, columns=[f"band {at}" for at in range(48)])
    fitted = dasksub.lrr(table, out=tmp_path / "out", n_clusters=4)
    fitted.save(tmp_path / "model")
    loaded = dasksub.load(tmp_path / "model")
    assert (loaded.get_params(), loaded.summary()) == (fitted.get_params(), fitted.summary())
    np.testing.assert_array_equal(loaded.labels_, np.asarray(fitted.labels_))
    np.testing.assert_array_equal(loaded.predict(table), loaded.labels_)
    xr.testing.assert_equal(loaded.decompose(table), fitted.decompose(table))
    with pytest.raises(InputError, match="column 0 is 'band 47'"):
        loaded.predict(table.iloc[:, ::-1])


def test_it_warns_when_it_stops_short():
    with pytest.warns(ConvergenceWarning, match="did not converge in 1 passes"):
        fitted = dasksub.lrr(X, lam=0.04, max_passes=1)
    assert not fitted.converged_
    assert fitted.gap_ > fitted.tol


def test_it_warns_when_lam_leaves_nothing():
    with pytest.warns(UserWarning, match="Z is zero"):
        fitted = dasksub.lrr(X, lam=1e-6)
    assert fitted.rank_ == 0
    np.testing.assert_allclose(fitted.outlier_scores_, np.linalg.norm(X, axis=1), rtol=1e-6)
    assert not fitted.decompose(X)["clean"].any()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X[:3], {"n_clusters": 4}, "n_clusters=4 is more than the 3 sample"),
        (X[:9] * (np.arange(9) < 2)[:, None], {"n_clusters": 4}, "more than the 2 sample"),
        (0 * X, {}, "every sample of the data is zero"),
        (X.astype(float) * 1e200, {}, "too long to square"),
        (
            np.where(np.arange(X.size).reshape(X.shape) == X.size - 1, np.nan, X),
            {},
            "NaN in row 2999",
        ),
        (X, {"n_clusters": 0}, "n_clusters must be a whole number"),
        (X, {"lam": -1}, "lam must be a positive number or 'auto'"),
        (X, {"lam": np.nan}, "lam must be"),
        (X, {"tol": 0}, "tol must be a number between 0 and 1"),
        (X, {"solver": "magic"}, "solver must be"),
        (X, {"random_state": "seven"}, "random_state"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(data, options, message, tmp_path):
    estimator = LRR(**options)
    with pytest.raises(InputError, match=message):
        estimator.fit(data, out=tmp_path / "out")
    assert not list(tmp_path.iterdir())
    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_data_too_big_both_ways_is_refused_before_any_of_it_is_made(client):
    never = da.zeros((10**6, 10**5), chunks=(100, -1)).map_blocks(
        pytest.fail, meta=np.zeros((0, 0))
    )
    with pytest.raises(NotEnoughMemoryError, match=r"would need [\d.]+ [GT]iB"):
        dasksub.lrr(never, client=client)


@pytest.mark.parametrize(
    ("name", "accuracy"), [("yale_caltech_rebuilt", 0.9965), ("yaleb10_lrr", 0.95), ("mnist", 0.85)]
)
def test_real_data_with_only_k_given(real_data, name, accuracy):
    data = real_data(name)
    fitted = dasksub.lrr(data["X"], n_clusters=int(data["y"].max()) + 1)
    assert clustering_accuracy(data["y"], fitted.labels_) >= accuracy
    if (data["y"] < 0).any():
        assert roc_auc_score(data["y"] < 0, fitted.outlier_scores_) >= 0.995


@pytest.mark.parametrize("noise", [0, 0.02])
def test_noisier_classes_are_not_outliers(noise):
    noisy, truth = make_subspaces(300, 40, n_clusters=3, outliers=0)
    quiet, _ = make_subspaces(400, 40, n_clusters=1, outliers=0, noise=noise, random_state=1)
    fitted = LRR(4).fit(np.vstack([noisy, quiet]))
    assert clustering_accuracy(np.r_[truth, [3] * 400], fitted.labels_) > 0.98
    assert fitted.outliers_.mean() < 0.01


def test_slightly_corrupted_members_of_every_cluster_are_outliers():
    data, _ = make_subspaces(900, 60, n_clusters=3, outliers=0, noise=0.01)
    data[::10] += 0.03 * np.random.default_rng(0).standard_normal((90, 60))
    assert np.mean(LRR(3).fit(data).outliers_ == (np.arange(900) % 10 == 0)) > 0.99


def test_a_majority_of_copies_hides_nothing():
    data, truth = make_subspaces(300, 40, n_clusters=3)
    fitted = LRR(3).fit(np.vstack([data, np.repeat(data[:1], 400, axis=0)]))
    assert clustering_accuracy(truth, fitted.labels_[:300]) > 0.98
    assert np.mean(fitted.outliers_[:300] == (truth < 0)) > 0.98


def test_a_large_constant_column_hides_no_outlier():
    data, truth = make_subspaces(300, 40, n_clusters=3)
    fitted = LRR(3).fit(np.column_stack([data, np.full(300, 100)]))
    assert np.mean(fitted.outliers_ == (truth < 0)) > 0.97


@pytest.mark.parametrize(
    ("fill", "cause"), [(1e8, "row 1234 is .* times as long"), (9.97e36, "row 1234 .* fill value")]
)
def test_a_fill_value_is_named_by_row(fill, cause):
    data = X.copy()
    data[1234, 5] = fill
    with pytest.raises(InputError, match=cause):
        dasksub.lrr(data)


def test_out_may_not_replace_a_store_that_a_lazy_input_reads(model, tmp_path):
    features = model.transform(X, out=tmp_path / "f")
    for lazy in 2 * features, da.from_zarr(tmp_path / "f/X", inline_array=True):
        with pytest.raises(InputError, match="the input"):
            dasksub.lrr(lazy, out=tmp_path / "f", overwrite=True)


def test_named_axes_are_kept_and_checked():
    coords = {"time": 10 + np.arange(300)}
    images = xr.DataArray(X[::10, :36].reshape(-1, 6, 6), coords, ("time", "y", "x"))
    fitted = LRR(4, lam=0.3).fit(images)
    parts = fitted.decompose(images)
    xr.testing.assert_allclose(parts["clean"] + parts["error"], images.astype(float))
    with pytest.raises(InputError, match=r"axes \('x', 'y'\), but had \('y', 'x'\)"):
        fitted.predict(images.transpose("time", "x", "y"))
    with pytest.raises(InputError, match=r"shape \(4, 9\), but had \(6, 6\)"):
        fitted.predict(images.values.reshape(-1, 4, 9))


def test_the_sample_is_full_however_many_rows_are_zero():
    data = np.zeros((30_000, 48), np.float32)
    data[::10] = X
    fitted = dasksub.lrr(data, n_clusters=4, affinity="angle")
    assert f"{np.sum(~fitted.outliers_[::10]):,} landmarks" in fitted.affinity_
    assert clustering_accuracy(Y, fitted.labels_[::10]) > 0.995
