"""The size of a mixture, chosen by how well it gives back values that were hidden from it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dasksub.gaps.growing import divided, first_mixture, widened
from dasksub.gaps.mixture import Mixture
from dasksub.gaps.refining import Seen, refined

_FIRST_RANK, _MOST_RANK, _MOST_PATCHES = 8, 64, 64
# The most multiplications for one row, which is also the most values in the mixture's tables.
MOST_WORK = 1 << 21
# A larger mixture must lower the error by this share.
_GAIN = 0.03
# Few patches gain little on many subspaces, so they are halved this often in any case.
_FIRST_HALVINGS = 4
_ROUNDS, _LAST_ROUNDS = 3, 4
# Values are hidden in a third of the rows, up to this many. With no gaps to copy, this share is.
_PROBES, _HIDDEN = 600, 0.2
# While sizes are compared, a mixture learns from this many rows and so many for each vector.
_LEAST_ROWS, _ROWS_PER_VECTOR = 1500, 20


class _Trial(NamedTuple):
    error: float
    mixture: Mixture
    rank: int


def best_mixture(rows: Seen, rng: np.random.Generator) -> Mixture:
    """The rows are in random order, and each has a value."""
    search = _Search(rows, rng)
    rank = min(_FIRST_RANK, rows.seen.shape[1] - 1)
    first = search.tried(first_mixture(search.rows_for(rank + 1), rank, rng), rank)
    single = search.climb(first, search.wider)
    several = search.climb(first, search.finer, _FIRST_HALVINGS)
    if several is not first:
        several = search.climb(several, search.wider)
    best = several if several.error < (1 - _GAIN) * single.error else single
    return refined(best.mixture, rows, _LAST_ROUNDS)


class _Search:
    def __init__(self, rows: Seen, rng: np.random.Generator) -> None:
        self._rng, self._hidden = rng, hidden_among(rows.seen, rng)
        self._probes = slice(len(self._hidden))
        self._truth, seen = rows.values[self._probes][self._hidden], rows.seen.copy()
        seen[self._probes] &= ~self._hidden
        self._rows = Seen(rows.values * seen, seen)

    def rows_for(self, n_vectors: int) -> Seen:
        return self._rows.only(slice(_LEAST_ROWS + _ROWS_PER_VECTOR * n_vectors))

    def tried(self, mixture: Mixture, rank: int) -> _Trial:
        mixture = refined(mixture, self.rows_for(len(mixture.vectors)), _ROUNDS)
        found = mixture.expected(*self._rows.only(self._probes))[self._hidden]
        # Errors count up to a feature's own scale, so that gross ones do not decide.
        return _Trial(float(np.minimum(np.abs(found - self._truth), 1).sum()), mixture, rank)

    def climb(
        self, start: _Trial, step: Callable[[_Trial], _Trial | None], least: int = 0
    ) -> _Trial:
        best, last, taken = start, start, 0
        while (taken < least or best is last) and (trial := step(last)):
            best = trial if trial.error < (1 - _GAIN) * best.error else best
            last, taken = trial, taken + 1
        return best

    def wider(self, trial: _Trial) -> _Trial | None:
        sizes, width = trial.mixture.sizes, len(trial.mixture.noise)
        rank = min(2 * trial.rank, _MOST_RANK, width - 1)
        is_full = trial.mixture.shares[sizes > trial.rank].sum() > 0.25
        if rank == trial.rank or not is_full or not self._affords(len(sizes), rank):
            return None
        rows = self.rows_for(len(sizes) * (rank + 1))
        return self.tried(widened(trial.mixture, rows, rank, self._rng), rank)

    def finer(self, trial: _Trial) -> _Trial | None:
        count, rank = 2 * len(trial.mixture.sizes), trial.rank
        if count > _MOST_PATCHES or not self._affords(count, rank):
            return None
        mixture = divided(trial.mixture, self.rows_for(count * (rank + 1)), rank, self._rng)
        return mixture and self.tried(mixture, rank)

    def _affords(self, count: int, rank: int) -> bool:
        return count * (rank + 1) * (rank + 2) // 2 * self._rows.seen.shape[1] <= MOST_WORK


def hidden_among(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Values of the first rows to hold out. They are other rows' gaps, so as hard as those."""
    own, partial = seen[: min(len(seen) // 3, _PROBES)], seen[~seen.all(axis=1)]
    hidden, chances = np.zeros_like(own), rng.random(own.shape)
    if len(partial):
        hidden = own & ~partial[rng.integers(len(partial), size=len(own))]
        # Much less than a partial row has would favour a mixture that is too simple for those.
        spare = own.sum(axis=1) - 2 / 3 * partial.sum(axis=1).mean()
        hidden &= chances * hidden.sum(axis=1, keepdims=True) < spare[:, None]
    if hidden.sum() < len(own):
        hidden |= own & (chances < _HIDDEN)
    return hidden & (own & ~hidden).any(axis=1, keepdims=True)
