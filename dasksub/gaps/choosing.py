"""The size of a mixture, chosen by how well it gives back values that were hidden from it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dasksub.gaps.growing import divided, first_mixture, widened
from dasksub.gaps.mixture import Patchwork
from dasksub.gaps.refining import Seen, refined
from dasksub.linalg.dense import row_norms

_FIRST_RANK, _MOST_RANK, _MOST_HALVINGS, _MOST_MIXTURES = 8, 64, 7, 3
# More axes are tried if patches with this share of the rows use all that they have.
_FULL_SHARE = 0.5
# The most multiplications for one row in one mixture, and so the most values in its tables.
MOST_WORK = 1 << 21
# Twice the patches, axes or mixtures must lower the error by this share.
_GAIN = 0.03
# Few patches gain little on many subspaces, so they are halved this often in any case.
_FIRST_HALVINGS = 4
_ROUNDS, _LAST_ROUNDS = 3, 4
# Values are hidden in a third of the rows, up to this many. With no gaps to copy, this share is.
_PROBES, _HIDDEN = 600, 0.2
# While sizes are compared, a mixture learns from this many rows and so many for each vector.
_LEAST_ROWS, _ROWS_PER_VECTOR = 1500, 20


class _Trial(NamedTuple):
    mixture: Patchwork
    rank: int
    halvings: int
    misses: np.ndarray  # of the hidden values, and zero elsewhere in their rows

    @property
    def is_full(self) -> bool:
        """Whether its patches have a use for all their axes, as they do unless the data is flat."""
        return bool(self.mixture.shares[self.mixture.sizes > self.rank].sum() > _FULL_SHARE)


def best_mixtures(rows: Seen, rng: np.random.Generator) -> tuple[Patchwork, ...]:
    """Those whose estimates are to be averaged. The rows are in random order, and none is empty."""
    search = _Contest(rows, rng)
    first = search.first()
    single = search.climb(first, search.wider)
    several = search.climb(first, search.finer, _FIRST_HALVINGS)
    team = [single]
    if several is not first:
        several = search.climb(several, search.wider)
        team = _better_team(team, several)
        # Where patches only cover the data, each fit draws other borders, and their errors cancel.
        while len(team) < _MOST_MIXTURES and team[-1].halvings and several.is_full:
            before, team = team, _better_team(team, search.again(first, several))
            if len(team) <= len(before):
                break
    return tuple(refined(trial.mixture, rows, _LAST_ROUNDS) for trial in team)


def _error(*team: _Trial) -> float:
    """The sum of the rows' errors. A miss counts up to its feature's scale, however gross."""
    misses = np.mean([trial.misses for trial in team], axis=0)
    return float(row_norms(np.clip(misses, -1, 1)).sum())


def _better_team(team: list[_Trial], other: _Trial) -> list[_Trial]:
    choices = team, [other], [*team, other]
    return min(choices, key=lambda each: _error(*each) * len(each) ** (_GAIN / np.log(2)))


class _Contest:
    def __init__(self, rows: Seen, rng: np.random.Generator) -> None:
        self._rng, self._hidden = rng, hidden_among(rows.seen, rng)
        self._probes = slice(len(self._hidden))
        self._truth, seen = rows.values[self._probes], rows.seen.copy()
        seen[self._probes] &= ~self._hidden
        self._rows = Seen(rows.values * seen, seen)

    def climb(
        self, start: _Trial, step: Callable[[_Trial], _Trial | None], least: int = 0
    ) -> _Trial:
        best, last, taken = start, start, 0
        while (taken < least or best is last) and (trial := step(last)):
            best = trial if _error(trial) < (1 - _GAIN) * _error(best) else best
            last, taken = trial, taken + 1
        return best

    def first(self) -> _Trial:
        rank = min(_FIRST_RANK, self._rows.seen.shape[1] - 1)
        return self._tried(first_mixture(self._rows_for(1, rank), rank, self._rng), rank, 0)

    def wider(self, trial: _Trial) -> _Trial | None:
        count, width = len(trial.mixture.sizes), len(trial.mixture.noise)
        rank = min(2 * trial.rank, _MOST_RANK, width - 1)
        if rank == trial.rank or not trial.is_full or not self._affords(count, rank):
            return None
        mixture = widened(trial.mixture, self._rows_for(count, rank), rank, self._rng)
        return self._tried(mixture, rank, trial.halvings)

    def finer(self, trial: _Trial) -> _Trial | None:
        count, rank = 2 * len(trial.mixture.sizes), trial.rank
        if trial.halvings == _MOST_HALVINGS or not self._affords(count, rank):
            return None
        mixture = divided(trial.mixture, self._rows_for(count, rank), rank, self._rng)
        return self._tried(mixture, rank, trial.halvings + 1) if mixture else None

    def again(self, trial: _Trial, like: _Trial) -> _Trial:
        """Grown by as many steps as another was, but by other cuts."""
        while trial.halvings < like.halvings and (grown := self.finer(trial)):
            trial = grown
        while trial.rank < like.rank and (grown := self.wider(trial)):
            trial = grown
        return trial

    def _rows_for(self, count: int, rank: float) -> Seen:
        return self._rows.only(slice(_LEAST_ROWS + int(_ROWS_PER_VECTOR * count * (rank + 1))))

    def _tried(self, mixture: Patchwork, rank: int, halvings: int) -> _Trial:
        rows = self._rows_for(len(mixture.sizes), mixture.sizes.mean() - 1)
        mixture = refined(mixture, rows, _ROUNDS)
        found = mixture.expected(*self._rows.only(self._probes))
        return _Trial(mixture, rank, halvings, (found - self._truth) * self._hidden)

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
