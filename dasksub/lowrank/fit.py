"""An LRR fit as passes over the data: reduce the dictionary, solve, draw landmarks, cut."""

import math
import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.utils import format_bytes
from sklearn.exceptions import ConvergenceWarning

from dasksub.base.model import seed_of
from dasksub.data.source import Source
from dasksub.engine.blas import threads_for
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.runners import local_threads
from dasksub.errors import NotEnoughMemoryError
from dasksub.lowrank import budget, row_space
from dasksub.lowrank.flats.densities import Flats
from dasksub.lowrank.flats.search import search_flats
from dasksub.lowrank.lift import Lift
from dasksub.lowrank.select.candidates import MAX_DENSE_ROWS
from dasksub.lowrank.select.labeller import Labeller
from dasksub.lowrank.select.lam import choose_lam
from dasksub.lowrank.select.outliers import lone_length, threshold_for
from dasksub.lowrank.select.segmentation import segment
from dasksub.lowrank.settings import Settings
from dasksub.lowrank.solvers import on_blocks
from dasksub.lowrank.solvers.coder import (
    NO_OUTLIERS,
    Coder,
    OutlierRule,
    are_inliers,
    landmark_weights,
)
from dasksub.lowrank.solvers.factor import Factor, Solution
from dasksub.lowrank.solvers.sample import Sample

# From a warning here to the user's call of `fit`.
_CALLER = 4
_DOUBTFUL_GAP = 0.1


@dataclass(frozen=True)
class LrrFit:
    """The fitted attributes, other than those with a value for each sample."""

    n_atoms: int | None
    lift: Lift | None
    coder: Coder
    labeller: Labeller | Flats
    n_clusters: int
    affinity: str
    eigenvalues: np.ndarray
    outlier_threshold: float
    lone_length: float
    lam: float
    rank: int
    row_space_share: float
    solver: str
    objective: float
    gap: float
    converged: bool
    n_passes: int
    gaps: np.ndarray


def open_blocks(engine: Engine, dictionary: Source | None, settings: Settings) -> Blocks:
    """The data as blocks, once it is known that the whole fit has room."""
    source, keeps_results = engine.sources[0], engine.output is None
    atoms = dictionary or source
    needs = budget.fit_needs(source, atoms, settings.max_rank, settings.affine, keeps_results)
    if settings.method not in ("alm", "admm"):
        return engine.blocks(needs, cache=True)
    row_bytes = budget.iterate_row_bytes(source, atoms, settings.max_rank)
    blocks = engine.blocks(replace(needs, row=needs.row + row_bytes), cache=True)
    wanted, room = engine.data_bytes + source.n_rows * row_bytes, sum(blocks.plan.cache_bytes)
    if wanted > room:
        raise NotEnoughMemoryError(
            f"solver={settings.method!r} keeps {format_bytes(wanted)} for {source.name} (shape "
            f"{source.shape}), but the workers can keep {format_bytes(room)}. Add workers, or use "
            "the default solver with error='l21' or 'fro', which keeps nothing per sample"
        )
    return blocks


def fit_lrr(blocks: Blocks, dictionary: Source | None, settings: Settings, client: Any) -> LrrFit:
    seed, max_rank = seed_of(settings.random_state), settings.max_rank
    lift = row_space.find_lift(blocks) if settings.affine else None
    blocks = row_space.lifted(blocks, lift)
    with threads_for(budget.rank_bound(dictionary or blocks.engine.sources[0], max_rank)):
        sample, atom_scale, share = (
            row_space.reduce_own(blocks, max_rank, seed)
            if dictionary is None
            else row_space.reduce_separate(blocks, dictionary, lift, max_rank, seed, client)
        )
        settings.require_samples(sample.n_samples, "sample(s) that are not all zero")
        lam, start, flats = _choose(blocks, sample, settings, atom_scale, seed)
        solution = on_blocks.solve(blocks, sample, settings, lam, start)
        _warn_of_shortfalls(solution, settings)
        factor = solution.factor
        rule = _outlier_rule(sample, factor, settings)
        labeller = flats or _cluster(blocks, sample, factor, rule, settings, seed)

    coder, rank = factor.coder, factor.L.shape[1]
    if rank and labeller.n_clusters < (settings.n_clusters or 0):
        message = f"the samples hold only {labeller.n_clusters} cluster(s) of different rows"
        warnings.warn(message, stacklevel=_CALLER - 1)
    if coder.atom_projection is not None:
        coder = replace(coder, atom_projection=coder.atom_projection * atom_scale**2)
    blocks.engine.progress.note(
        f"rank {rank}, {labeller.n_clusters} cluster(s) by {labeller.affinity}"
    )
    return LrrFit(
        n_atoms=dictionary.n_rows if dictionary else None,
        lift=lift,
        coder=coder,
        labeller=labeller,
        n_clusters=int(labeller.n_clusters),
        affinity=labeller.affinity,
        eigenvalues=labeller.eigenvalues if isinstance(labeller, Labeller) else np.zeros(0),
        outlier_threshold=rule.threshold,
        lone_length=rule.lone_length,
        lam=lam * atom_scale if isinstance(settings.lam, str) else float(settings.lam),
        rank=rank,
        row_space_share=share,
        solver=settings.method,
        objective=float(solution.objective * atom_scale),
        gap=float(solution.gap),
        converged=bool(solution.converged),
        n_passes=len(solution.gaps),
        gaps=solution.gaps,
    )


