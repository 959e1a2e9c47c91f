"""A query's classes, from its code on the training samples."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dasksub.base.scorer import Scorer
from dasksub.base.support import Explainer, Support
from dasksub.data.matrices import Matrix
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.linalg.dense import joint_tiles
from dasksub.pursuit.bank import AtomBank
from dasksub.pursuit.greedy import Coded
from dasksub.pursuit.incomplete import with_gaps

# A class with more samples has more of them in a code. Its share of a query grows about as this
# power of their number, so a weight enters its score by the same power.
WEIGHT_POWER = 0.4


@dataclass(frozen=True)
class Votes(Scorer):
    """A class's score is the share of a query's weighted squares that its atoms explain."""

    gallery: AtomBank
    owners: np.ndarray  # the class of each atom
    class_weights: np.ndarray
    atom_weights: np.ndarray | None = None
    # A query that is further than this from every atom may be grossly wrong, so that its nearest
    # atoms say little. It is offered them all.
    reach: float = np.inf

    @property
    def n_classes(self) -> int:
        return len(self.class_weights)

    @property
    def task_bytes(self) -> int:
        return self.gallery.task_bytes

    @property
    def takes_sparse(self) -> bool:
        return True

    @property
    def operations(self) -> int:
        return self.operations_at(-(-self.gallery.coder.n_entries // len(self.gallery)))

    def operations_at(self, width: int) -> int:
        """If each atom had so many entries."""
        coder, offered = self.gallery.coder, self.gallery.n_neighbors
        n_atoms, steps = coder.n_atoms, coder.settings.n_nonzero
        searches = n_atoms + steps * offered if offered else steps * n_atoms
        return 2 * width * (searches + steps**3)

    def scores(self, *views: np.ndarray) -> np.ndarray:
        runs = joint_tiles(views, self.gallery.run_rows, sparse=self.gallery.is_sparse)
        return np.concatenate([self._scores(*self.prepared(run)) for _, run in runs])

    def held_out(self, atoms: np.ndarray) -> np.ndarray:
        """The scores of those atoms, each coded on the others."""
        return self._scores(self.gallery.coder.atoms[atoms], self.gallery.own_gaps(atoms), atoms)

    def prepared(self, views: Sequence[Matrix]) -> tuple[Any, Any]:
        return self.gallery.prepare(views), self.gallery.gaps_of(views)

    def _scores(self, points: Any, gaps: Any, own: np.ndarray | None = None) -> np.ndarray:
        scores = np.empty((points.shape[0], self.n_classes))
        for rows, coded in self.codes(points, gaps, own):
            scores[rows] = self.scores_of(coded)
        return scores

    def codes(
        self, points: Any, gaps: Any, own: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Coded]]:
        """Some of the points, and their codes, which last until the next."""
        gallery, far = self.gallery, np.arange(points.shape[0])
        signals = with_gaps(points, gaps)
        if gallery.n_neighbors:
            offered, apart = self.nearest(points, gallery.n_neighbors, own)
            near, far = np.flatnonzero(apart <= self.reach), np.flatnonzero(apart > self.reach)
            if len(near):
                views = gallery.split(signals[near])
                for span, coded in gallery.coder.pursue(views, candidates=offered[near]):
                    yield near[span], coded
        if len(far):
            coder = gallery.coder.prepared_for(len(far)) if own is None else gallery.coder
            barred = None if own is None else own[far]
            for span, coded in coder.pursue(gallery.split(signals[far]), barred=barred):
                yield far[span], coded

    def nearest(
        self, points: Any, count: int, own: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest atoms but its `own`, and the distance to the first."""
        count = min(count + (own is not None), len(self.gallery))
        found = nearest_neighbors(points, self.gallery.coder.atoms, count, "euclidean")
        if own is None:
            return found.indices, found.distances[:, 0]
        others = np.argsort(found.indices == own[:, None], axis=1, kind="stable")[:, :-1]
        gaps = np.take_along_axis(found.distances, others[:, :1], axis=1)[:, 0]
        return np.take_along_axis(found.indices, others, axis=1), gaps

    def scores_of(self, coded: Coded) -> np.ndarray:
        class_factors, atom_factors = self._factors
        return (1 - coded.class_errors(self.owners, self.n_classes, atom_factors)) * class_factors

    @cached_property
    def _factors(self) -> tuple[np.ndarray, np.ndarray | None]:
        """A class has its atoms' mean weight, and a lighter atom loses some of its coefficient."""
        if self.atom_weights is None:
            return self.class_weights**WEIGHT_POWER, None
        means = np.bincount(self.owners, self.atom_weights) / np.bincount(self.owners)
        lighter = np.minimum(self.atom_weights / means[self.owners], 1)
        return (self.class_weights * means) ** WEIGHT_POWER, lighter**WEIGHT_POWER


@dataclass(frozen=True)
class AtomsInUse(Explainer):
    """The coefficients are for views of unit length, and the mean over the views."""

    scorer: Votes
    numbers: np.ndarray  # each atom's row

    def support(self, depth: int, *views: np.ndarray) -> Support:
        votes, found = self.scorer, Support.empty(views[0].shape[0], depth)
        for rows, coded in votes.codes(*votes.prepared(views)):
            atoms = coded.support
            found.codes[rows] = codes = votes.scores_of(coded).argmax(axis=1)
            own = (atoms >= 0) & (votes.owners[atoms] == codes[:, None])
            found.fill(rows, self.numbers[atoms], coded.coef.mean(axis=1) * own)
        return found
