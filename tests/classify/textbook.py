"""The classifiers straight from their definitions, and galleries of every shape."""

import numpy as np

# Class sizes and features.
SHAPES = {
    "large classes": ([150, 90, 200], 20),
    "many small classes": ([5] * 40, 30),
    "more features than samples": ([3, 4, 12, 1], 80),
    "all sizes": ([1, 2, 7, 12, 15, 30, 100], 30),
}


def gallery(sizes, n_features, n_queries=60, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = rng.standard_normal((len(sizes), n_features)) / 2
    codes = np.append(y, rng.integers(len(sizes), size=n_queries))
    rows = centres[codes] + rng.standard_normal((len(codes), n_features))
    return rows[: len(y)], y, rows[len(y) :]


def unit(rows):
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)


def collaborative(X, y, queries, lam):
    """Queries x classes: the residuals, and the codes' lengths and absolute sums."""
    X, queries = unit(X.astype(float)), unit(queries.astype(float))
    codes = np.linalg.solve(X @ X.T + lam * np.eye(len(X)), X @ queries.T).T
    terms = [
        (
            np.linalg.norm(queries - codes[:, y == c] @ X[y == c], axis=1),
            np.linalg.norm(codes[:, y == c], axis=1),
            np.abs(codes[:, y == c]).sum(axis=1),
        )
        for c in np.unique(y)
    ]
    return np.transpose(terms, (1, 2, 0))


def scaled(values):
    return (values - values.min(axis=1, keepdims=True)) / np.ptp(values, axis=1, keepdims=True)


def hull_distances(X, y, queries, mu, anchor="mean", kernel=np.inner):
    """uᵀu - uᵀC(CᵀC + μI)⁻¹Cᵀu, with every product taken through the kernel."""
    columns = []
    for c in np.unique(y):
        m = np.count_nonzero(y == c)
        points = np.vstack([X[y == c], queries]).astype(float)
        origin = np.zeros(len(points))
        origin[: m if anchor == "mean" else 1] = 1 / m if anchor == "mean" else 1
        shift = np.eye(len(points)) - origin
        products = shift @ kernel(points, points) @ shift.T
        along = products[:m, m:]
        codes = np.linalg.solve(products[:m, :m] + mu * np.eye(m), along)
        columns.append(products.diagonal()[m:] - (along * codes).sum(axis=0))
    return np.transpose(columns)
