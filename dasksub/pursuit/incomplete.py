"""Samples that lack values: they are completed to serve as atoms, and coded without them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from dasksub.data.matrices import Matrix, is_sparse, side_by_side, stacked, with_values
from dasksub.gaps.imputer import Imputer, where_missing
from dasksub.linalg.held import compact
from dasksub.pursuit.layout import join_sparse


@dataclass(frozen=True)
class Completion:
    """What a bank needs in order to take gaps."""

    filler: Imputer  # of the views side by side, so that one stands in for another
    gaps: Any  # the atoms', sparse and laid out as they are
    lengths: np.ndarray  # atoms x views: those that the atoms had

    def extended(self, gaps: Any, lengths: np.ndarray) -> Completion:
        more = stacked([self.gaps, gaps]), np.vstack([self.lengths, lengths])
        return Completion(self.filler, *more)


def has_gaps(views: Sequence[Matrix]) -> bool:
    return any(where_missing(view).sum() for view in views)


def completed(views: Sequence[Matrix], filler: Imputer | None) -> Sequence[Matrix]:
    return list(map(compact, filler.complete(views))) if filler and has_gaps(views) else views


def comparable(views: Sequence[Any]) -> Sequence[Matrix]:
    """Arrays without NaN, in all of which two rows are equal only if they are in the views."""
    if not has_gaps(views):
        return views
    zeroed = [
        with_values(v, np.nan_to_num(v.data)) if is_sparse(v) else np.nan_to_num(v) for v in views
    ]
    return [*zeroed, *(where_missing(view).astype(np.float32) for view in views)]


def joined_gaps(views: Sequence[Matrix], widths: Sequence[int]) -> Any:
    """As atoms of these widths are laid out. A constant feature goes with the last of its view."""
    marks = [scipy.sparse.csr_array(where_missing(view)) for view in views]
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
