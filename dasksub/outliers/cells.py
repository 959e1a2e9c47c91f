"""A coarse summary of where the rows lie, and each row's distance to the nearest of them."""

from typing import NamedTuple

import numpy as np

from dasksub.engine.compiler import compiled

# A row's distance is its mean distance to this share of the rows, so a smaller clump is far out.
NEAREST_SHARE = 0.1
# A cell's number must fit the low bits of a sorting key.
MAX_CELLS = 64
_AXES, _ROWS, _ROWS_PER_CELL, _ROUNDS = 32, 2500, 6, 4


class CellSummary(NamedTuple):
    #: On the leading axes only.
    centres: np.ndarray
    #: The mean squared length of each cell's rows, on all axes.
    energies: np.ndarray
    shares: np.ndarray


def cells_of(coordinates: np.ndarray) -> CellSummary:
    """A few rounds of k-means from the first rows, so that cells hold much the same share."""
    coordinates = coordinates[:_ROWS].astype(np.float64)
    leading = np.ascontiguousarray(coordinates[:, :_AXES])
    centres = leading[: np.clip(len(leading) // _ROWS_PER_CELL, 1, MAX_CELLS)]
    for _ in range(_ROUNDS):
        nearest = np.argmax(leading @ centres.T - np.square(centres).sum(axis=1) / 2, axis=1)
        members = nearest == np.unique(nearest)[:, None]
        means = members / members.sum(axis=1, keepdims=True)
        centres = means @ leading
    energies = means @ np.einsum("ij,ij->i", coordinates, coordinates)
    return CellSummary(
        centres.astype(np.float32), energies.astype(np.float32), members.mean(axis=1)
    )


@compiled(fastmath={"reassoc", "contract", "nnan", "nsz"})
def distances_into(
    coordinates: np.ndarray,
    products: np.ndarray,
    energies: np.ndarray,
    shares: np.ndarray,
    out: np.ndarray,
) -> None:
    """Each row's distance, given its `products` with the cells' centres."""
    squares = np.empty(len(shares), np.float32)
    # Positive floats sort as their bits do, and the least of some integers is quick to find.
    bits, keys = squares.view(np.int32), np.empty(len(shares), np.int32)
    last = np.int32(2**31 - 1)
    for i in range(len(out)):
        energy = np.float32(0)
        for j in range(coordinates.shape[1]):
            energy += coordinates[i, j] * coordinates[i, j]
        for cell in range(len(shares)):
            square = energy + energies[cell] - np.float32(2) * products[i, cell]
            squares[cell] = max(square, np.float32(1e-30))
        for cell in range(len(shares)):
            keys[cell] = bits[cell] & -MAX_CELLS | cell
        total, wanted = 0.0, NEAREST_SHARE
        for _ in range(len(shares)):
            least = last
            for cell in range(len(shares)):
                least = min(least, keys[cell])
            nearest = least % MAX_CELLS
            keys[nearest] = last
            total += min(wanted, shares[nearest]) * np.sqrt(squares[nearest])
            wanted -= shares[nearest]
            if wanted <= 0:
                break
        out[i] = total / NEAREST_SHARE
