"""Many small symmetric systems at once.

Each is a column that holds a lower triangle row by row, so every loop runs along the systems and
is vectorised however small they are.
"""

import numpy as np

from dasksub.engine.compiler import compiled

_loop = compiled(fastmath={"contract"}, error_model="numpy")
# So many pivots are multiplied before a logarithm is taken, which costs more than their sweeps.
_PIVOTS = 8


@_loop
def place(a: int, b: int) -> int:
    return max(a, b) * (max(a, b) + 1) // 2 + min(a, b)


@_loop
def invert(systems: np.ndarray, size: int) -> np.ndarray:
    """Sweep positive definite systems into their inverses, and give their log determinants."""
    n = systems.shape[1]
    logs, product, scaled = np.zeros(n), np.ones(n), np.empty((size, n))
    for k in range(size):
        pivot = systems[place(k, k)]
        for i in range(n):
            product[i] *= pivot[i]
            pivot[i] = -1 / pivot[i]
        for a in range(size):
            edge, own = systems[place(a, k)], scaled[a]
            for i in range(n):
                own[i] = -edge[i] * pivot[i]
        for a in range(size):
            edge = systems[place(a, k)]
            for b in range(a + 1):
                if k not in (a, b):
                    entry, other = systems[place(a, b)], scaled[b]
                    for i in range(n):
                        entry[i] -= edge[i] * other[i]
        for a in range(size):
            edge, own = systems[place(a, k)], scaled[a]
            for i in range(n if a != k else 0):
                edge[i] = own[i]
        if k % _PIVOTS == _PIVOTS - 1 or k == size - 1:
            for i in range(n):
                logs[i], product[i] = logs[i] + np.log(abs(product[i])), 1
    for entry in systems[: place(size, 0)]:
        for i in range(n):
            entry[i] = -entry[i]
    return logs


@_loop
def times(systems: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    out = np.zeros(vectors.shape)
    for a in range(len(vectors)):
        total = out[a]
        for b in range(len(vectors)):
            entry, vector = systems[place(a, b)], vectors[b]
            for i in range(len(total)):
                total[i] += entry[i] * vector[i]
    return out


@_loop
def add_outer(vectors: np.ndarray, weights: np.ndarray, systems: np.ndarray) -> None:
    for a in range(len(vectors)):
        for b in range(a + 1):
            entry, first, second = systems[place(a, b)], vectors[a], vectors[b]
            for i in range(len(weights)):
                entry[i] += weights[i] * first[i] * second[i]


@_loop
def invert_each(systems: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """For each patch, turn its axes' products into its codes' covariance.

    A patch of `size` has that many vectors, of which the last is its mean.
    """
    logs, first = np.empty((len(sizes), systems.shape[1])), 0
    for patch, size in enumerate(sizes):
        for a in range(size - 1):
            entry = systems[first + place(a, a)]
            for i in range(len(entry)):
                entry[i] += 1
        for i, value in enumerate(invert(systems[first:], size - 1)):
            logs[patch, i] = value
        first += place(size, 0)
    return logs


@_loop
def code_each(
    systems: np.ndarray, sizes: np.ndarray, codes: np.ndarray, misfits: np.ndarray
) -> None:
    """Turn rows' products with the vectors into codes, and their squares into Mahalanobis ones."""
    first = start = 0
    for patch, size in enumerate(sizes):
        pulls, last, misfit = (
            codes[start : start + size - 1],
            codes[start + size - 1],
            misfits[patch],
        )
        entry = systems[first + place(size - 1, size - 1)]
        for i in range(len(last)):
            misfit[i] += entry[i] - 2 * last[i]
            last[i] = 1
        for a in range(size - 1):
            pull, entry = pulls[a], systems[first + place(size - 1, a)]
            for i in range(len(pull)):
                pull[i] -= entry[i]
        found = times(systems[first:], pulls)
        for a in range(size - 1):
            pull, code = pulls[a], found[a]
            for i in range(len(pull)):
                misfit[i] -= pull[i] * code[i]
                pull[i] = code[i]
        first, start = first + place(size, 0), start + size
