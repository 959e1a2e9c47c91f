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
_TINY = 1e-30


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
            magnitude, length = sums[MAGNITUDE, at], lengths[g, j]
            for i in range(len(code)):
                magnitude[i] += length * abs(code[i])


@_loop
def add_lengths(out: np.ndarray, energies: np.ndarray, slots: np.ndarray, sums: np.ndarray) -> None:
    """`out` holds each class's a, on orthogonal rows of those squared lengths."""
    for g in range(out.shape[0]):
        energy, weight = sums[ENERGY, slots[g]], sums[WEIGHT, slots[g]]
        for j in range(out.shape[1]):
            code, own = out[g, j], energies[g, j]
            for i in range(len(code)):
                square = code[i] * code[i]
                energy[i] += own * square
                weight[i] += square


@_loop
def add_overlaps(
    out: np.ndarray, products: np.ndarray, slots: np.ndarray, sums: np.ndarray
) -> None:
    for g in range(out.shape[0]):
        overlap = sums[OVERLAP, slots[g]]
        for j in range(out.shape[1]):
            code, product = out[g, j], products[g, j]
            for i in range(len(code)):
                overlap[i] += code[i] * product[i]


@_loop
def winners_fits(scores: np.ndarray, sums: np.ndarray) -> np.ndarray:
    """For each query's best class: minus the squared sine of y and v, over its share of a·a."""
    best, total = scores[0].copy(), np.zeros(scores.shape[1], sums.dtype)
    winners = np.zeros(len(best), np.int32)
    for c in range(len(scores)):
        row, weight = scores[c], sums[WEIGHT, c]
        for i in range(len(best)):
            winners[i] = c if row[i] > best[i] else winners[i]
            best[i] = max(best[i], row[i])
            total[i] += weight[i]
    fits = np.empty(len(best))
    for i in range(len(fits)):
        c = winners[i]
        overlap, energy = np.float64(sums[OVERLAP, c, i]), np.float64(sums[ENERGY, c, i])
        sine = max(1 - overlap * overlap / max(energy, _TINY), 0)
        fits[i] = -sine / max(sums[WEIGHT, c, i] / max(total[i], _TINY), _TINY)
    return fits
