"""Choosing lam, the graph and the number of clusters by how well flats fit each cut."""

import logging
from dataclasses import replace

import numpy as np

from dasksub.clusters.stability import overlaps
from dasksub.clusters.table import Tried
from dasksub.graph.metrics import matched_share
from dasksub.linalg.copies import distinct_rows
from dasksub.linalg.dense import row_norms, unit_rows
from dasksub.lowrank.flats.cuts import (
    AffinityPower,
    Rung,
    cut_ladder,
    cuts_of,
    different_cuts,
    mean_graph,
    usual_count,
)
from dasksub.lowrank.flats.merit import Judge
from dasksub.lowrank.flats.mixture import STRAY, Cloud, Mixture, groups_of, labels_of, refine
from dasksub.lowrank.flats.moves import Climber
from dasksub.lowrank.select.segmentation import Segmentation
from dasksub.lowrank.solvers.factor import Factor
from dasksub.lowrank.solvers.sample import Sample

logger = logging.getLogger("dasksub")

# Flats are fitted along as many principal axes as they and one more could span, within these
# limits. Further axes hold only noise, whose flaws would be taken for clusters.
MIN_AXES, MAX_AXES = 12, 256
# Along axes with less than this share of the first one's scale, rows differ only by rounding.
NEGLIGIBLE_SCALE = 1e-6
# A cluster is junk if this share of it is outliers, and its flat holds less of its variance.
MOST = 0.5
# The flats will do the labelling, so the choice of lam matters mainly for finding the outliers.
OUTLIER_WEIGHT = 10.0


def search_flats(
    sample: Sample,
    n_clusters: int | None,
    subspace_dim: int,
    affine: bool,
    lam: float | None,
    affinity_power: AffinityPower,
    seed: int,
) -> tuple[Factor, Segmentation]:
    """Refine every cut into a mixture of flats, and improve the best of them.

    Parameters
    ----------
    sample : Sample
        With `affine`, its rows are centred and end in a constant.
    n_clusters : int or None
        None estimates it. There are never more clusters than different rows.
    subspace_dim : int
        The dimension of the flats, or an upper bound on it.
    affine : bool
        Whether the flats may miss the origin.
    lam : float or None
        None tries a range.
    affinity_power : float or "auto"
        A number means the paper's dense graph and cut. "auto" tries several graphs.
    seed : int

    Returns
    -------
    factor : Factor
        The loose LRR solution whose cut and outliers are closest to those of the flats.
    segmentation : Segmentation
        Its labeller is the flats.
    """
    rows = sample.rows[row_norms(sample.rows) > 0]
    rows = rows[distinct_rows(rows)]
    n_clusters = n_clusters and min(n_clusters, len(rows))
    freedom, keep_all = subspace_dim + affine, n_clusters is not None
    rungs = cut_ladder(sample, rows, n_clusters, freedom, lam, affinity_power, seed)
    graph = None if keep_all else mean_graph(rungs, rows)
    starts = different_cuts(rungs)
    rng = np.random.default_rng(seed)

    room = n_clusters or max(usual_count(rungs), 2)
    while True:
        width = max(MIN_AXES, min((room + 1) * freedom, MAX_AXES), 2 * freedom)
        cloud, projection = _reduce(
            rows, sample.space.basis[:, : width + affine], subspace_dim, affine
        )
        judge = Judge(cloud, graph)
        refined = [refine(cloud, labels, keep_all) for labels in starts]
        merits = [judge.merit(mixture) for mixture in refined]
        best = refined[int(np.argmax(merits))]
        if n_clusters != 1:
            embedding = _closest_cut(rungs, best, freedom)[0].embed(rows)
            best = Climber(judge, embedding, n_clusters, rng).climb(best)
        logger.debug("%d flats along %d axes, from %d cuts", best.n_clusters, width, len(starts))
        if best.n_clusters <= room + 1 or width >= min(sample.space.rank, MAX_AXES):
            break
        room, starts = best.n_clusters, [best.labels]

    if not keep_all:
        best = _without_outlier_clusters(rows, rungs, cloud, best)
    rung, description = _closest_cut(rungs, best, freedom)
    flats = replace(
        best.flats,
        affinity=f"{description}, refined by flats of dimension {subspace_dim}",
        by_direction=not affine,
        projection=projection @ best.flats.projection,
    )
    members = np.flatnonzero(best.labels != STRAY)

    def cut_again(_: int, drawn: np.ndarray) -> np.ndarray:
        drawn = members[drawn]
        some, count = replace(cloud, points=cloud.points[drawn]), best.n_clusters
        cuts = cuts_of(rows[drawn], rung.outliers[drawn], rung.factor, count, affinity_power, seed)
        again = max((refine(some, cut, True, None) for _, cut in cuts), key=Judge(some, None).merit)
        return again.labels - STRAY

    tried = [_tried(best, judge.merit(best), "flats, improved")]
    tried += [_tried(refined[at], merits[at], "flats") for at in np.argsort(merits)[::-1]]
    stability = overlaps(best.labels[members], cut_again, seed, draws=2)
    return rung.factor, Segmentation(flats, stability, tuple(tried))


