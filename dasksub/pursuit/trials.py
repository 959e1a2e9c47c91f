"""The classifier's settings and calibration, from training samples that are held out in turn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dasksub.base.calibration import Calibration
from dasksub.base.probes import draw_probes, in_turns, shares_of
from dasksub.base.scorer import Scores
from dasksub.data.matrices import Matrix
from dasksub.gaps.imputer import Imputer
from dasksub.pursuit.bank import AtomBank, Recipe
from dasksub.pursuit.votes import Votes

# The choice is made by holding out this many rows, one at a time, from a trial gallery.
HELD_OUT, TRIAL_ROWS, TRIAL_ROWS_PER_CLASS = 300, 2000, 10
GOOD_ENOUGH = 0.98
# A gallery larger than the trial's offers this many atoms for each one in a code, and at least so
# many, to a query that is as near to it as this share of its own samples are.
SHORTLIST_FACTOR, LEAST_SHORTLIST, WITHIN_REACH = 5, 100, 0.99
# Calibration holds out more rows, up to about this many operations.
CALIBRATION_OPERATIONS = 3e10


def choose_recipe(
    recipes: Sequence[Recipe],
    views: Sequence[Matrix],
    owners: np.ndarray,
    totals: np.ndarray,
    filler: Imputer | None = None,
) -> Recipe:
    """The most accurate, where each class has the say of its total weight."""
    if len(recipes) == 1:
        return recipes[0]
    rows = _trial_rows(owners)
    classes, owners = np.unique(owners[rows], return_inverse=True)
    views, counts, totals = [view[rows] for view in views], np.bincount(owners), totals[classes]
    probes = in_turns(owners, np.arange(len(owners)))
    if not len(probes := probes[counts[owners[probes]] > 1][:HELD_OUT]):
        return recipes[0]
    shares, accuracies = shares_of(owners[probes], np.ones(len(probes)), totals), []
    for recipe in recipes:
        votes = Votes(AtomBank.of(views, recipe, filler), owners, totals / counts)
        accuracies.append(round(shares @ _is_right(votes, probes), 9))
        if accuracies[-1] >= GOOD_ENOUGH:
            break
    return recipes[int(np.argmax(accuracies))]


def _trial_rows(owners: np.ndarray) -> np.ndarray:
    """A shuffled sample, of few enough classes that its rows still have classmates in it."""
    rng = np.random.default_rng(0)
    rows = rng.permutation(len(owners))
    if len(rows) > TRIAL_ROWS:
        counts = np.bincount(owners)
        order = rng.permutation(len(counts))
        taken = np.minimum(counts[order], TRIAL_ROWS_PER_CLASS)
        rows = rows[np.isin(owners[rows], order[taken.cumsum() <= TRIAL_ROWS])]
        rows = rows[in_turns(owners[rows], np.arange(len(rows)))]
    return rows[:TRIAL_ROWS]


def _probes(owners: np.ndarray) -> np.ndarray:
    counts = np.bincount(owners)
    probes = draw_probes(owners, counts, 0)[0]
    return probes[counts[owners[probes]] > 1]


def _is_right(votes: Votes, probes: np.ndarray) -> np.ndarray:
    return votes.held_out(probes).argmax(axis=1) == votes.owners[probes]


def with_shortlist(votes: Votes) -> Votes:
    """On a large gallery, unless held-out samples show that it does harm."""
    gallery = votes.gallery
    offered = max(SHORTLIST_FACTOR * gallery.coder.settings.n_nonzero, LEAST_SHORTLIST)
    if len(gallery) <= max(TRIAL_ROWS, SHORTLIST_FACTOR * offered):
        return votes
    if not len(probes := _probes(votes.owners)[: 3 * HELD_OUT]):
        return votes
    gaps = votes.nearest(gallery.coder.atoms[probes], 1, probes)[1]
    reach = float(np.quantile(gaps, WITHIN_REACH))
    short = replace(votes, gallery=replace(gallery, n_neighbors=offered), reach=reach)
    if (right := _is_right(short, probes[:HELD_OUT])).mean() >= GOOD_ENOUGH:
        return short
    lost = _is_right(votes, probes[:HELD_OUT]).astype(int) - right
    # Two standard errors of the difference.
    return votes if lost.sum() > 2 * np.sqrt(np.count_nonzero(lost)) else short


def calibrate(votes: Votes, totals: np.ndarray) -> Calibration | None:
    # As for dense atoms, so that the form of the data changes no result.
    operations = votes.operations_at(votes.gallery.coder.atoms.shape[1])
    most = max(HELD_OUT, int(CALIBRATION_OPERATIONS / operations))
    probes = _probes(votes.owners)[:most]
    weights = np.ones(len(probes)) if votes.atom_weights is None else votes.atom_weights[probes]
    runs = (
        Scores(votes.held_out(probes[at : at + HELD_OUT])) for at in range(0, len(probes), HELD_OUT)
    )
    codes = votes.owners[probes]
    return Calibration.of(runs, codes, shares_of(codes, weights, totals))
