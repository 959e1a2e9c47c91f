from dataclasses import astuple

import numpy as np
import pytest

from dasksub.outliers.cells import NEAREST_SHARE, cells_of, distances_into
from dasksub.outliers.screening import screen
from dasksub.outliers.span import trimmed_span
from tests.outliers.samples import subspaces

X, Y = subspaces([500, 500, 20], n_outliers=50)


@pytest.fixture(scope="module")
def detector():
    return screen(X, 0).detector


def test_a_score_does_not_depend_on_the_rows_beside_it(detector):
    parts = [detector.scores(part) for part in np.split(X, [0, 1, 8, 700])]
    np.testing.assert_allclose(np.concatenate(parts), detector.scores(X), rtol=1e-5)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f2", "f4", ">f8"])
def test_read_only_rows_of_any_type_and_layout_score_alike(dtype):
    counts = np.round(200 * X)
    detector = screen(counts, 0).detector
    rows = np.asfortranarray(counts, dtype)
    rows.flags.writeable = False
    np.testing.assert_array_equal(detector.scores(rows), detector.scores(counts), strict=True)


def test_a_seed_gives_one_detector_of_numbers_alone(detector):
    for first, second in zip(astuple(detector), astuple(screen(X, 0).detector), strict=True):
        assert isinstance(first, float | np.ndarray)
        np.testing.assert_array_equal(first, second)


def test_a_residual_is_that_of_a_fit_without_the_row():
    points = np.random.default_rng(0).standard_normal((60, 8)) * np.geomspace(1, 0.1, 8)
    span = trimmed_span(points, np.ones(60, bool), np.inf)
    ridge = np.sum(((points - span.mean) @ span.axes[:, 0]) ** 2) / (1 / span.unexplained[0] - 1)
    mean = points[1:].mean(axis=0)
    scatter = (points[1:] - mean).T @ (points[1:] - mean) + ridge * np.eye(8)
    expected = ridge * np.linalg.norm(np.linalg.solve(scatter, points[0] - mean))
    assert span.residuals[0] == pytest.approx(expected)


def test_a_distance_is_the_mean_over_the_nearest_share_of_the_cells():
    points = X.astype(np.float32)
    centres, energies, shares = cells_of(points)
    products, found = points[:, : centres.shape[1]] @ centres.T, np.empty(len(points))
    distances_into(points, products, energies, shares, found)
    to_cells = np.sqrt(np.square(points).sum(axis=1, keepdims=True) + energies - 2 * products)
    to_rows = np.sort(np.repeat(to_cells, np.rint(shares * len(X)).astype(int), axis=1))
    expected = to_rows[:, : round(NEAREST_SHARE * len(X))].mean(axis=1)
    np.testing.assert_allclose(found, expected, rtol=1e-4)