def _tried(mixture: Mixture, merit: float, cut: str) -> Tried:
    largest = np.bincount(mixture.labels - STRAY)[1:].max() / len(mixture.labels)
    facts = mixture.n_clusters, float(largest), np.nan, np.nan, False, float(merit)
    return Tried("lrr", "the LRR embedding", cut, *facts)


def _reduce(
    rows: np.ndarray, basis: np.ndarray, dim: int, affine: bool
) -> tuple[Cloud, np.ndarray]:
    """The rows along the axes of `basis` on which they vary, and the map that takes them there."""
    points = (rows if affine else unit_rows(rows.astype(float))) @ basis
    centred = points - affine * points.mean(axis=0)
    _, scales, axes = np.linalg.svd(centred, full_matrices=False)
    axes = axes[scales > NEGLIGIBLE_SCALE * scales[0]].T / (np.median(row_norms(centred)) or 1)
    # Rows that all lie in one flat still need a direction across it.
    axes = np.pad(axes, [(0, 0), (0, max(dim + 1 - axes.shape[1], 0))])
    return Cloud(points @ axes, dim, affine), basis @ axes


def _without_outlier_clusters(
    rows: np.ndarray, rungs: list[Rung], cloud: Cloud, mixture: Mixture
) -> Mixture:
    """Drop clusters of LRR's outliers that look flat only along the few axes of the cloud."""
    flagged = np.any([rung.outliers for rung in rungs], axis=0)

    def is_real(group: np.ndarray) -> bool:
        if flagged[group].mean() < MOST:
            return True
        members = rows[group] - cloud.affine * rows[group].mean(axis=0, dtype=float)
        energies = np.linalg.svd(members, compute_uv=False) ** 2
        return bool(energies[: cloud.dim].sum() >= MOST * energies.sum())

    real = [group for group in groups_of(mixture.labels) if is_real(group)]
    if len(real) in (0, mixture.n_clusters):
        return mixture
    return refine(cloud, labels_of(real, len(rows)), False, mixture)


def _closest_cut(rungs: list[Rung], mixture: Mixture, freedom: int) -> tuple[Rung, str]:
    """The cut whose clusters and outliers are most like the mixture's, and then whose rank is."""
    strays, rank = mixture.labels == STRAY, mixture.n_clusters * freedom

    def likeness(choice: tuple[Rung, str]) -> tuple[float, int, float]:
        rung, description = choice
        labels = rung.cuts[description]
        cut = labels != STRAY
        agreement = matched_share(mixture.labels[cut] - STRAY, labels[cut])
        agreement -= OUTLIER_WEIGHT * float(np.mean(rung.outliers != strays))
        return round(agreement, 2), -abs(rung.rank - rank), rung.factor.lam

    return max(((rung, name) for rung in rungs for name in rung.cuts), key=likeness)
