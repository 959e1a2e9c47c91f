"""Samples as atoms: coding others, or each other, on them. Both estimators predict with this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from dasksub.data.matrices import Matrix, as_dense, is_sparse
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.linalg.held import compact, extended
from dasksub.pursuit.greedy import Pursuit, PursuitSettings
from dasksub.pursuit.layout import join_unit_views, view_columns
from dasksub.pursuit.standardize import Standardizer

# Queries are prepared about this many values at a time.
RUN_VALUES = 1 << 21
# A prepared query this close to an atom is that sample, apart from rounding.
SAME_SAMPLE = 1e-5
# Labels need no more rounds of reweighting than this.
MAX_ITER = 3


class Recipe(NamedTuple):
    """How samples are coded on one another."""

    standardize: bool
    n_neighbors: int | None  # None offers every atom
    ridge: float
    n_nonzero: int
    loss: str


@dataclass(frozen=True)
class AtomBank:
    stored_as: ClassVar[str] = "Gallery"

    standardizers: tuple[Standardizer | None, ...]
    coder: Pursuit
    n_neighbors: int | None

    @classmethod
    def of(cls, views: Sequence[Matrix], recipe: Recipe) -> AtomBank:
        standardizers = tuple(Standardizer.of(v) if recipe.standardize else None for v in views)
        views = _standardized(standardizers, views)
        widths = tuple(view.shape[1] for view in views)
        n_nonzero = min(recipe.n_nonzero, views[0].shape[0])
        settings = PursuitSettings(n_nonzero, recipe.loss, recipe.ridge, max_iter=MAX_ITER)
        coder = Pursuit(_as_atoms(views), widths, settings)
        return cls(standardizers, coder, recipe.n_neighbors)

    def extended(self, views: Sequence[Matrix]) -> AtomBank:
        atoms = extended(self.coder.atoms, _as_atoms(_standardized(self.standardizers, views)))
        return replace(self, coder=replace(self.coder, atoms=atoms))

    def only(self, kept: np.ndarray) -> AtomBank:
        """Those atoms, standardised again, since the statistics held the others' values too."""
        views, standardizers = self.split(self.coder.atoms[kept]), []
        for at, was in enumerate(self.standardizers):
            if was:  # the constant feature says by how much each row was scaled
                view = as_dense(views[at])
                views[at] = view[:, :-1] / view[:, -1:] * was.spread + was.centre
            standardizers.append(was and Standardizer.of(views[at]))
        views = _standardized(standardizers, views)
        atoms, widths = _as_atoms(views), tuple(v.shape[1] for v in views)
        coder = replace(self.coder, atoms=atoms, widths=widths)
        return AtomBank(tuple(standardizers), coder, self.n_neighbors)

    def coding_by(self, recipe: Recipe) -> AtomBank:
        """The same atoms, under all of the recipe but its standardising."""
        n_nonzero = min(recipe.n_nonzero, len(self))
        settings = PursuitSettings(n_nonzero, recipe.loss, recipe.ridge, max_iter=MAX_ITER)
        return AtomBank(
            self.standardizers, replace(self.coder, settings=settings), recipe.n_neighbors
        )

    def has_atoms_of(self, other: AtomBank) -> bool:
        own, others = self.coder.atoms, other.coder.atoms
        return own.shape == others.shape and not (own != others).sum()

    def __len__(self) -> int:
        return self.coder.n_atoms

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self.coder.atoms)

    @property
    def run_rows(self) -> int:
        return max(64, RUN_VALUES // self.coder.atoms.shape[1])

    @property
    def task_bytes(self) -> int:
        # The neighbour search makes a centred copy of the atoms.
        return self.coder.task_bytes + self.coder.nbytes + 16 * RUN_VALUES

    def prepare(self, views: Sequence[Matrix]) -> Any:
        """A run of samples in the form of the atoms."""
        points = join_unit_views(_standardized(self.standardizers, views), np.float32)[0]
        return scipy.sparse.csr_array(points) if self.is_sparse else as_dense(points)

    def split(self, points: Any) -> list[Any]:
        return [points[:, columns] for columns in view_columns(self.coder.widths)]

    def nearest(self, points: Matrix, start: int | None = None) -> np.ndarray:
        """Each point's nearest atoms. With `start`, the points are the atoms from there on."""
        count = min(self.n_neighbors or 1, len(self) - (start is not None))
        atoms = self.coder.atoms
        return nearest_neighbors(points, atoms, count, "euclidean", query_start=start).indices

    def others(self, start: int, stop: int) -> dict[str, np.ndarray]:
        """The limit that keeps each of those atoms from being coded on itself."""
        if self.n_neighbors:
            return {"candidates": self.nearest(self.coder.atoms[start:stop], start)}
        return {"barred": np.arange(start, stop)}

    def edges(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Code those atoms on the others: which each uses, and their shares of its coefficients."""
        points = self.coder.atoms[start:stop]
        support = np.empty((stop - start, self.coder.settings.n_nonzero), np.int32)
        sizes = np.empty(support.shape, np.float32)
        for span, coded in self.coder.pursue(self.split(points), **self.others(start, stop)):
            support[span], sizes[span] = coded.support, np.abs(coded.coef).sum(axis=1)
        totals = sizes.sum(axis=1, keepdims=True)
        return support, sizes / np.where(totals > 0, totals, 1)


def edges_of(span: tuple[int, int], gallery: AtomBank) -> tuple[np.ndarray, np.ndarray]:
    return gallery.edges(*span)


def _as_atoms(views: Sequence[Matrix]) -> Matrix:
    return compact(join_unit_views(views, np.float32)[0])


def _standardized(
    standardizers: Sequence[Standardizer | None], views: Sequence[Matrix]
) -> list[Matrix]:
    pairs = zip(standardizers, views, strict=True)
    return [standardizer.apply(view) if standardizer else view for standardizer, view in pairs]
