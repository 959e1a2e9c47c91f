"""The kernels of DSL, on float64 rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dasksub.data.matrices import as_dense, is_sparse
from dasksub.errors import InputError
from dasksub.linalg.dense import row_squares, tiles
from dasksub.linalg.held import dense_product

# A callable gives its diagonal only as part of a square, so the squares are kept small.
_DIAGONAL_ROWS = 64


@dataclass(frozen=True)
class Kernel:
    """exp(-gamma ‖a - b‖²), (gamma a·b + coef0)^degree, or a function of two matrices of rows."""

    kind: str | Callable[[np.ndarray, np.ndarray], np.ndarray]
    gamma: float
    degree: int
    coef0: float

    def __call__(self, a: Any, b: Any) -> np.ndarray:
        """A new array of rows of a x rows of b."""
        if callable(self.kind):
            return self._called(self.kind, a, b)
        if self.kind != "rbf":
            return self._power(dense_product(a, b.T))
        if is_sparse(a):
            values = dense_product(a, b.T) * (2 * self.gamma)
            values -= self.gamma * row_squares(a)[:, None]
            values -= self.gamma * row_squares(b.tocsr() if is_sparse(b) else b)
        else:
            origin = a.mean(axis=0)  # the squares of points far from it would cancel
            a, b = (
                _extended((as_dense(rows) - origin) * np.sqrt(2 * self.gamma), at)
                for rows, at in ((a, 0), (b, 1))
            )
            values = a @ b.T
        # Further down the result would be subnormal, which is slow and adds nothing.
        return np.exp(np.clip(values, -200, 0, out=values), out=values)

    def diagonal(self, rows: Any) -> np.ndarray:
        rows = rows.tocsr() if is_sparse(rows) else rows
        if callable(self.kind):
            runs = tiles(rows, size=_DIAGONAL_ROWS)
            return np.concatenate([self(run, run).diagonal() for _, run in runs])
        return np.ones(rows.shape[0]) if self.kind == "rbf" else self._power(row_squares(rows))

    def _called(self, function: Callable[..., np.ndarray], a: Any, b: Any) -> np.ndarray:
        """A function is given sparse rows as dense tiles."""
        if is_sparse(a):
            return np.vstack([self(tile, b) for _, tile in tiles(a)])
        if is_sparse(b):
            return np.hstack([self(a, tile) for _, tile in tiles(b.tocsr())])
        values = np.array(function(a, b), np.float64, order="C")
        if values.shape != (len(a), len(b)):
            raise InputError(
                f"the kernel gave shape {values.shape} for {len(a)} and {len(b)} rows, but "
                "must give a value for each pair of rows"
            )
        if not np.isfinite(values).all():
            raise InputError("the kernel gave NaN or infinity")
        return values

    def _power(self, products: np.ndarray) -> np.ndarray:
        products *= self.gamma
        products += self.coef0
        values = products.copy()
        for _ in range(self.degree - 1):  # several times faster than `power`
            values *= products
        return values


def _extended(rows: np.ndarray, side: int) -> np.ndarray:
    """Two more columns, with which the product of the two sides is -‖a - b‖²/2."""
    extra = np.ones((len(rows), 2))
    extra[:, side] = -np.vecdot(rows, rows) / 2
    return np.hstack([rows, extra])
