"""All that a worker needs of a fitted model in order to classify rows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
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
    def join(cls, runs: Sequence["Ranked"]) -> "Ranked":
        codes, scores, extras = zip(*runs, strict=True)
        joined = {name: np.concatenate([run[name] for run in extras]) for name in extras[0]}
        return cls(np.hstack(codes), np.hstack(scores), joined)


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
    def extras(self) -> Mapping[str, type]:
        """The columns that `rank` adds to a batch's results, by name: each `float` or `bool`.

        A row that is not valid gets NaN or False.
        """
        return {}

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        """The `depth` best classes of each row, and its value in each of the `extras`."""
        return Ranked(*best_classes(self.scores(*views), depth), {})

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
