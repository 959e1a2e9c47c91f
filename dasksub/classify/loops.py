"""Loops that fold the result of a matrix product into per-class sums while it is in cache.

Queries lie along the last axis of every array, so each inner loop is a vector operation whatever
the size of a class. `out` is groups x rows x queries, and group g adds to `sums[..., slots[g], :]`.
"""

import numpy as np

from dasksub.engine.compiler import compiled

_loop = compiled(fastmath={"contract"}, error_model="numpy")

# The sums of a collaborative code a of the query y, for a class X that rebuilds it as v = Xᵀa.
OVERLAP, ENERGY, WEIGHT, MAGNITUDE = range(4)  # y·v, v·v, a·a and Σ|a|
# The rows in each group that `add_magnitudes` takes.
MAGNITUDE_ROWS = 8


@_loop
def add_squares(
    out: np.ndarray, offsets: np.ndarray, sign: float, slots: np.ndarray, sums: np.ndarray
) -> None:
    """Add `sign` times the squared distance between each query's column and `offsets[g]`."""
    total = np.empty(out.shape[2], out.dtype)
    for g in range(out.shape[0]):
        total[:] = 0
        for j in range(out.shape[1]):
            row, offset = out[g, j], offsets[g, j]
            for i in range(len(total)):
                total[i] += (row[i] - offset) * (row[i] - offset)
        target = sums[slots[g]]
        for i in range(len(total)):
            target[i] += sign * total[i]


@_loop
def add_magnitudes(out: np.ndarray, slots: np.ndarray, sums: np.ndarray) -> None:
    for g in range(out.shape[0]):
        a, target = out[g], sums[MAGNITUDE, slots[g]]
        for i in range(len(target)):
            low = (abs(a[0, i]) + abs(a[1, i])) + (abs(a[2, i]) + abs(a[3, i]))
            target[i] += low + (abs(a[4, i]) + abs(a[5, i])) + (abs(a[6, i]) + abs(a[7, i]))


@_loop
def add_rebuilt(
    out: np.ndarray, queries: np.ndarray, duals: np.ndarray, slots: np.ndarray, sums: np.ndarray
) -> None:
    """`out` holds each class's v, which is XᵀX q for the dual q."""
    for g in range(out.shape[0]):
        at = slots[g]
        overlap, energy, weight = sums[OVERLAP, at], sums[ENERGY, at], sums[WEIGHT, at]
        for j in range(out.shape[1]):
            v, y, q = out[g, j], queries[j], duals[j]
            for i in range(len(v)):
                overlap[i] += y[i] * v[i]
                energy[i] += v[i] * v[i]
                weight[i] += q[i] * v[i]


@_loop
def add_coded(
    out: np.ndarray,
    products: np.ndarray,
    grams: np.ndarray,
    lengths: np.ndarray,
    slots: np.ndarray,
    sums: np.ndarray,
) -> None:
    """`out` holds each class's a, `products` its X y, and `grams` its X Xᵀ."""
    mixed = np.empty(out.shape[2], out.dtype)
    for g in range(out.shape[0]):
        at = slots[g]
        overlap, energy, weight = sums[OVERLAP, at], sums[ENERGY, at], sums[WEIGHT, at]
        for j in range(out.shape[1]):
            code, product, own = out[g, j], products[g, j], grams[g, j, j]
            for i in range(len(code)):
                mixed[i] = own * code[i]
            for k in range(j):
                other, both = out[g, k], grams[g, j, k] + grams[g, k, j]
                for i in range(len(code)):
                    mixed[i] += both * other[i]
            for i in range(len(code)):
                overlap[i] += code[i] * product[i]
                energy[i] += code[i] * mixed[i]
                weight[i] += code[i] * code[i]
            if len(sums) > MAGNITUDE:
                magnitude, length = sums[MAGNITUDE, at], lengths[g, j]
                for i in range(len(code)):
                    magnitude[i] += length * abs(code[i])
