"""Choosing lam from a sample, by how well each value clusters it and exposes its outliers."""

import logging
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dasksub.engine.pool import map_ahead
from dasksub.graph.metrics import matched_share
from dasksub.graph.spectral.count import MAX_UNCLEAR_COUNT
from dasksub.graph.spectral.cut import Cut
from dasksub.linalg.dense import row_norms
from dasksub.lowrank.select.candidates import (
    MAX_DENSE_ROWS,
    AffinityPower,
    Clustering,
    best_clustering,
    lrr_candidates,
    second_opinion,
)
from dasksub.lowrank.select.outliers import (
    NEGLIGIBLE_ERROR,
    lone_length,
    share_directions,
    threshold_for,
)
from dasksub.lowrank.solvers.coder import LONE_LEVERAGE
from dasksub.lowrank.solvers.factor import Factor
from dasksub.lowrank.solvers.sample import Sample

logger = logging.getLogger("dasksub")

# Candidates for lam times the rows' total length, which has no units and does not grow with n.
# A subspace of dimension q that holds a share f of the rows is kept from about q / f upwards.
STRENGTHS = 25.0 * 2.0 ** np.arange(14)
TOLERANCE = 3e-2
# Past this rank per row, rows mostly represent themselves and Z is close to the identity.
MAX_RANK_PER_ROW = 0.7
# The search ends when the rank has grown by this factor since the best cut, in as many steps.
PATIENCE_RANK, PATIENCE_STEPS = 3.0, 3
# Cuts that agree on this share of the rows are the same cut.
SAME_CUT = 0.9
# Merits closer than this differ by chance.
SAME_MERIT = 0.3
# An error within this factor of the threshold is in doubt, and counts against the outliers found.
DOUBT = 1.2
# Finding this share of the most outliers that any candidate found is as good as finding all.
SAME_OUTLIERS = 0.98
# Errors of ordinary rows that fall by this factor at the same rank were shrinkage, not noise.
SHRINKAGE = 1.5
# The error's share of a row's length in a cluster that lam was too small to keep, and in one kept.
LOST_MISFIT, KEPT_MISFIT = 0.85, 0.5


class _Findings(NamedTuple):
    """What one lam makes of the sample, whatever the others do."""

    factor: Factor
    errors: np.ndarray
    threshold: float
    kept: np.ndarray  # the rows that were clustered
    clustering: Clustering
    lost_a_cluster: bool  # among the outliers, or as all error


@dataclass(frozen=True)
class _Trial:
    factor: Factor
    rank: int
    errors: np.ndarray
    outliers: np.ndarray  # a mask over the sample's rows
    alone: np.ndarray  # a mask of the rows that represent only themselves
    found: int  # outliers, less the rows in doubt
    ordinary_error: float  # the most that nearly all other rows have, relative to a typical row
    labels: np.ndarray  # over the sample's rows, -1 where left out
    cut: Cut
    merit: float
    sound: bool  # no cluster was lost among the outliers, and none was made of them

    @property
    def standing(self) -> tuple[bool, float]:
        return self.sound, self.merit

    @property
    def is_plain(self) -> bool:
        """Whether the graph leaves no doubt. Thin subspaces give decisive cuts, not clean ones."""
        return self.cut.is_clean or (self.cut.n_clusters > 1 and self.cut.is_decisive)

    def agrees_with(self, other: "_Trial") -> bool:
        shared = (self.labels >= 0) & (other.labels >= 0)
        return (
            (self.sound, self.cut.n_clusters) == (other.sound, other.cut.n_clusters)
            and bool(shared.any())
            and matched_share(self.labels[shared], other.labels[shared]) >= SAME_CUT
        )

    def is_as_unclear_as(self, other: "_Trial") -> bool:
        """Whether both cuts are unclear and about as good, so that neither speaks for its lam."""
        plain = self.is_plain or other.is_plain
        alike = self.sound == other.sound and self.merit >= other.merit - SAME_MERIT
        return alike and not plain and self.found > other.found

    def shrinks_rows(self, stronger: "_Trial") -> bool:
        """Whether a larger lam removed errors without new directions, which noise would need."""
        if stronger.rank > self.rank:
            return False
        cleared = self.outliers & ~stronger.outliers & ~stronger.alone
        # At full rank, a larger lam needs no new direction to fit true outliers either.
        if cleared.any() and self.rank < min(len(self.errors), len(self.factor.space.basis)):
            before, after = (np.median(trial.errors[cleared]) for trial in (self, stronger))
            if before > SHRINKAGE * after:
                return True
        return self.ordinary_error > SHRINKAGE * stronger.ordinary_error


