"""A query's classes, from its code on the training samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dasksub.base.scorer import Scorer
from dasksub.base.support import Explainer, Support
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.linalg.dense import joint_tiles
from dasksub.pursuit.bank import AtomBank
from dasksub.pursuit.loops import Tile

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
    def operations(self) -> int:
        coder, offered = self.gallery.coder, self.gallery.n_neighbors
        (n_atoms, width), steps = coder.atoms.shape, coder.settings.n_nonzero
        searches = n_atoms + steps * offered if offered else steps * n_atoms
        return 2 * width * (searches + steps**3)

    def scores(self, *views: np.ndarray) -> np.ndarray:
        runs = joint_tiles(views, self.gallery.run_rows)
        return np.concatenate([self._scores(self.gallery.prepare(run)) for _, run in runs])

    def held_out(self, atoms: np.ndarray) -> np.ndarray:
        """The scores of those atoms, each coded on the others."""
        return self._scores(self.gallery.coder.atoms[atoms], atoms)

    def _scores(self, points: np.ndarray, own: np.ndarray | None = None) -> np.ndarray:
        scores = np.empty((len(points), self.n_classes))
        for rows, tile in self.codes(points, own):
            scores[rows] = self.scores_of(tile, len(rows))
        return scores

    def codes(
        self, points: np.ndarray, own: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Tile]]:
        """Some of the points, and a tile that starts with their codes and lasts until the next."""
        gallery, far = self.gallery, np.arange(len(points))
        if gallery.n_neighbors:
            offered, gaps = self.nearest(points, gallery.n_neighbors, own)
            near, far = np.flatnonzero(gaps <= self.reach), np.flatnonzero(gaps > self.reach)
            if len(near):
                views = gallery.split(points[near])
                for span, tile, _ in gallery.coder.pursue(views, candidates=offered[near]):
                    yield near[span], tile
        if len(far):
            coder = gallery.coder.prepared_for(len(far)) if own is None else gallery.coder
            barred = None if own is None else own[far]
            for span, tile, _ in coder.pursue(gallery.split(points[far]), barred=barred):
                yield far[span], tile

    def nearest(
        self, points: np.ndarray, count: int, own: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest atoms but its `own`, and the distance to the first."""
        count = min(count + (own is not None), len(self.gallery))
        found = nearest_neighbors(points, self.gallery.coder.atoms, count, "euclidean")
        if own is None:
            return found.indices, found.distances[:, 0]
        others = np.argsort(found.indices == own[:, None], axis=1, kind="stable")[:, :-1]
        gaps = np.take_along_axis(found.distances, others[:, :1], axis=1)[:, 0]
        return np.take_along_axis(found.indices, others, axis=1), gaps

    def scores_of(self, tile: Tile, count: int) -> np.ndarray:
        errors, (class_factors, atom_factors) = np.ones((count, self.n_classes)), self._factors
        if atom_factors is not None:
            tile = tile._replace(coef=tile.coef * atom_factors[tile.support][:, None])
        self.gallery.coder.add_class_errors(tile, self.owners, errors)
        return (1 - errors) * class_factors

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
        votes, found = self.scorer, Support.empty(len(views[0]), depth)
        for rows, tile in votes.codes(votes.gallery.prepare(views)):
            atoms = tile.support[: len(rows)]
            found.codes[rows] = codes = votes.scores_of(tile, len(rows)).argmax(axis=1)
            own = (atoms >= 0) & (votes.owners[atoms] == codes[:, None])
            coef = (tile.coef[: len(rows)] * tile.units[: len(rows), :, None]).mean(axis=1)
            found.fill(rows, self.numbers[atoms], coef * own)
        return found
