"""Sparse rows on planted topics."""

import numpy as np
import scipy.sparse


def documents(sizes, width, n_queries=40, seed=0):
    """A gallery with a repeated row and an empty one, its labels, and queries with theirs."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    codes = np.append(y, rng.integers(len(sizes), size=n_queries))
    topics = rng.integers(width, size=(len(sizes), 16))
    own = topics[codes[:, None], rng.integers(16, size=(len(codes), 9))]
    words = np.hstack([own, rng.integers(width, size=(len(codes), 3))])
    values = rng.uniform(0.5, 2, words.shape)
    first, copy, blank = np.flatnonzero(y == np.argmax(sizes))[1:4]
    words[copy], values[copy], values[blank] = words[first], values[first], 0
    places = np.arange(len(codes)).repeat(words.shape[1]), words.ravel()
    rows = scipy.sparse.csr_array((values.ravel(), places), (len(codes), width))
    return rows[: len(y)], y, rows[len(y) :], codes[len(y) :]