def choose_lam(
    sample: Sample,
    n_clusters: int | None,
    affinity_power: AffinityPower,
    seed: int,
    n_threads: int = 1,
) -> Factor:
    """Solve the sample for a rising series of lam, and return the best solution.

    The cut decides first. Among the values that give the same cut, the choice is one that keeps
    the subspaces whole and finds the most outliers, and then has the best merit. Ties go to
    a small lam if the cut is plain, since it is cheaper, and else to a large one, which fits more.
    `n_threads` values are tried at once, which does not change the choice.
    """
    trials: list[_Trial] = []
    over = threading.Event()

    def stop_if_over(*_: Any) -> None:
        if over.is_set():
            raise CancelledError

    def examine(lam: float) -> _Findings:
        factor = sample.solve(lam, TOLERANCE, report=stop_if_over).factor
        stop_if_over()
        return _examine(sample, factor, n_clusters, affinity_power, seed)

    with closing(
        map_ahead(examine, _candidates(sample, n_clusters), n_threads, over.set)
    ) as examined:
        for findings in examined:
            trials.append(_weigh(sample, findings, trials, n_clusters, affinity_power, seed))
            if _is_settled(trials, n_clusters):
                break
    return _choose(trials).factor


def _candidates(sample: Sample, n_clusters: int | None) -> Iterator[float]:
    """At least one lam, leaving out those with too low a rank to separate anything."""
    least_rank = min(max(2, n_clusters or 0), sample.space.rank)
    started = False
    for lam in STRENGTHS / sample.ordinary_norm:
        rank = sample.expected_rank(lam)
        if started and rank > MAX_RANK_PER_ROW * len(sample.rows):
            return
        if rank >= least_rank:
            started = True
            yield float(lam)
    if not started:
        yield float(lam)


def _examine(
    sample: Sample, factor: Factor, n_clusters: int | None, affinity_power: AffinityPower, seed: int
) -> _Findings:
    rows, distinct = sample.rows, sample.distinct
    errors = factor.coder.outlier_scores(rows, lone_length(rows, factor))
    threshold = threshold_for(rows[distinct], errors[distinct], factor)
    kept = distinct[((errors <= threshold) & (row_norms(rows) > 0))[distinct]]
    kept = kept if affinity_power == "auto" else kept[:MAX_DENSE_ROWS]
    clustering = best_clustering(
        rows[kept], lrr_candidates(factor, affinity_power), n_clusters, seed
    )
    members = kept[clustering.members]
    lost_a_cluster = share_directions(rows[errors > threshold], factor) or _leaves_one_out(
        errors[members] / row_norms(rows[members]), clustering.cut.labels
    )
    return _Findings(factor, errors, threshold, kept, clustering, lost_a_cluster)


def _weigh(
    sample: Sample,
    findings: _Findings,
    earlier: list[_Trial],
    n_clusters: int | None,
    affinity_power: AffinityPower,
    seed: int,
) -> _Trial:
    """The findings in the light of those for smaller lam."""
    rows, (factor, errors, threshold, kept, clustering, lost_a_cluster) = sample.rows, findings
    outliers = errors > threshold
    found = int(
        outliers.sum() - np.sum((threshold / DOUBT < errors) & (errors < threshold * DOUBT))
    )
    cleared = bool(earlier) and (earlier[-1].outliers & ~outliers).any()
    if cleared and affinity_power == "auto":
        clustering = second_opinion(rows[kept], clustering, factor, n_clusters, seed)
    cut = clustering.cut
    labels = np.full(len(rows), -1)
    labels[kept[clustering.members]] = cut.labels
    rank = factor.firm_rank
    length = sample.ordinary_norm / sample.n_samples
    ordinary_error = max(float(np.quantile(errors[kept], 0.99)) / length, NEGLIGIBLE_ERROR)
    sound = not lost_a_cluster and not any(
        trial.sound and _fills_a_cluster(trial.outliers, labels) for trial in earlier
    )
    logger.debug(
        "lam %.3g: rank %d, %.1f%% outliers, %d clusters, %s cut of merit %.2f%s",
        factor.lam,
        rank,
        100 * outliers.mean(),
        cut.n_clusters,
        "a clean" if cut.is_clean else "an unclear",
        clustering.merit,
        "" if sound else ", but it confuses a cluster with outliers",
    )
    alone = factor.coder.leverages(rows) > LONE_LEVERAGE
    return _Trial(
        factor,
        rank,
        errors,
        outliers,
        alone,
        found,
        ordinary_error,
        labels,
        cut,
        clustering.merit,
        sound,
    )


