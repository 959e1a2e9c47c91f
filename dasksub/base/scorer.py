"""All that a worker needs of a fitted model in order to classify rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dasksub.engine.kernels import Division, Results
from dasksub.linalg.ranking import best_classes


class Ranked(NamedTuple):
    """Some rows' best classes and their scores, as places x rows, and the scorer's own columns."""

    codes: np.ndarray
    scores: np.ndarray
    extras: Results

    @classmethod
    def join(cls, runs: Sequence[Ranked]) -> Ranked:
        codes, scores, extras = zip(*runs, strict=True)
        joined = {name: np.concatenate([run[name] for run in extras]) for name in extras[0]}
        return cls(np.hstack(codes), np.hstack(scores), joined)


class Scores(NamedTuple):
    """Rows x classes, and how well each row fits the model, unless its best score says that."""

    scores: np.ndarray
    fits: np.ndarray | None = None

    @classmethod
    def join(cls, runs: Sequence[Scores]) -> Scores:
        scores, fits = zip(*runs, strict=True)
        return cls(np.concatenate(scores), None if fits[0] is None else np.concatenate(fits))


class Scorer(ABC):
    """Subclasses are frozen dataclasses, whose fields identify the model that made them."""

    @property
    @abstractmethod
    def n_classes(self) -> int: ...

    @abstractmethod
    def scores(self, *views: np.ndarray) -> np.ndarray:
        """A float for each row and class; the first of a row's highest is its class.

        Each view is rows x features, finite, read-only and of any real dtype. A row that belongs
        to no class, as an all-zero row does for a clusterer, is all NaN.
        """

    @property
    def takes_sparse(self) -> bool:
        """Whether views may be sparse rows, here and in its shards. If not, they are made dense."""
        return False

    def winners(self, *views: np.ndarray) -> np.ndarray:
        """Each row's class, or -1. Like `rank`, it may skip classes that cannot matter."""
        return best_classes(self.scores(*views), 1)[0][0]

    @property
    def measures_fit(self) -> bool:
        """Whether `scores_and_fits` gives fits, which `rank` then gives as the extra "fit"."""
        return False

    def scores_and_fits(self, *views: np.ndarray) -> Scores:
        return Scores(self.scores(*views))

    @property
    def extras(self) -> Mapping[str, type]:
        """The columns that `rank` adds to a batch's results, by name: each `float` or `bool`.

        A row that is not valid gets NaN or False.
        """
        return {}

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        """The `depth` best classes of each row, and its value in each of the `extras`."""
        scores, fits = self.scores_and_fits(*views)
        return Ranked(*best_classes(scores, depth), {} if fits is None else {"fit": fits})

    @property
    def nbytes(self) -> int:
        """The memory that this object takes once it is in use, if that is worth planning for."""
        return 0

    @property
    def task_bytes(self) -> int:
        """The memory that a call of `scores` needs beyond this object, its rows and its result."""
        return 0

    @property
    def operations(self) -> int:
        """About how many float32 operations one row takes, if that is worth planning for."""
        return 0

    def divide(self) -> Division | None:
        """For workers that cannot each hold all of it; None if it has no shards."""
        return None

    def in_shards(self) -> Scorer:
        """What stands for it once it is divided."""
        return AlreadyScored(self.n_classes, self.measures_fit)


@dataclass(frozen=True)
class AlreadyScored(Scorer):
    """A model in shards. Its scores arrive as a block's last array, with any fits beside them."""

    count: int
    has_fits: bool

    @property
    def n_classes(self) -> int:
        return self.count

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def measures_fit(self) -> bool:
        return self.has_fits

    def scores(self, *views: np.ndarray) -> np.ndarray:
        return views[-1][:, : self.count]

    def scores_and_fits(self, *views: np.ndarray) -> Scores:
        return Scores(self.scores(*views), views[-1][:, -1] if self.has_fits else None)