def _choose(
    blocks: Blocks, sample: Sample, settings: Settings, atom_scale: float, seed: int
) -> tuple[float, Factor | None, Flats | None]:
    """lam for the scaled dictionary, and what choosing it on the sample has found on the way."""
    progress, k, power = blocks.engine.progress, settings.n_clusters, settings.affinity_power
    lam = start = flats = None
    if settings.lam == "theorem":
        assert settings.outlier_share is not None
        lam = 3 / (
            7 * sample.space.scales[0] * math.sqrt(settings.outlier_share * sample.n_samples)
        )
    elif settings.lam != "auto":
        lam = settings.lam / atom_scale

    if settings.subspace_dim is not None:
        progress.step(f"fitting subspaces of dimension {settings.subspace_dim}")
        fixed = lam if settings.error == "l21" and lam != math.inf else None
        start, flats = search_flats(
            sample, k, settings.subspace_dim, settings.affine, fixed, power, seed
        )
    elif lam is None:
        progress.step("choosing lam")
        n_threads = min(local_threads(), budget.trial_threads(sample.space.rank, len(sample.rows)))
        start = choose_lam(sample, k, power, seed, n_threads)
    if lam is None:
        assert start is not None
        lam = on_blocks.convert_lam(sample, start.lam, settings.error)
        progress.note(f"chose lam={lam * atom_scale:.4g} on {len(sample.rows)} rows")
    return float(lam), start, flats


def _warn_of_shortfalls(solution: Solution, settings: Settings) -> None:
    if not solution.converged:
        warnings.warn(
            f"LRR did not converge in {settings.pass_limit} passes, and stopped at a duality gap "
            f"of {solution.gap:.1e} (tol={settings.tol:g}): raise max_passes",
            ConvergenceWarning,
            stacklevel=_CALLER,
        )
    elif settings.method == "alm" and solution.gap > _DOUBTFUL_GAP:
        warnings.warn(
            f"the paper's ALM met its own stopping rule, but may be {solution.gap:.0%} above the "
            "optimum: it suits data of about unit scale, and the default solver suits any",
            stacklevel=_CALLER,
        )
    if not solution.factor.L.size:
        warnings.warn("lam is so small that Z is zero and all is error", stacklevel=_CALLER)


def _outlier_rule(sample: Sample, factor: Factor, settings: Settings) -> OutlierRule:
    if settings.outlier_threshold != "auto":
        return OutlierRule(float(settings.outlier_threshold), math.inf)
    rows = sample.rows[sample.distinct]
    # A given lam means the paper's problem, whose scores are the errors alone.
    lone = math.inf
    if settings.lam == "auto" and sample.atoms != "separate":
        lone = lone_length(sample.rows, factor)
    return OutlierRule(threshold_for(rows, factor.coder.outlier_scores(rows, lone), factor), lone)


def _cluster(
    blocks: Blocks, sample: Sample, factor: Factor, rule: OutlierRule, settings: Settings, seed: int
) -> Labeller:
    if not factor.L.size or settings.n_clusters == 1:
        return Labeller.single(sample.rows.shape[1])
    # The paper's graph has every sample in it.
    if settings.affinity_power != "auto" and sample.n_samples <= MAX_DENSE_ROWS:
        rule = NO_OUTLIERS
    rows = _draw_landmarks(blocks, sample, factor, rule, settings.n_clusters or 1, seed)
    blocks.engine.progress.step("cutting the graph")
    k, power = settings.n_clusters, settings.affinity_power
    return segment(rows, factor, k, power, seed, settings.eigenvalue_threshold)


def _draw_landmarks(
    blocks: Blocks, sample: Sample, factor: Factor, rule: OutlierRule, least: int, seed: int
) -> np.ndarray:
    """Candidate landmarks from the whole store: inliers, unless there are fewer than `least`."""
    blocks.engine.progress.step("drawing landmarks")
    size = max(least, budget.landmark_rows(blocks.engine.sources[0]))
    coder, seed = factor.coder, seed + 1
    weight = partial(landmark_weights, coder, float(coder.leverages(sample.rows).mean()))
    cutoff, inliers = 2 * size / sample.n_samples, partial(are_inliers, coder, rule)
    rows = blocks.sample(size, seed, weight=weight, eligible=inliers, cutoff=cutoff)
    return rows if len(rows) >= least else blocks.sample(size, seed, weight=weight, cutoff=math.inf)