def _leaves_one_out(misfits: np.ndarray, labels: np.ndarray) -> bool:
    """Whether one cluster is nearly all error while another is well fitted."""
    means = np.bincount(labels, misfits) / np.bincount(labels)
    return bool(means.max() > LOST_MISFIT and means.min() < KEPT_MISFIT)


def _fills_a_cluster(outliers: np.ndarray, labels: np.ndarray) -> bool:
    """Whether rows that were outliers at another lam are most of some cluster."""
    members = labels >= 0
    counts = np.bincount(labels[members], outliers[members])
    return bool((2 * counts > np.bincount(labels[members])).any())


def _is_settled(trials: list[_Trial], n_clusters: int | None) -> bool:
    """Whether a larger lam has nothing more to show."""
    last = trials[-1]
    nothing_left = last.ordinary_error <= NEGLIGIBLE_ERROR and not last.outliers.any()
    if nothing_left and last.rank == last.factor.space.rank:
        return True
    if len(trials) > 1 and _has_passed_the_subspaces(trials):
        return True
    best = max(range(len(trials)), key=lambda i: (trials[i].standing, i))
    # A low rank can split the rows neatly by something coarse, such as lighting.
    could_hide_clusters = n_clusters is None and last.rank < MAX_UNCLEAR_COUNT
    return (
        trials[best].sound
        and not could_hide_clusters
        and len(trials) - best > PATIENCE_STEPS
        and last.rank >= PATIENCE_RANK * trials[best].rank
    )


def _has_passed_the_subspaces(trials: list[_Trial]) -> bool:
    """Whether the last two cuts are plain and alike, and the second added nothing, or noise."""
    before, last = trials[-2:]
    if not all(trial.sound and trial.is_plain for trial in (before, last)):
        return False
    if not np.array_equal(before.outliers, last.outliers):
        return False
    if last.rank == before.rank:
        return not before.shrinks_rows(last)
    rank_had_held = len(trials) > 2 and trials[-3].rank == before.rank
    # While most directions are left out, a plain cut may be a coarse one, such as by lighting.
    return (
        last.rank > max(before.rank, last.factor.space.rank / 2)
        and last.cut.n_clusters == before.cut.n_clusters
        and (rank_had_held or last.merit < before.merit - SAME_MERIT)
    )


def _choose(trials: list[_Trial]) -> _Trial:
    best = max(trials, key=lambda trial: trial.standing)
    peers = [t for t in trials if t is best or t.agrees_with(best) or t.is_as_unclear_as(best)]
    peers = [
        trial
        for i, trial in enumerate(peers)
        if not any(trial.shrinks_rows(stronger) for stronger in peers[i + 1 :])
    ]
    most = max(trial.found for trial in peers)
    peers = [trial for trial in peers if max(trial.found, 0) >= SAME_OUTLIERS * most]
    top = max(peers, key=lambda trial: trial.standing)
    ties = [
        trial
        for trial in peers
        if trial.is_plain == top.is_plain and trial.merit >= top.merit - SAME_MERIT
    ]
    if not top.is_plain:
        return ties[-1]
    # A rank that holds for two values of lam has all of the subspaces and none of the noise.
    ranks = [trial.rank for trial in trials]
    return max(ties, key=lambda trial: ranks.count(trial.rank) > 1)
