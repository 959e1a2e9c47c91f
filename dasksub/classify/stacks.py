"""Stacks: groups x rows x features, as a dense array or as blends of each group's sparse samples.

A class's anchor and axes are dense even if its samples are not. But they are sums of the samples,
so a query's products with them follow from those with the samples, and theirs with each other from
the samples' Gram matrix. The functions here take either kind of stack.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.data.matrices import Matrix, is_sparse
from dasksub.linalg.held import bytes_of, dense_product
from dasksub.linalg.products import transposed_product


@dataclass(frozen=True)
class Blends:
    """It acts as the array `mixes @ samples` would, in the few operations that it has."""

    samples: Any  # sparse float64 rows, one group after another
    depth: int  # how many each group has
    mixes: np.ndarray | None = None  # groups x rows x depth; None leaves the samples as they are
    grams: np.ndarray | None = None  # of each group's samples, for `dots` and `grams_of`

    __array_ufunc__ = None  # NumPy leaves its operators to those here

    def __len__(self) -> int:
        return self.samples.shape[0] // self.depth

    @property
    def shape(self) -> tuple[int, int, int]:
        height = self.depth if self.mixes is None else self.mixes.shape[1]
        return len(self), height, self.samples.shape[1]

    @property
    def size(self) -> int:
        return len(self) * self.shape[1] * self.shape[2]

    @property
    def nbytes(self) -> int:
        return sum(map(bytes_of, vars(self).values()))

    def __getitem__(self, groups: np.ndarray | slice) -> Blends:
        places = np.arange(self.samples.shape[0]).reshape(-1, self.depth)[groups]
        if len(places) == len(self) and isinstance(groups, slice):
            return self
        arrays = (None if each is None else each[groups] for each in (self.mixes, self.grams))
        return Blends(self.samples[places.ravel()], self.depth, *arrays)

    def __rmatmul__(self, matrices: np.ndarray) -> Blends:
        return replace(self, mixes=matrices if self.mixes is None else matrices @ self.mixes)

    def __mul__(self, factors: Any) -> Blends:
        return replace(self, mixes=self.all_mixes * factors)

    def __truediv__(self, divisors: Any) -> Blends:
        return replace(self, mixes=self.all_mixes / divisors)

    def __sub__(self, other: Blends) -> Blends:
        """Both are blends of the same samples."""
        return replace(self, mixes=self.all_mixes - other.all_mixes)

    @property
    def all_mixes(self) -> np.ndarray:
        if self.mixes is not None:
            return self.mixes
        return np.broadcast_to(np.eye(self.depth), (len(self), self.depth, self.depth))

    @property
    def with_samples(self) -> np.ndarray:
        """Each row's products with its group's samples."""
        assert self.grams is not None
        return self.grams if self.mixes is None else self.mixes @ self.grams


type Stack = Any  # a NumPy array, or Blends


def stack_of(rows: Any, depth: int, with_grams: bool = True) -> Stack:
    """Float64 rows, in groups of so many."""
    if not is_sparse(rows):
        return rows.reshape(-1, depth, rows.shape[1])
    if not with_grams:
        return Blends(rows, depth)
    # With columns of its own for each group, one product meets only the rows that share a group.
    n_groups, owners = rows.shape[0] // depth, np.arange(rows.shape[0]) // depth
    keys = np.repeat(owners, np.diff(rows.indptr)) * rows.shape[1] + rows.indices
    used, columns = np.unique(keys, return_inverse=True)
    parts = rows.data, columns.astype(rows.indptr.dtype), rows.indptr
    apart = scipy.sparse.csr_array(parts, (rows.shape[0], len(used)))
    across = apart.T.tocsr()
    folded = (across.data, across.indices % depth, across.indptr), (len(used), depth)
    grams = dense_product(apart, scipy.sparse.csr_array(*folded))
    return Blends(rows, depth, None, grams.reshape(n_groups, depth, depth))


def flat(stack: Stack) -> Matrix:
    """The rows of a stack that is not mixed."""
    return stack.samples if isinstance(stack, Blends) else stack.reshape(-1, stack.shape[-1])


def grams_of(stack: Stack) -> np.ndarray:
    if not isinstance(stack, Blends):
        return stack @ stack.mT
    return stack.with_samples if stack.mixes is None else stack.with_samples @ stack.mixes.mT


def dots(stack: Stack, other: Stack) -> np.ndarray:
    """Groups x rows: the products with the other's rows, or with its one row in each group."""
    if isinstance(stack, Blends):
        return np.vecdot(stack.all_mixes, other.with_samples)
    return np.vecdot(stack, other)


def finished(stack: Stack) -> Stack:
    """With no more than `times` needs. One blend of a group is cheaper as its own sparse row."""
    if not isinstance(stack, Blends):
        return stack
    if stack.mixes is None or stack.shape[1] != 1:
        return replace(stack, grams=None)
    places = np.arange(stack.mixes.size + 1, dtype=stack.samples.indptr.dtype)
    sums = scipy.sparse.csr_array((stack.mixes.ravel(), places[:-1], places[:: stack.depth].copy()))
    return Blends(sums @ stack.samples, 1)


def times(stack: Stack, columns: Any, out: np.ndarray | None = None) -> np.ndarray:
    """All the groups' rows times dense or sparse columns. It may use `out` for the result."""
    if not isinstance(stack, Blends) and not is_sparse(columns):
        return np.matmul(flat(stack), columns, out=out)
    found = dense_product(flat(stack), columns)
    if getattr(stack, "mixes", None) is None:
        return found
    (n_groups, height, _), n_columns = stack.shape, found.shape[1]
    found = stack.mixes @ found.reshape(n_groups, stack.depth, n_columns)
    return found.reshape(n_groups * height, n_columns)


def combinations(stack: Stack, coefficients: np.ndarray) -> np.ndarray:
    """Dense columns, each a sum of the rows of a matrix or of one group of blends."""
    if isinstance(stack, Blends):
        return transposed_product(stack.samples, stack.all_mixes[0].T @ coefficients)
    return stack.T @ coefficients
