import dask.array as da
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import dasksub
from dasksub import InputError, TwoDLPP
from dasksub.graph.neighbors.search import knn_graph
from tests.projection.images import make_images
from tests.stores import write

X, y = make_images()


def by_definition(images, graph):
    images, weights = images.astype(float), scipy.sparse.csr_array(graph).toarray()
    degrees = np.diag(weights.sum(axis=1))
    return [
        np.einsum("ij,ihv,jhw->vw", matrix, images, images, optimize=True)
        for matrix in (degrees - weights, degrees)
    ]


def assert_solves(values, vectors, images, graph):
    expected_values, expected = scipy.linalg.eigh(*by_definition(images, graph))
    np.testing.assert_allclose(values, expected_values[: len(values)], rtol=1e-6, atol=1e-12)
    assert scipy.linalg.subspace_angles(vectors, expected[:, : len(values)]).max() < 1e-6


@given(st.integers(0, 99), st.integers(2, 6), st.integers(2, 6))
def test_both_sides_solve_the_papers_problem_for_any_graph(seed, height, width):
    rng = np.random.default_rng(seed)
    images = rng.normal(3, 1, (30, height, width))
    graph = rng.random((30, 30)) * (rng.random((30, 30)) < 0.2)  # one-way edges and loops too
    model = TwoDLPP((height - 1, width - 1), project="both").fit(images, graph=graph)
    graph = np.maximum(graph, graph.T)
    assert_solves(model.eigenvalues_, model.components_, images, graph)
    assert_solves(model.column_eigenvalues_, model.column_components_, images.mT, graph)
    expected = model.column_components_.T @ images @ model.components_
    np.testing.assert_allclose(model.transform(images).reshape(-1, *model.feature_shape_), expected)


@pytest.mark.parametrize("supervised", [False, True])
def test_the_default_graph_on_bytes_in_any_blocks(
    supervised, anywhere, small_blocks, tmp_path, monkeypatch
):
    monkeypatch.setattr("dasksub.engine.pairs._LARGEST_PANEL", 6 << 10)
    images, labels = make_images(360)
    labels = labels // 3 + np.arange(360) // 180
    stored = write(tmp_path / "x", np.moveaxis(images, 0, 2), chunks=(5, 7, 90))
    model = TwoDLPP(3, supervised=supervised).fit(stored, labels, client=anywhere, sample_axis=2)
    graph = knn_graph(images.astype(float), labels=labels if supervised else None).heat_kernel()
    assert_solves(model.eigenvalues_, model.components_, images, graph)


def test_scalings():
    B = by_definition(X, knn_graph(X).heat_kernel())[1]
    vectors = TwoDLPP(4, scaling="constraint").fit(X).components_
    np.testing.assert_allclose(vectors.T @ B @ vectors, np.eye(4), atol=1e-9)
    unit = TwoDLPP(4).fit(X).components_
    np.testing.assert_allclose(unit, vectors / np.linalg.norm(vectors, axis=0))


def test_projecting_columns_is_projecting_the_rows_of_the_transpose():
    columns, rows = TwoDLPP(3, project="columns").fit(X), TwoDLPP(3).fit(X.mT)
    assert (columns.components_, columns.feature_shape_) == (None, (3, 7))
    np.testing.assert_allclose(columns.column_components_, rows.components_, atol=1e-10)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    expected = TwoDLPP(3).fit(X).components_
    np.testing.assert_allclose(TwoDLPP(3).fit(X * unit).components_, expected, atol=1e-9)


@pytest.mark.parametrize("blank", [0, 255])
def test_blank_columns_are_as_if_cropped(blank):
    padded = np.pad(X, ((0, 0), (0, 0), (2, 1)), constant_values=blank)
    vectors = TwoDLPP().fit(padded).components_
    np.testing.assert_allclose(vectors[2:-1], TwoDLPP().fit(X).components_, atol=1e-9)
    np.testing.assert_allclose(vectors[[0, 1, -1]], 0, atol=1e-9)
    with pytest.raises(InputError, match=r"more than the 7 direction\(s\)"):
        TwoDLPP(8).fit(padded)


def test_repeated_columns_give_no_direction():
    assert TwoDLPP().fit(X[:, :, :4].repeat(3, axis=2)).components_.shape == (12, 4)


def test_duplicates_that_cut_the_graph_into_pieces_are_ordinary():
    for images in X[:10].repeat(8, axis=0), np.concatenate([X, X[:30].repeat(7, axis=0)]):
        features = TwoDLPP(3).fit_transform(images)
        assert np.isfinite(features).all()
        assert features.std(axis=0).min() > 1
        np.testing.assert_allclose(TwoDLPP(3).fit_transform(images / 7), features / 7, atol=1e-3)


