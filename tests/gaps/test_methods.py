"""missing="fill", as a user meets it."""

import numpy as np
import pytest
import scipy.sparse
import zarr

import dasksub
from dasksub import CRC, DSL, AbsCRC, InputError, SRMPClassifier, SRMPClustering, TwoDLPP
from tests.gaps.samples import miss, punched, shuffled

X, Y = shuffled(*dasksub.make_subspaces(150, 24, n_clusters=3, subspace_dim=2, outliers=0))
GAPS = punched(X, 0.3)
SPARSE = scipy.sparse.csr_array(GAPS)


def reloaded(model, folder):
    model.save(folder / "model")
    return dasksub.load(folder / "model")


def views_of(rows, lacking=True):
    views = np.split(rows.copy(), 3, axis=1)
    for at, view in enumerate(views if lacking else []):
        view[at::4] = np.nan
    return views


def test_lrr_clusters_and_completes_a_store(tmp_path, anywhere, small_blocks):
    rows = np.tile(GAPS, (3, 1))
    rows[7], rows[:, 4] = np.nan, np.nan
    store = zarr.create_array(tmp_path / "X", data=rows, chunks=(100, 24))
    model = reloaded(dasksub.lrr(store, n_clusters=3, missing="fill", client=anywhere), tmp_path)
    assert model.labels_[7] == -1
    assert dasksub.clustering_accuracy(Y, model.labels_[-150:]) > 0.98
    assert (model.predict(rows) == model.labels_).all()
    assert (dasksub.score(model, store, client=anywhere)["label"] == model.labels_).all()
    parts = model.decompose(store)
    whole, seen = (parts["clean"] + parts["error"]).values, ~np.isnan(rows)
    np.testing.assert_allclose(whole[seen], rows[seen], atol=1e-12)
    assert miss(whole[-150:, 5:], X[:, 5:], GAPS[:, 5:]) < 0.15


def test_filled_rows_are_not_outliers_and_outliers_with_gaps_still_are():
    rows, y = dasksub.make_subspaces(600, 40, n_clusters=3, subspace_dim=3, outliers=0.05)
    rows[::5] = punched(rows[::5], 0.5)
    model = dasksub.lrr(rows, n_clusters=3, missing="fill")
    assert (model.outliers_ == (y < 0)).mean() > 0.995


@pytest.mark.parametrize(
    ("kind", "gallery"),
    [(CRC, X), (AbsCRC, GAPS), (DSL, SPARSE), (SRMPClassifier, X), (SRMPClassifier, SPARSE)],
)
def test_a_classifier_takes_queries_with_gaps(kind, gallery):
    model = kind(missing="fill").fit(gallery[:90], Y[:90])
    assert model.score(GAPS[90:], Y[90:]) > 0.96
    assert dasksub.score(model, SPARSE[90:])["valid"].all()


@pytest.mark.parametrize("kind", [DSL, SRMPClassifier])
def test_the_filler_learns_an_enrolled_class_and_forgets_one(kind, tmp_path):
    options = {"keep_rows": True} if kind is DSL else {}
    model = reloaded(kind(missing="fill", **options).fit(GAPS[Y < 2], Y[Y < 2]), tmp_path)
    queries = punched(X, 0.3, seed=1)

    def missed(label):
        filler = model.filler_ or model.gallery_.filler
        return miss(filler.fill(queries[label == Y]), X[label == Y], queries[label == Y])

    assert model.partial_fit(GAPS[Y == 2], Y[Y == 2]).score(queries, Y) > 0.96
    assert missed(0) < 0.2
    assert missed(2) < 0.2
    assert model.forget(0).score(queries[Y > 0], Y[Y > 0]) > 0.96
    assert missed(0) > 0.7
    assert missed(2) < 0.2


def test_a_stored_gallery_without_its_rows_says_why_it_cannot_forget(tmp_path):
    model = reloaded(CRC(missing="fill").fit(GAPS, Y), tmp_path)
    with pytest.raises(InputError, match="keep_rows=True"):
        model.forget(0)
    assert model.partial_fit(GAPS, Y).score(GAPS, Y) > 0.96


@pytest.mark.parametrize("kind", [CRC, SRMPClassifier])
def test_a_model_that_did_not_learn_to_fill_says_so(kind):
    with pytest.raises(InputError, match="fit it with missing='fill'"):
        kind().fit(X, Y).set_params(missing="fill").predict(GAPS)


def test_2dlpp_projects_the_completed_images(tmp_path):
    model = reloaded(TwoDLPP(2, missing="fill").fit(GAPS.reshape(-1, 4, 6)), tmp_path)
    found, expected = (model.transform(rows.reshape(-1, 4, 6)) for rows in (GAPS, X))
    assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.parametrize("loss", ["squared", "welsch", "huber", "cauchy"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_in_pursuit_a_gap_is_as_if_the_feature_were_not_there(loss, form):
    rng = np.random.default_rng(0)
    atoms = [rng.standard_normal((20, width)) for width in (60, 9)]
    # Both parts of an atom have one length, so the choice of atoms does not depend on the gaps.
    for part in atoms[0][:, :20], atoms[0][:, 20:]:
        part /= np.linalg.norm(part, axis=1, keepdims=True)
    signals = 2 * atoms[0][:12] - atoms[0][8:] + 0.01 * rng.standard_normal((12, 60))
    signals[:, :20] = np.nan
    options = {"n_nonzero": 3, "loss": loss}
    expected = dasksub.srmp(atoms[0][:, 20:], signals[:, 20:], **options)
    views = [form(signals), form(np.full((12, 9), np.nan))]
    found = dasksub.srmp([*map(form, atoms)], views, missing="fill", weights=True, **options)
    assert (found.support == expected.support).all()
    np.testing.assert_allclose(found.coef[:, 0], expected.coef[:, 0], atol=1e-6)
    np.testing.assert_allclose(found.residual, expected.residual, atol=1e-6)
    assert not (found.coef[:, 1].any())
    assert not (found.weights0[:, :20].any())
    assert not (found.weights1.any())


def test_atoms_with_gaps_are_completed():
    codes = dasksub.srmp(GAPS, X, n_nonzero=1, loss="squared", missing="fill")
    assert (Y[codes.support[:, 0]] == Y).mean() > 0.98
    assert codes.residual.median() < 0.1


def test_a_query_is_scored_on_the_views_that_it_has(tmp_path):
    model = SRMPClassifier(standardize=True, missing="fill").fit(views_of(X[:90]), Y[:90])
    model = reloaded(model, tmp_path)
    whole, partial = (model.class_scores(views_of(X[90:], lacking)) for lacking in (False, True))
    assert (partial.argmax(axis=1) == Y[90:]).mean() > 0.9
    assert abs(partial.max(axis=1).mean() - whole.max(axis=1).mean()) < 0.05


@pytest.mark.parametrize("max_landmarks", [None, 100])
def test_samples_that_lack_views_are_clustered(max_landmarks, tmp_path):
    views = views_of(X)
    model = SRMPClustering(3, max_landmarks=max_landmarks, missing="fill").fit(views)
    model = reloaded(model, tmp_path)
    assert dasksub.clustering_accuracy(Y, model.labels_) > 0.95
    assert (model.predict(views) == model.labels_).all()
    assert np.isfinite(model.cluster_means_).all()
    assert dasksub.clustering_accuracy(model.labels_, model.recut(views, 3).labels_) > 0.95
