import numpy as np


def punched(X, share, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def shuffled(*arrays):
    order = np.random.default_rng(0).permutation(len(arrays[0]))
    return [array[order] for array in arrays]


def miss(found, X, gaps):
    """The error in the gaps, as a share of what they held."""
    return np.linalg.norm((found - X)[np.isnan(gaps)]) / np.linalg.norm(X[np.isnan(gaps)])
