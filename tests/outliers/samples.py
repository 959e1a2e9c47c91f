"""Shuffled rows of about unit length on random subspaces. Outliers have the label -1."""

import numpy as np


def subspaces(sizes, dims=4, d=48, noise=0.05, n_outliers=0, seed=0):
    rng, parts = np.random.default_rng(seed), []
    for size, q, level in np.broadcast(sizes, dims, noise):
        basis = np.linalg.qr(rng.standard_normal((d, q))).Q.T / np.sqrt(q)
        clean = rng.standard_normal((size, q)) @ basis
        parts.append(clean + level / np.sqrt(d) * rng.standard_normal((size, d)))
    parts.append(rng.standard_normal((n_outliers, d)) / np.sqrt(d))
    return shuffled(np.vstack(parts), np.repeat([*range(len(sizes)), -1], [*sizes, n_outliers]))


def shuffled(X, y):
    order = np.random.default_rng(0).permutation(len(y))
    return X.reshape(len(y), -1)[order], y[order]
