"""Fit a detector to a sample, and set its outliers aside."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix, has_values
from dasksub.linalg.copies import distinct_rows, first_copies
from dasksub.linalg.dense import row_norms, tiles
from dasksub.outliers.blobs import find_blobs
from dasksub.outliers.cells import cells_of
from dasksub.outliers.detector import THRESHOLD, Detector
from dasksub.outliers.groups import Group, find_groups
from dasksub.outliers.limits import NEGLIGIBLE, Measures, choose_limits
from dasksub.outliers.scaling import feature_scaling, scaled
from dasksub.outliers.span import trimmed_span

SecondLook = Callable[[Callable[[np.ndarray], np.ndarray], int], np.ndarray]

# The bulk is fitted to this many rows. All rows are searched for groups.
_BULK_ROWS = 3000
# Rows this many times as long as the median would swamp the first fit.
_GROSS = 6.0
# Rows are sparse if, in this many, a smaller share of the values differ from the centre.
_SPARSE_ROWS, _SPARSE_SHARE = 200, 0.1
# A group with fewer rows in the sample is rare, and this many more are handed on.
_RARE_ROWS = 200
_SECOND_LOOK_ROWS, _SECOND_LOOK_BYTES = 3000, 64 << 20


class Screening(NamedTuple):
    detector: Detector
    #: Which of the sample's rows score at most the threshold.
    inliers: np.ndarray
    #: Rows of rare clusters, from the second look.
    rescued: Matrix


def screen(rows: Matrix, seed: int, second_look: SecondLook | None = None) -> Screening:
    """Find the outliers among a uniform sample of rows, which must be in random order.

    `second_look(eligible, size)` draws at most `size` rows of the whole data among those that
    `eligible` marks. It is called at most once.
    """
    sample = _without_copies(rows)
    centre, weights = feature_scaling(sample, np.random.default_rng(seed))
    points = scaled(sample, centre, weights)
    bulk, measures = _fit_bulk(sample[:_BULK_ROWS], points[:_BULK_ROWS], centre, weights)
    points -= bulk.mean
    scores = bulk.scores(sample)
    groups = _groups_among(points, scores, len(points))
    if groups:
        # Small clusters make a tail heavy, though nothing is wrong with them.
        grouped = np.any([group.scores(points[:_BULK_ROWS]) <= 1 for group in groups], axis=0)
        bulk = _with_limits(bulk, measures, ~grouped | (scores[:_BULK_ROWS] <= THRESHOLD))
    rescued = rows[:0]
    if second_look is not None:
        row_bytes = 8 * max(1, rows.size // rows.shape[0])  # of its entries, if it is sparse
        size = min(_SECOND_LOOK_ROWS, max(1, _SECOND_LOOK_BYTES // row_bytes))
        groups, rescued = _with_rare_groups(bulk, groups, points, second_look, size)
    detector = replace(bulk, **_group_fields(groups, points.shape[1]))
    return Screening(detector, detector.scores(rows) <= THRESHOLD, rescued)


def _without_copies(rows: Matrix) -> np.ndarray:
    distinct = distinct_rows(rows)
    if len(distinct) == rows.shape[0]:
        return rows
    # A majority of copies of one row hides how large a difference is only rounding.
    return _without_copies(rows[distinct]) if 2 * len(distinct) < rows.shape[0] else rows[distinct]


def _fit_bulk(
    rows: Matrix, points: np.ndarray, centre: np.ndarray, weights: np.ndarray
) -> tuple[Detector, Measures]:
    lengths = row_norms(points)
    typical = float(np.median(lengths))
    modest = lengths <= _GROSS * typical
    span = trimmed_span(points, modest, NEGLIGIBLE * typical)
    mean, axes, unexplained = (part.astype(np.float32) for part in span[:3])
    cells = cells_of((points[modest] - mean) @ axes)
    no_groups = _group_fields([], len(mean))
    bulk = Detector(centre, weights, mean, axes, unexplained, *cells, 0.0, 0.0, **no_groups)
    distances = np.concatenate([distances for *_, distances in bulk.measures(rows)])
    unusual = [np.mean(tile != centre, axis=1) for _, tile in tiles(rows[:_SPARSE_ROWS])]
    is_sparse = np.concatenate(unusual).mean() < _SPARSE_SHARE
    measures = Measures(span.residuals, distances, points - mean, bool(is_sparse))
    return _with_limits(bulk, measures, np.ones(rows.shape[0], bool)), measures


def _with_limits(bulk: Detector, measures: Measures, ungrouped: np.ndarray) -> Detector:
    """Limits only rise, since lower ones would make suspects of rows that were never searched."""
    residual_limit, distance_limit = choose_limits(measures, ungrouped)
    return replace(
        bulk,
        residual_limit=max(residual_limit, bulk.residual_limit),
        distance_limit=max(distance_limit, bulk.distance_limit),
    )


def _with_rare_groups(
    bulk: Detector,
    groups: list[Group],
    points: np.ndarray,
    second_look: SecondLook,
    size: int,
) -> tuple[list[Group], np.ndarray]:
    """The groups, with the rare ones sought again among more suspects, and some of their rows."""
    is_common = [np.count_nonzero(group.scores(points) <= 1) >= _RARE_ROWS for group in groups]
    common = [group for group, keep in zip(groups, is_common, strict=True) if keep]
    known = replace(bulk, **_group_fields(common, points.shape[1]))
    fetched = second_look(partial(_is_suspect, known), size)
    fetched = _without_copies(fetched)
    more = scaled(fetched, bulk.centre, bulk.weights) - bulk.mean
    # A row that is in both draws would seem to be explained by its copy.
    firsts = first_copies(np.vstack([more, points]))
    points = points[firsts[len(more) :] >= len(more)]
    scores = np.append(np.zeros(len(points)), known.scores(fetched))
    rare = _groups_among(np.vstack([points, more]), scores, len(points))
    members = [np.flatnonzero(group.scores(more) <= 1)[:_RARE_ROWS] for group in rare]
    return [*groups, *rare], fetched[np.unique(np.concatenate([np.zeros(0, int), *members]))]


def _is_suspect(detector: Detector, rows: Matrix) -> np.ndarray:
    return (detector.scores(rows) > THRESHOLD) & has_values(rows)


def _group_fields(groups: list[Group], width: int) -> dict:
    no_rows = np.zeros((0, width), np.float32)
    return {
        "group_centres": np.vstack([no_rows, *(group.centre for group in groups)]),
        "group_dimensions": np.array([len(group.axes) for group in groups], np.int64),
        "group_axes": np.vstack([no_rows, *(group.axes for group in groups)]),
        "group_extents": np.concatenate([np.zeros(0), *(group.extents for group in groups)]),
        "group_thicknesses": np.array([group.thickness for group in groups], np.float64),
        "group_least_scores": np.array([group.least_score for group in groups], np.float64),
    }


def _groups_among(points: np.ndarray, scores: np.ndarray, n_uniform: int) -> list[Group]:
    """Blobs, and then flats for the suspects that are left."""
    blobs = find_blobs(points, scores, n_uniform)
    for blob in blobs:
        scores = np.where(blob.scores(points) <= 1, 0, scores)
    return blobs + find_groups(points, scores, n_uniform)
