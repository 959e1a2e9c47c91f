"""Exact nearest neighbours from tiles of a matrix product, with no n x n matrix."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dasksub.data.matrices import is_sparse
from dasksub.engine.compiler import compiled
from dasksub.linalg.dense import row_squares, unit_rows
from dasksub.linalg.held import dense_product

Metric = Literal["abs_cosine", "euclidean"]

# A tile of products is scanned straight after it is written, so it should stay in the cache.
QUERY_TILE = 256
REFERENCE_TILE = 1024
# Most runs of this many references hold no new neighbour, which a vectorised test finds out.
RUN = 32
MISSING = -1


@dataclass(frozen=True)
class Neighbors:
    """Each query's neighbours, nearest first, and the lower index first among equals.

    Both arrays are (n_queries, n_neighbors). Where there were too few references, the last
    places hold the index `MISSING` and an infinite distance.
    """

    indices: np.ndarray
    distances: np.ndarray

    def merge(self, other: Neighbors) -> Neighbors:
        """The same queries' neighbours among the references of both searches."""
        indices = np.hstack([self.indices, other.indices])
        distances = np.hstack([self.distances, other.distances])
        best = np.lexsort((indices, distances))[:, : self.indices.shape[1]]
        return Neighbors(
            np.take_along_axis(indices, best, axis=1), np.take_along_axis(distances, best, axis=1)
        )


def nearest_neighbors(
    queries: Any,
    references: Any,
    n_neighbors: int,
    metric: Metric,
    *,
    reference_start: int = 0,
    query_start: int | None = None,
) -> Neighbors:
    """Find the rows of `references` that are nearest to each row of `queries`.

    Parameters
    ----------
    queries, references : arrays of shape (n_queries, d) and (n_references, d)
        The search runs in float32 if both are float32. Either both are sparse or neither is.
    n_neighbors : int
    metric : "abs_cosine" or "euclidean"
        The first is 1 - |cos|, which compares lines through the origin. A zero row is at
        distance 1 from everything.
    reference_start : int
        The index of the first reference, when they are one block of a larger set.
    query_start : int, optional
        The index of the first query in that same set. If given, no row is its own neighbour.

    Examples
    --------
    >>> points = np.array([[0.0], [1.0], [3.0]])
    >>> nearest_neighbors(points, points, 1, "euclidean", query_start=0).indices.ravel()
    array([1, 0, 1])
    """
    # Among themselves, each pair's product serves both of its rows.
    mutual = queries is references and query_start == reference_start
    dtype = np.result_type(queries.dtype, references.dtype, np.float32)
    queries, references = queries.astype(dtype, copy=False), references.astype(dtype, copy=False)
    n_queries, n_references, sparse = queries.shape[0], references.shape[0], is_sparse(queries)
    angular = metric == "abs_cosine"
    if angular:
        queries, references = unit_rows(queries), unit_rows(references)
        offsets = np.zeros(n_references, dtype)
    elif sparse:
        offsets = row_squares(references).astype(dtype) / 2
    else:
        # |q|^2 - 2 q.r + |r|^2 cancels badly far from the origin.
        centre = references.sum(axis=0) / max(n_references, 1)
        queries, references = queries - centre, references - centre
        offsets = np.einsum("ij,ij->i", references, references) / 2

    indices = np.full((n_queries, n_neighbors), MISSING, np.int64)
    closeness = np.full(indices.shape, -np.inf, dtype)
    own = np.full(n_queries, MISSING, np.int64)
    if query_start is not None:
        own[:] = query_start + np.arange(n_queries)
    buffer = np.empty(min(n_queries, QUERY_TILE) * min(n_references, REFERENCE_TILE), dtype)
    for top in range(0, n_queries if n_neighbors else 0, QUERY_TILE):
        rows = slice(top, top + QUERY_TILE)
        for left in range(top * mutual, n_references, REFERENCE_TILE):
            columns = slice(left, left + REFERENCE_TILE)
            asking, offered = queries[rows], references[columns]
            if sparse:
                products = dense_product(asking, offered.T)
            else:
                products = buffer[: len(asking) * len(offered)].reshape(len(asking), -1)
                np.matmul(asking, offered.T, out=products)
            if mutual:
                skipped = len(products) * (left == top)
                others = indices[columns], closeness[columns]
                _offer_rows(
                    products, offsets[rows], angular, reference_start + top, skipped, *others
                )
            _keep_closest(
                products,
                offsets[columns],
                angular,
                reference_start + left,
                own[rows],
                indices[rows],
                closeness[rows],
            )

    if angular:
        return Neighbors(indices, np.maximum(1 - closeness, 0))
    lengths = row_squares(queries) if sparse else np.einsum("ij,ij->i", queries, queries)
    squared = lengths[:, None] - 2 * closeness
    return Neighbors(indices, np.sqrt(np.maximum(squared, 0)))


@compiled()
def _keep_closest(
    products: np.ndarray,
    offsets: np.ndarray,
    angular: bool,
    first_index: int,
    own: np.ndarray,
    indices: np.ndarray,
    closeness: np.ndarray,
) -> None:
    """Fold a tile into each query's list, which is sorted by |product| or product - offset."""
    width, last = products.shape[1], indices.shape[1] - 1
    for query in range(len(products)):
        row, best, where = products[query], closeness[query], indices[query]
        for j in range(width):
            row[j] = abs(row[j]) if angular else row[j] - offsets[j]
        for start in range(0, width, RUN):
            run, bar = row[start : start + RUN], best[last]
            if len(run) == RUN:
                hit = False
                for j in range(RUN):
                    hit |= run[j] > bar
                if not hit:
                    continue
            for j in range(len(run)):
                value, index = run[j], first_index + start + j
                if value > bar and index != own[query]:
                    place = last
                    while place > 0 and best[place - 1] < value:
                        best[place], where[place] = best[place - 1], where[place - 1]
                        place -= 1
                    best[place], where[place] = value, index
                    bar = best[last]


@compiled()
def _offer_rows(
    products: np.ndarray,
    offsets: np.ndarray,
    angular: bool,
    first_index: int,
    skipped: int,
    indices: np.ndarray,
    closeness: np.ndarray,
) -> None:
    """As `_keep_closest` for the tile's columns, but the first `skipped`, whose lists these are."""
    width, last = products.shape[1], indices.shape[1] - 1
    bars, values = closeness[:, last].copy(), np.empty(width, products.dtype)
    bars[:skipped] = np.inf
    for at in range(len(products)):
        row, offset = products[at], offsets[at]
        for j in range(width):
            values[j] = abs(row[j]) if angular else row[j] - offset
        for start in range(0, width, RUN):
            run, limits = values[start : start + RUN], bars[start : start + RUN]
            if len(run) == RUN:
                hit = False
                for j in range(RUN):
                    hit |= run[j] > limits[j]
                if not hit:
                    continue
            for j in range(len(run)):
                if run[j] > limits[j]:
                    query, place = start + j, last
                    while place > 0 and closeness[query, place - 1] < run[j]:
                        closeness[query, place] = closeness[query, place - 1]
                        indices[query, place] = indices[query, place - 1]
                        place -= 1
                    closeness[query, place], indices[query, place] = run[j], first_index + at
                    limits[j] = closeness[query, last]
