"""A mixture of low-rank Student densities, and what it says of rows that are partly seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dasksub.gaps import loops

# The degrees of freedom: a row may be noisier than its patch, and then has less say in the fit.
FREEDOM = 8.0
# A tile's systems take about this many values, if it is no shorter or longer than these.
_TILE_VALUES, _LEAST_ROWS, _MOST_ROWS = 1 << 17, 72, 264
# A patch that is less likely than this, in nats, adds nothing but denormal numbers.
_HOPELESS = 30.0


class Patch(NamedTuple):
    """One component. A row is `(code, 1) @ vectors` and noise, for a standard normal code."""

    vectors: np.ndarray  # its axes, then its mean
    doubts: np.ndarray  # the variance of each of their entries, given the rows that it has seen
    level: float  # of its noise's variance
    share: float


class Posterior(NamedTuple):
    """Of a tile of rows, which lie along the last axis."""

    codes: np.ndarray  # on every patch's vectors
    systems: np.ndarray  # each patch's begins with the covariance of its codes
    trust: np.ndarray  # for each patch: the precision of the row's noise, over the patch's
    chances: np.ndarray  # of each patch


@dataclass(frozen=True)
class Patchwork:
    """A mixture of patches. Its noise has the variance `levels[patch] * noise[feature]`."""

    vectors: np.ndarray
    doubts: np.ndarray
    sizes: np.ndarray
    levels: np.ndarray
    shares: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, patches: Sequence[Patch], noise: np.ndarray) -> Patchwork:
        vectors, doubts, levels, shares = zip(*patches, strict=True)
        sizes = np.array([len(each) for each in vectors], np.int64)
        stacks = np.concatenate(vectors), np.concatenate(doubts)
        return cls(*stacks, sizes, np.array(levels), np.array(shares), noise)

    @property
    def patches(self) -> list[Patch]:
        parts = (np.split(each, self.sizes.cumsum()[:-1]) for each in (self.vectors, self.doubts))
        return list(map(Patch, *parts, self.levels, self.shares, strict=True))

    @property
    def n_products(self) -> int:
        """Of pairs of vectors: each costs a multiplication for every value of a row."""
        return int((self.sizes * (self.sizes + 1) // 2).sum())

    @property
    def tile_rows(self) -> int:
        return int(np.clip(_TILE_VALUES // self.n_products, _LEAST_ROWS, _MOST_ROWS)) // 8 * 8

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @cached_property
    def _tables(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's part in the products of the vectors with each other, and with a row."""
        products, first = np.zeros((self.n_products, len(self.noise))), 0
        for vectors, doubts, level, _ in self.patches:
            own, precisions = products[first:], 1 / (level * self.noise)
            own[diagonal(len(vectors))] = doubts * precisions
            loops.add_outer(np.array(vectors, order="C"), precisions, own)
            first += loops.place(len(vectors), 0)
        return products, self.vectors / np.outer(self.levels.repeat(self.sizes), self.noise)

    def posteriors(self, values: np.ndarray, seen: np.ndarray) -> Iterator[tuple[slice, Posterior]]:
        """`values` are zero where they are not `seen`. A run of one pattern is solved once."""
        (products, weighted), sizes = self._tables, np.array(self.sizes)
        for start in range(0, len(values), self.tile_rows):
            span = slice(start, start + self.tile_rows)
            rows, known = values[span], seen[span]
            is_new = np.append(True, (known[1:] != known[:-1]).any(axis=1))
            patterns = known[is_new].astype(np.float64)
            systems, counts = products @ patterns.T, patterns.sum(axis=1)
            volumes = loops.invert_each(systems, sizes) + np.outer(np.log(self.levels), counts)
            if len(patterns) < len(rows):
                which = is_new.cumsum() - 1
                systems, volumes, counts = (a.take(which, -1) for a in (systems, volumes, counts))
            codes = weighted @ rows.T
            misfits = np.outer(1 / self.levels, np.square(rows) @ (1 / self.noise))
            loops.code_each(systems, sizes, codes, misfits)
            trust = (FREEDOM + counts) / (FREEDOM + np.maximum(misfits, 0))
            logs = np.log(self.shares)[:, None] + ((FREEDOM + counts) * np.log(trust) - volumes) / 2
            logs -= logs.max(axis=0)
            chances = np.exp(logs, out=np.zeros_like(logs), where=logs > -_HOPELESS)
            yield span, Posterior(codes, systems, trust, chances / chances.sum(axis=0))

    def chances(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """Patches x rows."""
        return np.hstack([found.chances for _, found in self.posteriors(values, seen)])

    def expected(self, values: np.ndarray, seen: np.ndarray) -> np.ndarray:
        """The mean of each row less its noise, given the values that are seen."""
        out = np.empty(values.shape)
        for span, found in self.posteriors(values, seen):
            codes = found.codes * found.chances.repeat(self.sizes, axis=0)
            np.matmul(codes.T, self.vectors, out=out[span])
        return out


def diagonal(size: int) -> np.ndarray:
    """Where a system's diagonal lies in its column."""
    return np.arange(1, size + 1).cumsum() - 1
