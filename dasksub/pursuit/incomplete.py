"""Samples that lack values: they are completed to serve as atoms, and coded without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.data.matrices import Matrix, is_sparse, side_by_side, stacked, with_values
from dasksub.gaps.filler import Filler, draw_size, gaps_in
from dasksub.linalg.held import compact
from dasksub.pursuit.layout import join_sparse


@dataclass(frozen=True)
class Completion:
    """What a bank needs in order to take gaps."""

    filler: Filler  # of the views side by side, so that one stands in for another
    gaps: Any  # the atoms', sparse and laid out as they are
    lengths: np.ndarray  # atoms x views: those that the atoms had

    def extended(self, gaps: Any, lengths: np.ndarray) -> Completion:
        more = stacked([self.gaps, gaps]), np.vstack([self.lengths, lengths])
        return Completion(self.filler, *more)


def filler_of(views: Sequence[Matrix]) -> Filler:
    order = np.random.default_rng(0).permutation(views[0].shape[0])
    order = order[: draw_size(sum(view.shape[1] for view in views))]
    return Filler.of(side_by_side([view[order] for view in views]), 0)


def completed(views: Sequence[Matrix], filler: Filler | None) -> Sequence[Matrix]:
    if filler is None or not any(gaps_in(view).sum() for view in views):
        return views
    rows, ends = filler.fill(side_by_side(views)), np.cumsum([0, *(v.shape[1] for v in views)])
    return [compact(rows[:, start:stop]) for start, stop in pairwise(ends)]


def joined_gaps(views: Sequence[Matrix], widths: Sequence[int]) -> Any:
    """As atoms of these widths are laid out. A constant feature goes with the last of its view."""
    marks = [scipy.sparse.csr_array(gaps_in(view)) for view in views]
    for at, (own, width) in enumerate(zip(marks, widths, strict=True)):
        if width > own.shape[1]:
            marks[at] = side_by_side([own, np.diff(own.indptr)[:, None] == own.shape[1]])
    return join_sparse(marks, np.bool_)


def with_gaps(points: Any, gaps: Any) -> Any:
    """The points, with NaN in the gaps."""
    if gaps is None or not gaps.nnz:
        return points
    blanks = with_values(gaps, np.full(gaps.nnz, np.nan, np.float32))
    return points + (blanks if is_sparse(points) else blanks.toarray())
