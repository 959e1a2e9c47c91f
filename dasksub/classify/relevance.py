"""Scales for the features of a wide gallery, by how well each one tells its classes apart.

A hull knows only its own class. Among very many features, the few that differ between classes are
then lost in the rest, as a text's subject is among its common words.
"""

from dataclasses import replace

import numpy as np
import scipy.sparse

from dasksub.classify.gallery import BATCH_VALUES, LONGEST_SIDE, Gallery, Rows
from dasksub.linalg.dense import tiles


def trial_of_scales(gallery: Gallery) -> tuple[Gallery, np.ndarray] | None:
    """The gallery with half of its probes, and scales that owe nothing to those.

    Only a gallery that is too wide for moments is sure to keep the rows to learn them again from.
    """
    rows, probes = gallery.rows, gallery.probes
    if rows.values.shape[1] <= LONGEST_SIDE or rows.numbers is None or probes.numbers is None:
        return None
    judges = np.sort(np.concatenate([members[1::2] for members in probes.members()[1]]))
    scales = feature_scales(rows, ~np.isin(rows.numbers, probes.numbers[judges]))
    judged = replace(gallery, probes=probes[judges], priorities=gallery.priorities[judges])
    return None if scales is None else (judged, scales)


def feature_scales(rows: Rows, used: np.ndarray) -> np.ndarray | None:
    """Squared, they are the root of the variance between the classes over that within them.

    Each variance first gains its mean over the features, so a rare feature gets no extreme scale.
    """
    weights = rows.weights_of(rows.places) * used
    masses = np.bincount(rows.codes, weights)
    members = scipy.sparse.csc_array((weights, (rows.codes, rows.places)))
    sums, squares = None, np.zeros(rows.values.shape[1])
    step = max(len(masses), BATCH_VALUES // rows.row_values)
    for span, tile in tiles(rows.values, np.float64, step, sparse=True):
        part = members[:, span] @ tile
        sums, squares = part if sums is None else sums + part, squares + weights[span] @ tile**2
    assert sums is not None
    explained = (1 / np.where(masses > 0, masses, 1)) @ sums**2
    between = np.maximum(explained - sums.sum(axis=0) ** 2 / masses.sum(), 0)
    within, present = np.maximum(squares - explained, 0), squares > 0
    if not min(between.sum(), within.sum()) > 1e-12 * squares.sum():
        return None
    ratios = (1 + between / between[present].mean()) / (1 + within / within[present].mean())
    return ratios**0.25
