"""How far apart samples are, as a fitted clusterer compares them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dasksub.clusters.geometries import embed
from dasksub.data.matrices import Matrix, as_dense, is_sparse
from dasksub.linalg.dense import row_squares, unit_rows
from dasksub.lowrank.flats.densities import Flats
from dasksub.pursuit.clustering import SRMPClustering


def squared_distances(model: Any, views: Sequence[Matrix]) -> np.ndarray:
    if isinstance(model, SRMPClustering):
        views = views if model._scorer().takes_sparse else list(map(as_dense, views))
        points = model.gallery_.prepare(views)
        return _between_points(points) if model.n_neighbors_ else _between_lines(points)
    labeller = model.labeller_
    rows = views[0] if model.lift_ is None else model.lift_.apply(views[0])
    if not isinstance(labeller, Flats) and len(labeller.landmarks):
        points = embed(rows, labeller.footing, labeller.projection, labeller.centre)
        return (_between_points if labeller.metric == "euclidean" else _between_lines)(points)

    # A few rows of one subspace may be at right angles, but they fit the same subspaces.
    fits = labeller.scores(rows)
    if isinstance(labeller, Flats):
        fits = np.exp((fits - fits.max(axis=1, keepdims=True)) / labeller.projection.shape[1])
    within = rows @ model.coder_.projection if model.rank_ else rows
    return _between_points(unit_rows(fits)) + _between_lines(within) / 2


def _between_lines(points: Matrix) -> np.ndarray:
    directions = unit_rows(points).astype(np.float32)
    return 2 - 2 * np.abs(as_dense(directions @ directions.T))


def _between_points(points: Matrix) -> np.ndarray:
    points = (points if is_sparse(points) else points - points.mean(axis=0)).astype(np.float32)
    lengths = row_squares(points).astype(np.float32)
    return lengths[:, None] - 2 * as_dense(points @ points.T) + lengths
