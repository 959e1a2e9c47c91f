"""A draw of rows in which every cluster has some, however small it is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dasksub.data.source import Source
from dasksub.plot import results
from dasksub.plot.sampling import choose, take, take_values

NO_CLUSTER, OUTLIER = -1, -2
# The rows to choose among: many if the fit has labelled them, and else a few for each one shown.
_LABELLED_POOL, _POOL_FACTOR, _POOL_BYTES = 200_000, 4, 256 << 20
# Each cluster gets this many rows before the rest are shared out by size.
_LEAST_MEMBERS = 20
# Each exemplar may cost the read of a chunk.
_MOST_EXEMPLARS = 40


def draw_members(model: Any, sources: Sequence[Source], size: int) -> list[np.ndarray]:
    """The views of at most `size` rows."""
    widest = max(sources, key=lambda source: source.row_bytes)
    affordable = _POOL_BYTES // sum(source.row_bytes for source in sources)
    if widest.n_rows <= size:
        return _take_views(sources, np.arange(widest.n_rows))
    if widest.n_rows != model.labels_.size:
        views = _take_views(
            sources, choose(widest, max(size, min(_POOL_FACTOR * size, affordable)))
        )
        kept = _fair_share(groups_of(model, views), size)
        return [view[kept] for view in views]

    # The fit's labels only steer the draw, so other data of the same length is still shown truly.
    pool = choose(widest, max(size, min(_LABELLED_POOL, affordable)))
    groups = take_values(results.column(model, "label"), pool)
    if hasattr(model, "outliers_"):
        groups = np.where(take_values(results.column(model, "outlier"), pool), OUTLIER, groups)
    extra, owners = _exemplars_of_missed(model, groups)
    pool, first = np.unique(np.concatenate([pool, extra]), return_index=True)
    return _take_views(sources, pool[_fair_share(np.concatenate([groups, owners])[first], size)])


def groups_of(model: Any, views: Sequence[np.ndarray]) -> np.ndarray:
    """Each row's cluster, `NO_CLUSTER` or `OUTLIER`."""
    labels = model.predict(views if views[1:] else views[0])
    if not hasattr(model, "outlier_scores"):
        return labels
    return np.where(model.outlier_scores(views[0]) > model.outlier_threshold_, OUTLIER, labels)


def _take_views(sources: Sequence[Source], numbers: np.ndarray) -> list[np.ndarray]:
    return [take(source, numbers) for source in sources]


def _exemplars_of_missed(model: Any, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Their row numbers and clusters: the best of each cluster first."""
    exemplars = np.asarray(getattr(model, "exemplars_", np.zeros((model.n_clusters_, 0), int)))
    counts = np.bincount(groups[groups >= 0], minlength=model.n_clusters_)
    places, owners = np.nonzero((exemplars.T >= 0) & (counts < exemplars.shape[1]))
    return exemplars[owners, places][:_MOST_EXEMPLARS], owners[:_MOST_EXEMPLARS]


def _fair_share(groups: np.ndarray, size: int) -> np.ndarray:
    """Ascending places of `size` rows. Those in no cluster are the last to be taken."""
    luck = np.random.default_rng(0).random(len(groups))
    order = np.lexsort((luck, groups))
    turns = np.empty(len(groups), int)
    turns[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    ranking = np.lexsort((luck, np.minimum(turns, _LEAST_MEMBERS), groups == NO_CLUSTER))
    return np.sort(ranking[:size])
