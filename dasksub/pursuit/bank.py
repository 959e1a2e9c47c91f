"""Samples as atoms: coding others, or each other, on them. Both estimators predict with this."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse

from dasksub.data.matrices import Matrix, as_dense, is_sparse
from dasksub.gaps.imputer import Imputer
from dasksub.graph.neighbors.nearest import nearest_neighbors
from dasksub.linalg.held import by_row, compact, extended
from dasksub.pursuit.greedy import Pursuit, PursuitSettings
from dasksub.pursuit.incomplete import Completion, completed, joined_gaps, with_gaps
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
    completion: Completion | None = None  # only with one may samples hold NaN

    @classmethod
    def of(cls, views: Sequence[Matrix], recipe: Recipe, filler: Imputer | None = None) -> AtomBank:
        settings = _settings(recipe, views[0].shape[0], filler is not None)
        standardized = [recipe.standardize] * len(views)
        return cls._of(views, standardized, settings, recipe.n_neighbors, filler)

    @classmethod
    def _of(
        cls,
        views: Sequence[Matrix],
        standardized: Sequence[bool],
        settings: PursuitSettings,
        n_neighbors: int | None,
        filler: Imputer | None,
    ) -> AtomBank:
        pairs = list(zip(completed(views, filler), standardized, strict=True))
        standardizers = tuple(Standardizer.of(view) if wanted else None for view, wanted in pairs)
        whole = _standardized(standardizers, [view for view, _ in pairs])
        (atoms, lengths), widths = _as_atoms(whole), tuple(view.shape[1] for view in whole)
        completion = Completion(filler, joined_gaps(views, widths), lengths) if filler else None
        return cls(standardizers, Pursuit(atoms, widths, settings), n_neighbors, completion)

    @property
    def filler(self) -> Imputer | None:
        return self.completion.filler if self.completion else None

    def extended(self, views: Sequence[Matrix]) -> AtomBank:
        atoms, lengths = _as_atoms(self._whole(views))
        coder = replace(self.coder, atoms=extended(self.coder.atoms, atoms))
        completion = self.completion and self.completion.extended(self.gaps_of(views), lengths)
        return replace(self, coder=coder, completion=completion)

    def only(self, kept: np.ndarray) -> AtomBank:
        """Those atoms, standardised again, since the statistics held the others' values too.

        For the same reason any filler is learned again.
        """
        views = self.split(self.coder.atoms[kept])
        for at, was in enumerate(self.standardizers):
            if was:  # the constant feature says by how much each row was scaled
                view = as_dense(views[at])
                views[at] = view[:, :-1] / view[:, -1:] * was.spread + was.centre
            elif self.completion:
                lengths = self.completion.lengths[kept, at]
                views[at] = by_row(np.multiply, views[at].astype(np.float64), lengths)
        filler = None
        if self.completion:
            pairs = zip(views, self.split(self.completion.gaps[kept]), strict=True)
            views = [with_gaps(view, gaps[:, : view.shape[1]]) for view, gaps in pairs]
            filler = Imputer.of_any(views)
        standardized = [was is not None for was in self.standardizers]
        return self._of(views, standardized, self.coder.settings, self.n_neighbors, filler)

    def coding_by(self, recipe: Recipe) -> AtomBank:
        """The same atoms, under all of the recipe but its standardising."""
        coder = replace(self.coder, settings=_settings(recipe, len(self), bool(self.completion)))
        return replace(self, coder=coder, n_neighbors=recipe.n_neighbors)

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
        filling = self.filler.task_bytes + 32 * RUN_VALUES if self.filler else 0
        # The neighbour search makes a centred copy of the atoms.
        return self.coder.task_bytes + self.coder.nbytes + 16 * RUN_VALUES + filling

    def prepare(self, views: Sequence[Matrix]) -> Any:
        """A run of samples in the form of the atoms."""
        points = join_unit_views(self._whole(views), np.float32)[0]
        return scipy.sparse.csr_array(points) if self.is_sparse else as_dense(points)

    def _whole(self, views: Sequence[Matrix]) -> list[Matrix]:
        return _standardized(self.standardizers, completed(views, self.filler))

    def gaps_of(self, views: Sequence[Matrix]) -> Any:
        """What `prepare` fills in, which serves to find a sample's neighbours but not its code."""
        return joined_gaps(views, self.coder.widths) if self.completion else None

    def own_gaps(self, atoms: np.ndarray | slice) -> Any:
        return self.completion.gaps[atoms] if self.completion else None

    def as_signals(self, atoms: np.ndarray | slice) -> list[Any]:
        return self.split(with_gaps(self.coder.atoms[atoms], self.own_gaps(atoms)))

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
        signals = self.as_signals(slice(start, stop))
        support = np.empty((stop - start, self.coder.settings.n_nonzero), np.int32)
        sizes = np.empty(support.shape, np.float32)
        for span, coded in self.coder.pursue(signals, **self.others(start, stop)):
            support[span], sizes[span] = coded.support, np.abs(coded.coef).sum(axis=1)
        totals = sizes.sum(axis=1, keepdims=True)
        return support, sizes / np.where(totals > 0, totals, 1)


def edges_of(span: tuple[int, int], gallery: AtomBank) -> tuple[np.ndarray, np.ndarray]:
    return gallery.edges(*span)


def _settings(recipe: Recipe, n_atoms: int, takes_gaps: bool) -> PursuitSettings:
    chosen = min(recipe.n_nonzero, n_atoms), recipe.loss, recipe.ridge
    return PursuitSettings(*chosen, max_iter=MAX_ITER, takes_gaps=takes_gaps)


def _as_atoms(views: Sequence[Matrix]) -> tuple[Matrix, np.ndarray]:
    atoms, lengths = join_unit_views(views, np.float32)
    return compact(atoms), lengths


def _standardized(
    standardizers: Sequence[Standardizer | None], views: Sequence[Matrix]
) -> list[Matrix]:
    pairs = zip(standardizers, views, strict=True)
    return [standardizer.apply(view) if standardizer else view for standardizer, view in pairs]
