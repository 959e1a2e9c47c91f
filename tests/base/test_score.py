import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError, NotEnoughMemoryError
from dasksub.linalg.ranking import best_classes
from tests.classify.textbook import SHAPES, gallery
from tests.stores import write

X, CODES, QUERIES = gallery([30, 5, 12, 40], 12, n_queries=2000)
NAMES = np.array(["ant", "bee", "cat", "überhund"])


@pytest.fixture(scope="module")
def model():
    return CRC(0.1).fit(X, NAMES[CODES])


@given(
    arrays(float, (4, 5), elements=st.sampled_from([-np.inf, -1, 0, 2, np.inf])), st.integers(1, 5)
)
def test_ranking_is_a_stable_sort(scores, k):
    codes, values = best_classes(scores, k)
    assert_array_equal(codes.T, np.argsort(-scores, kind="stable")[:, :k])
    assert_array_equal(values.T, np.sort(scores)[:, ::-1][:, :k])


@pytest.mark.filterwarnings("error")
def test_the_store_holds_the_ranking_of_the_models_scores(model, tmp_path, anywhere, small_blocks):
    queries = write(tmp_path / "q", QUERIES, chunks=(170, 5))
    returned = dasksub.score(model, queries, out=tmp_path / "out", client=anywhere, top_k=3)
    result, scores = xr.open_zarr(tmp_path / "out").load(), model.decision_function(QUERIES)
    ranked = np.sort(scores)[:, ::-1]
    assert result["label"].values.tolist() == model.predict(QUERIES).tolist()
    assert result["top_label"].values.tolist() == NAMES[np.argsort(-scores)[:, :3]].tolist()
    assert_allclose(result["top_score"], ranked[:, :3])
    assert_allclose(result["score"], ranked[:, 0])
    assert_allclose(result["margin"], ranked[:, 0] - ranked[:, 1], atol=1e-12)
    assert result["valid"].all()
    assert returned.attrs == {"queries": 2000, "invalid": 0, "classes": 4, "no_label": ""}
    xr.testing.assert_equal(returned, result)


@pytest.mark.parametrize(
    ("classes", "no_label"),
    [
        (["a", "b"], ""),
        ([0, 1], -1),
        ([-1, 1], -2),
        ([2.0, 7.0], -1),
        ([False, True], -1),
        (np.array([0, 255], np.uint8), -1),
    ],
    ids=str,
)
def test_a_nan_query_is_marked_counted_and_given_no_class(
    classes, no_label, tmp_path, small_blocks
):
    model, queries = DSL(1.0).fit(X, np.asarray(classes)[CODES % 2]), QUERIES.astype(np.float32)
    expected, bad = model.predict(queries).tolist(), [3, *range(500, 1500)]
    queries[3, 0], queries[500:1500, 7], queries[4] = np.inf, np.nan, 1e30 * queries[4]
    expected[4] = model.predict(queries[4:5])[0]
    result = dasksub.score(model, queries, out=tmp_path / "out", top_k=2).load()
    assert_array_equal(np.flatnonzero(~result["valid"]), bad)
    assert (result.attrs["invalid"], result.attrs["no_label"]) == (1001, no_label)
    assert result["label"].values.tolist() == [
        no_label if row in bad else label for row, label in enumerate(expected)
    ]
    assert (result["top_label"][bad] == no_label).all()
    assert np.isnan(result["score"][bad]).all()
    assert np.isnan(result["margin"][bad]).all()


@pytest.mark.filterwarnings(
    "ignore:Consolidated metadata", "ignore::zarr.errors.UnstableSpecificationWarning"
)
@pytest.mark.parametrize("form", ["xarray", "format 2", "format 3", "array in a group"])
@pytest.mark.parametrize("stored", [True, False])
def test_the_queries_coordinates_come_along(model, tmp_path, form, stored):
    coords = {
        "time": pd.date_range("2020-01-01", periods=6, freq="h"),
        "station": ("time", list("aabbcc")),
        "depth": ("time", [0, 0, 1, 2, 3, 5], {"units": "m"}),
        "label": ("time", np.arange(6.0)),
        "band": np.arange(12),
    }
    queries = dataset = xr.Dataset({"X": (("band", "time"), QUERIES[:6].T)}, coords)
    if form != "xarray":
        dataset.to_zarr(tmp_path / "q", zarr_format=2 if form == "format 2" else 3)
        queries = tmp_path / ("q/X" if form == "array in a group" else "q")
    out = tmp_path / "out" if stored else None
    result = dasksub.score(model, queries, out=out, sample_axis="time")
    assert set(result.coords) == {"time", "station", "depth", "input_label"}
    for name in "time", "station", "depth":
        assert_array_equal(result[name], dataset[name].values)
    assert result["depth"].attrs["units"] == "m"
    assert result["label"].sel(time="2020-01-01T02").values == model.predict(QUERIES[2:3])[0]


def test_a_tables_index_and_a_clusterers_output_have_coordinates_too(model, tmp_path):
    table = pd.DataFrame(QUERIES[:50], index=[f"id{at}" for at in range(50)])
    assert dasksub.score(model, table)["sample"].values.tolist() == list(table.index)
    dasksub.lrr(table, n_clusters=2, lam=0.3, out=tmp_path / "out")
    assert xr.open_zarr(tmp_path / "out")["sample"].values.tolist() == list(table.index)