def test_flat_rows_and_a_single_channel_are_the_same_images():
    expected = TwoDLPP(3).fit_transform(X)
    flat = X.reshape(len(X), -1)
    for images, shape in (flat, (9, 7)), (flat, [-1, 7]), (X[..., None], None), (X[:, None], None):
        np.testing.assert_array_equal(TwoDLPP(3, image_shape=shape).fit_transform(images), expected)


def test_transform_is_lazy_on_dask_input():
    model, spoilt = TwoDLPP(3).fit(X), X.astype(np.float32)
    features = model.transform(da.from_array(X, (50, 4, 7)))
    assert isinstance(features, da.Array)
    np.testing.assert_allclose(features, (X @ model.components_).reshape(len(X), -1), atol=1e-3)
    spoilt[77, 0] = np.nan
    features = model.transform(da.from_array(spoilt))
    with pytest.raises(InputError, match="NaN in row 77"):
        features.compute()


def test_transform_writes_zarr(anywhere, small_blocks, tmp_path):
    model, out = TwoDLPP(3), tmp_path / "features.zarr"
    features = model.fit_transform(
        write(tmp_path / "x", X, chunks=(60, 9, 7)), out=out, client=anywhere
    )
    np.testing.assert_allclose(features, model.transform(X), atol=1e-3)
    np.testing.assert_array_equal(xarray.open_zarr(out)["X"], features)
    refit = TwoDLPP(2)
    with pytest.raises(InputError, match="exists"):
        refit.fit_transform(X, out=out)
    assert not hasattr(refit, "components_")


@pytest.mark.parametrize(
    ("options", "images", "message"),
    [
        ({}, X.reshape(120, 63), r"flat rows of 63 values.*image_shape=\(height, width\)"),
        ({"image_shape": (8, 8)}, X.reshape(120, 63), "does not fit samples of 63"),
        ({"image_shape": (-1, -1)}, X.reshape(120, 63), "does not fit"),
        ({"image_shape": (7, 9)}, X, r"the images are \(9, 7\)"),
        ({"image_shape": 63}, X, r"must be \(height, width\)"),
        ({}, np.stack([X] * 3, axis=3), "colour"),
        ({"n_neighbors": 120}, X, r"n_neighbors=120 .* 120 sample\(s\)"),
        ({"n_components": 8}, X, "more than the images' 7 columns"),
        ({"n_components": 10, "project": "columns"}, X, "9 rows"),
        ({"n_components": (2, 2)}, X, "whole number"),
        ({"supervised": True}, X, "requires y"),
        ({"kernel_width": 1e-9}, X, "no edges"),
        ({}, np.full((20, 3, 3), 0.1), "all the same"),
        ({}, X * 1e-200, "too little to square"),
        ({}, X * 1e200, "too large to square"),
    ],
)
def test_bad_input_is_named(options, images, message):
    with pytest.raises(InputError, match=message):
        TwoDLPP(**options).fit(images)


@pytest.mark.parametrize(
    ("images", "message"),
    [(X.mT, "are 7 x 9, but .* 9 x 7"), (X[:, 1:], "are 8 x 7"), (X[0], r"X\[None\]")],
)
def test_images_of_another_size_are_refused(images, message):
    with pytest.raises(InputError, match=message):
        TwoDLPP().fit(X).transform(images)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("shape", [None, (1, -1)])
def test_scikit_learns_checks(shape):
    """They pass flat rows, so only a model that is given an image shape gets most of them."""
    check_estimator(TwoDLPP(image_shape=shape))


def test_grid_search_with_one_neighbour():
    pipeline = make_pipeline(TwoDLPP(), KNeighborsClassifier(1))
    assert (
        GridSearchCV(pipeline, {"twodlpp__n_components": [1, 3]}, cv=2).fit(X, y).best_score_ == 1
    )


def test_orl_recognition(real_data):
    faces, train = real_data("orl"), np.arange(400) % 10 < 5
    images, people = faces["X"], faces["y"]
    pipeline = make_pipeline(TwoDLPP(), KNeighborsClassifier(1)).fit(images[train], people[train])
    assert pipeline.score(images[~train], people[~train]) >= 0.92


def test_unlabelled_images_are_no_class(tmp_path):
    dasksub.make_subspaces(120, 20, n_clusters=3, outliers=0.5, out=tmp_path / "x")
    X, y = (zarr.open_group(tmp_path / "x", mode="r")[name][:] for name in "Xy")
    model = dasksub.TwoDLPP(2, supervised=True, image_shape=(4, 5))
    expected = model.fit(X[y >= 0], y[y >= 0]).eigenvalues_
    np.testing.assert_allclose(model.fit(tmp_path / "x").eigenvalues_, expected, 1e-6)
