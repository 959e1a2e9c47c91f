"""Every exact form gives the scores of the definitions, in either precision."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics.pairwise import laplacian_kernel, polynomial_kernel, rbf_kernel

from dasksub import CRC, DSL, AbsCRC
from tests.classify.textbook import SHAPES, collaborative, gallery, hull_distances, scaled

each_shape = pytest.mark.parametrize("shape", SHAPES)
each_precision = pytest.mark.parametrize(("dtype", "rtol"), [("f8", 1e-9), ("f4", 1e-3)])


@each_shape
@each_precision
def test_collaborative_scores_are_those_of_the_ridge_code(shape, dtype, rtol):
    X, y, queries = gallery(*SHAPES[shape])
    queries = queries.astype(dtype)
    residuals, lengths, sums = collaborative(X, y, queries, 0.05)
    for model, expected in [
        (CRC(0.05), -residuals / lengths),
        (CRC(0.05, regularized_residual=False), -residuals),
        (AbsCRC(0.05, abs_only=True), sums),
        (AbsCRC(0.05, 0.4), 0.4 * scaled(sums) - scaled(residuals)),
    ]:
        assert_allclose(model.fit(X, y).decision_function(queries), expected, rtol, rtol / 100)
        assert_array_equal(model.predict(queries), expected.argmax(axis=1))


@each_shape
@each_precision
@pytest.mark.parametrize("anchor", ["mean", "first"])
def test_linear_scores_are_minus_the_distance_to_each_hull(shape, dtype, rtol, anchor):
    X, y, queries = gallery(*SHAPES[shape])
    queries = queries.astype(dtype)
    scores = DSL(3.0, anchor=anchor).fit(X, y).decision_function(queries)
    assert_allclose(scores, -hull_distances(X, y, queries, 3.0, anchor), rtol)


@pytest.mark.parametrize("anchor", ["mean", "first"])
@pytest.mark.parametrize(
    ("options", "kernel"),
    [
        ({"kernel": "rbf", "gamma": 0.02}, partial(rbf_kernel, gamma=0.02)),
        (
            {"kernel": "poly", "gamma": 0.1, "degree": 2, "coef0": 0.5},
            partial(polynomial_kernel, gamma=0.1, degree=2, coef0=0.5),
        ),
        ({"kernel": laplacian_kernel}, laplacian_kernel),
    ],
)
def test_kernel_scores_are_minus_the_distance_in_the_kernels_space(options, kernel, anchor):
    X, y, queries = gallery(*SHAPES["all sizes"])
    scores = DSL(0.1, anchor=anchor, **options).fit(X, y).decision_function(queries)
    assert_allclose(scores, -hull_distances(X, y, queries, 0.1, anchor, kernel), 1e-8)


@pytest.mark.parametrize("anchor", ["mean", "first"])
def test_a_low_rank_is_exact_when_its_landmarks_span_the_kernels_space(anchor, small_blocks):
    X, y, queries = gallery([400, 10, 300], 4)
    model = DSL(0.5, kernel="poly", gamma=0.3, degree=2, anchor=anchor, rank=40).fit(X, y)
    kernel = partial(polynomial_kernel, gamma=0.3, degree=2)
    assert_allclose(
        model.class_scores(queries), -hull_distances(X, y, queries, 0.5, anchor, kernel), 1e-5
    )
    assert len(model.gallery_.rows) == 40 + 10 + 40


@given(
    sizes=st.lists(st.integers(1, 14), min_size=2, max_size=6),
    n_features=st.integers(1, 20),
    seed=st.integers(0, 99),
)
def test_any_shape_of_gallery_with_duplicates_and_zero_rows(sizes, n_features, seed):
    X, y, queries = gallery(sizes, n_features, 5, seed)
    X, y = np.vstack([X, X[:2], 0 * X[:2]]), np.concatenate([y, y[:2], y[-2:]])
    residuals, _, sums = collaborative(X, y, queries, 0.1)
    plain = CRC(0.1, regularized_residual=False)
    assert_allclose(plain.fit(X, y).class_scores(queries), -residuals, atol=1e-7)
    assert_allclose(AbsCRC(0.1, abs_only=True).fit(X, y).class_scores(queries), sums, atol=1e-9)
    distances = hull_distances(X, y, queries, 0.1)
    assert_allclose(DSL(0.1).fit(X, y).class_scores(queries), -distances, atol=1e-9)


@pytest.mark.parametrize("size", [4, 60])
@pytest.mark.parametrize("model", [CRC(1e-6), AbsCRC(1e-6, 0.1), DSL(1e-6)], ids=repr)
def test_float32_tells_apart_classes_that_differ_in_the_last_digits(model, size):
    """Two pairs of nearly equal classes, far from each other and from the origin."""
    rng = np.random.default_rng(0)
    y = np.arange(4 * size + 400) % 4
    centres = 1000 * rng.standard_normal((2, 24))[[0, 0, 1, 1]] + rng.standard_normal((4, 24)) / 30
    rows = (centres[y] + rng.standard_normal((len(y), 24)) / 30).astype(np.float32)
    queries = rows[4 * size :]
    exact = model.fit(rows[: 4 * size], y[: 4 * size]).class_scores(queries.astype(float))
    assert_array_equal(model.predict(queries), exact.argmax(axis=1))
    assert_allclose(model.class_scores(queries).max(axis=1), exact.max(axis=1), 2e-3, 1e-6)
    assert len(np.unique(exact.argmax(axis=1))) == 4


@pytest.mark.parametrize("model", [CRC(), AbsCRC(), DSL(), DSL(kernel="rbf")], ids=repr)
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_defaults_do_not_depend_on_the_units(model, scale):
    X, y, queries = gallery(*SHAPES["all sizes"])
    expected = model.fit(X, y).predict(queries)
    found = model.fit(X * scale, y).predict((queries * scale).astype(np.float32))
    assert_array_equal(found, expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("model", [CRC(), AbsCRC(), DSL(), DSL(kernel="rbf")], ids=repr)
@pytest.mark.parametrize("X", [np.zeros((4, 3)), np.ones((4, 3)), np.eye(4, 3)])
@pytest.mark.parametrize("y", [[0, 0, 1, 1], [0, 1, 2, 3]])
def test_degenerate_galleries_and_queries_get_finite_scores(model, X, y):
    queries = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 1]], np.float32)
    assert np.isfinite(model.fit(X, y).class_scores(queries)).all()


@pytest.fixture(scope="module")
def orl(real_data):
    data = real_data("orl")
    return data["X"].reshape(400, 56, 2, 46, 2).mean(axis=(2, 4), dtype=np.float32), data["y"]


@pytest.mark.parametrize(
    ("enrolled", "b", "errors"),
    [
        (2, 0.001, [53, 62, 53]),
        (4, 0.2, [26, 36, 25]),
        (5, 0.2, [23, 30, 21]),
        (6, 0.9, [13, 20, 11]),
        (8, 1.3, [8, 5, 4]),
    ],
)
def test_orl_gives_the_published_error_counts(orl, enrolled, b, errors):
    X, y = orl
    first = np.arange(400) % 10 < enrolled
    models = CRC(0.01, regularized_residual=False), AbsCRC(0.01, abs_only=True), AbsCRC(0.01, b)
    wrong = [m.fit(X[first], y[first]).predict(X[~first]) != y[~first] for m in models]
    assert [int(each.sum()) for each in wrong] == errors