def test_a_clusterer_scores_with_cluster_numbers(tmp_path):
    rows, _ = dasksub.make_subspaces(300, 20, n_clusters=3, subspace_dim=2, outliers=0)
    model = dasksub.LRR(3, lam=0.5).fit(rows)
    rows[7] = 0
    result = dasksub.score(model, da.from_array(rows, chunks=70), out=tmp_path / "out")
    assert_array_equal(result["label"], model.predict(rows))
    assert result["label"].values[7] == -1
    assert result["valid"].all()


def test_each_worker_is_sent_the_model_once(model, tmp_path, client, small_blocks):
    queries = write(tmp_path / "q", QUERIES, chunks=(100, 12))

    def transfers(dask_worker):
        return [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]

    before = client.run(transfers)
    dasksub.score(model, queries, out=tmp_path / "out", client=client)
    fetched = [
        key for at, keys in client.run(transfers).items() for key in set(keys) - set(before[at])
    ]
    assert len(list((tmp_path / "out/score/c").iterdir())) > 4
    assert [key[0].split("-")[0] for key in fetched] == ["shared"]


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (CRC(0.1), "more features than samples"),
        (AbsCRC(0.1, 0.3), "all sizes"),
        (DSL(1.0), "all sizes"),
        (DSL(0.1, kernel="rbf", gamma=0.02), "all sizes"),
    ],
    ids=str,
)
def test_a_model_in_parts_scores_as_it_does_whole(
    model, shape, client, monkeypatch, tmp_path, caplog
):
    rows, y, queries = gallery(*SHAPES[shape], n_queries=400)
    model.fit(rows, y)
    monkeypatch.setattr("dasksub.base.placement.fits_each", lambda *_: False)
    monkeypatch.setattr("dasksub.classify.piecewise.BATCH_VALUES", 400)
    monkeypatch.setattr("dasksub.engine.shards._BLOCK_BYTES", 0)
    with caplog.at_level("INFO", "dasksub"):
        assert_allclose(
            model.class_scores(queries, client=client), model.class_scores(queries), 1e-9, 1e-12
        )
    assert "in parts on" in caplog.text
    queries[5, 0] = queries[100:] = np.nan
    options = {"top_k": 2, "probability": True}
    result = dasksub.score(model, queries, out=tmp_path / "out", client=client, **options)
    xr.testing.assert_allclose(result, dasksub.score(model, queries, **options))
    assert_array_equal(model.predict(queries[6:], client=client), result["label"][6:])


def test_a_costly_model_gets_blocks_for_every_worker_from_one_chunk(tmp_path, client, monkeypatch):
    model = AbsCRC(0.1, 0.2).fit(X, CODES)
    monkeypatch.setattr(type(model._scorer()), "operations", 10**7)
    queries = write(tmp_path / "q", QUERIES, chunks=QUERIES.shape)
    result = dasksub.score(model, queries, out=tmp_path / "out", client=client)
    assert result["label"].encoding["chunks"] == (1000,)
    assert_array_equal(result["label"], model.predict(QUERIES))


def test_a_model_too_big_for_all_the_workers_is_refused(model, client, monkeypatch, tmp_path):
    monkeypatch.setattr("dasksub.engine.shards._RESIDENT_SHARE", 0)
    with pytest.raises(NotEnoughMemoryError, match="add workers or memory"):
        dasksub.score(model, QUERIES, out=tmp_path / "out", client=client)
    assert not list(tmp_path.iterdir())


def test_bad_requests_write_nothing(model, tmp_path):
    out = tmp_path / "out"
    with pytest.raises(InputError, match="5 features, but CRC is expecting 12"):
        dasksub.score(model, QUERIES[:, :5], out=out)
    with pytest.raises(InputError, match="top_k=5 is more than the model's 4 classes"):
        dasksub.score(model, QUERIES, out=out, top_k=5)
    with pytest.raises(InputError, match="not a dasksub estimator"):
        dasksub.score(QUERIES, model, out=out)
    with pytest.raises(NotFittedError):
        dasksub.score(CRC(), QUERIES, out=out)
    assert not list(tmp_path.iterdir())


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@given(st.integers(0, 99), st.sampled_from([NAMES, np.arange(4), np.arange(4.0)]))
def test_accuracies_are_scikit_learns_on_the_labelled_queries(seed, classes):
    rng, queries = np.random.default_rng(seed), QUERIES[:40].copy()
    model, truth = DSL(1.0).fit(X[CODES < 3], classes[CODES[CODES < 3]]), rng.choice(classes, 40)
    queries[rng.random(40) < 0.1] = np.nan
    result = dasksub.score(model, queries, labels=truth, unlabelled=classes[0])
    counted = (truth != classes[0]) & ~np.isnan(queries[:, 0])
    pair = [values[counted] for values in (truth, result["label"].values)]
    assert result.attrs["labelled"] == len(pair[0])
    assert result.attrs["accuracy"] == pytest.approx(accuracy_score(*pair))
    assert result.attrs["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(*pair))


def test_no_label_is_never_right_and_clusters_are_matched_to_classes():
    rows, codes = dasksub.make_subspaces(90, 20, n_clusters=3, subspace_dim=2, outliers=0)
    clusters, classes = dasksub.LRR(3, lam=0.5).fit(rows), CRC(0.1).fit(rows, codes)
    rows[:9] = 0
    assert dasksub.score(clusters, rows, labels=NAMES[codes]).attrs["accuracy"] == 0.9
    rows[:9], codes[:18] = np.nan, -1
    assert dasksub.score(classes, rows, labels=codes).attrs["accuracy"] == 72 / 81
