"""An LRR fit as passes over the data: reduce the dictionary, screen, solve, cut."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.utils import format_bytes
from sklearn.exceptions import ConvergenceWarning

from dasksub.base.model import seed_of
from dasksub.clusters.geometries import MAX_DENSE_ROWS
from dasksub.clusters.labeller import Labeller
from dasksub.clusters.table import Tried
from dasksub.data.matrices import Matrix
from dasksub.data.source import Source
from dasksub.engine.blas import blas_threads, threads_for
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.mask import Mask
from dasksub.engine.runners import local_threads
from dasksub.errors import NotEnoughMemoryError
from dasksub.lowrank import budget, row_space
from dasksub.lowrank.flats.densities import Flats
from dasksub.lowrank.flats.search import search_flats
from dasksub.lowrank.lift import Lift
from dasksub.lowrank.select.lam import choose_lam
from dasksub.lowrank.select.rule import OutlierRule
from dasksub.lowrank.select.segmentation import Segmentation, inliers_of, segment
from dasksub.lowrank.settings import Settings
from dasksub.lowrank.solvers import on_blocks
from dasksub.lowrank.solvers.coder import Coder
from dasksub.lowrank.solvers.factor import Factor, Solution
from dasksub.lowrank.solvers.sample import Sample
from dasksub.outliers.detector import Detector
from dasksub.outliers.screening import Screening
from dasksub.outliers.second_look import screen_blocks, with_rescued

# From a warning here to the user's call of `fit`.
_CALLER = 4
_DOUBTFUL_GAP = 0.1
_NOT_ZERO = "sample(s) that are not all zero"


@dataclass(frozen=True)
class CutFit:
    """The fitted attributes that another number of clusters would change."""

    labeller: Labeller | Flats
    n_clusters: int
    affinity: str
    eigenvalues: np.ndarray
    stability: np.ndarray
    tried: tuple[Tried, ...]


@dataclass(frozen=True)
class LrrFit:
    """Those that it would not, other than those with a value for each sample."""

    n_atoms: int | None
    lift: Lift | None
    coder: Coder
    detector: Detector | None
    outlier_threshold: float
    lam: float
    rank: int
    row_space_rank: int
    row_space_share: float
    solver: str
    objective: float
    gap: float
    converged: bool
    n_passes: int
    gaps: np.ndarray


def open_blocks(
    engine: Engine,
    dictionary: Source | None,
    choices: Sequence[Settings],
    mask: Mask,
    solves: bool = True,
) -> tuple[Blocks, Settings]:
    """The data as blocks, and the first of the settings with which the whole fit has room."""
    source, keeps_results = engine.sources[0], engine.output is None
    atoms = dictionary or source
    options = [(each, budget.fit_needs(source, atoms, each, keeps_results)) for each in choices]
    fitting = (option for option in options if len(options) > 1 and engine.fits(option[1]))
    settings, needs = next(fitting, options[0])
    if settings is not choices[0] and solves:
        warnings.warn(
            f"only {settings.max_rank} axes of {atoms.name} fit in memory, so the rest count as "
            f"error: see row_space_share_, and pass max_rank={settings.max_rank} to accept that",
            stacklevel=_CALLER - 1,
        )
    if settings.method not in ("alm", "admm") or not solves:
        return engine.blocks(needs, cache=True, mask=mask), settings
    row_bytes = budget.iterate_row_bytes(source, atoms, settings.max_rank)
    blocks = engine.blocks(replace(needs, row=needs.row + row_bytes), cache=True, mask=mask)
    wanted, room = engine.data_bytes + source.n_rows * row_bytes, sum(blocks.plan.cache_bytes)
    if wanted > room:
        raise NotEnoughMemoryError(
            f"solver={settings.method!r} keeps {format_bytes(wanted)} for {source.name} (shape "
            f"{source.shape}), but the workers can keep {format_bytes(room)}. Add workers, or use "
            "the default solver with error='l21' or 'fro', which keeps nothing per sample"
        )
    return blocks, settings


def fit_lrr(
    blocks: Blocks, dictionary: Source | None, settings: Settings, client: Any
) -> tuple[LrrFit, CutFit]:
    seed = seed_of(settings.random_state)
    lift = row_space.find_lift(blocks) if settings.affine else None
    blocks = row_space.lifted(blocks, lift)
    atoms = dictionary or blocks.engine.sources[0]
    with threads_for(budget.rank_bound(atoms, settings.max_rank)):
        sample, atom_scale, share = _reduce(blocks, dictionary, lift, settings, seed, client)
        rows, screening = sample.drawn, None
        if settings.lam == "auto" or sample.n_samples > rows.shape[0]:
            blocks.engine.progress.step("looking for outliers")
            screening = screen_blocks(blocks, rows, sample.n_samples, seed)
        lam, start, found = _choose(blocks, sample, screening, settings, atom_scale, seed)
        solution = on_blocks.solve(blocks, sample, settings, lam, start)
        _warn_of_shortfalls(solution, settings)
        factor = solution.factor
        rule = OutlierRule.of(factor, screening and screening.detector, sample.rows, settings)
        if settings.contamination != "auto":
            rule = rule.flagging(settings.contamination, rows)
        if found is None:
            rows = with_rescued(rows, screening.rescued, seed) if screening else rows
            found = _segment(blocks, rows, rule, settings, seed)

    coder, rank = factor.coder, factor.L.shape[1]
    if coder.atom_projection is not None:
        coder = replace(coder, atom_projection=coder.atom_projection * atom_scale**2)
    solved = LrrFit(
        n_atoms=dictionary.n_rows if dictionary else None,
        lift=lift,
        coder=coder,
        detector=rule.detector,
        outlier_threshold=rule.threshold,
        lam=lam * atom_scale if isinstance(settings.lam, str) else float(settings.lam),
        rank=rank,
        row_space_rank=sample.space.rank,
        row_space_share=share,
        solver=settings.method,
        objective=float(solution.objective * atom_scale),
        gap=float(solution.gap),
        converged=bool(solution.converged),
        n_passes=len(solution.gaps),
        gaps=solution.gaps,
    )
    return solved, _cut_fit(blocks, found, rank, settings)


def recut_lrr(
    blocks: Blocks,
    dictionary: Source | None,
    lift: Lift | None,
    rule: OutlierRule,
    lam: float,
    settings: Settings,
    client: Any,
) -> CutFit:
    """The clusters of a solution that is known. Its `lam` matters only to flats."""
    seed, blocks = seed_of(settings.random_state), row_space.lifted(blocks, lift)
    with blas_threads(1):
        if settings.subspace_dim is not None:
            sample, atom_scale, _ = _reduce(blocks, dictionary, lift, settings, seed, client)
            found = _find_flats(blocks, sample, settings, lam / atom_scale, seed)[1]
        else:
            rows, n_samples = row_space.draw_rows(blocks, seed)
            settings.require_samples(n_samples, _NOT_ZERO)
            if n_samples > rows.shape[0]:
                rescued = screen_blocks(blocks, rows, n_samples, seed).rescued
                rows = with_rescued(rows, rescued, seed)
            found = _segment(blocks, rows, rule, settings, seed)
    return _cut_fit(blocks, found, len(rule.coder.stiffness), settings)


def _reduce(
    blocks: Blocks,
    dictionary: Source | None,
    lift: Lift | None,
    settings: Settings,
    seed: int,
    client: Any,
) -> row_space.ReducedDictionary:
    if dictionary is None:
        found = row_space.reduce_own(blocks, settings.max_rank, seed)
    else:
        found = row_space.reduce_separate(blocks, dictionary, lift, settings.max_rank, seed, client)
    settings.require_samples(found.sample.n_samples, _NOT_ZERO)
    return found


def _choose(
    blocks: Blocks,
    sample: Sample,
    screening: Screening | None,
    settings: Settings,
    atom_scale: float,
    seed: int,
) -> tuple[float, Factor | None, Segmentation | None]:
    """lam for the scaled dictionary, and what a search for flats has found on the way."""
    lam = start = flats = None
    if settings.lam == "theorem":
        assert settings.outlier_share is not None
        lam = 3 / (
            7 * sample.space.scales[0] * math.sqrt(settings.outlier_share * sample.n_samples)
        )
    elif settings.lam != "auto":
        lam = settings.lam / atom_scale

    if settings.subspace_dim is not None:
        start, flats = _find_flats(blocks, sample, settings, lam, seed)
    if lam is None:
        assert screening is not None
        inliers = with_rescued(sample.drawn[screening.inliers], screening.rescued, seed)
        lam = start.lam if start else choose_lam(sample, inliers)
        lam = on_blocks.convert_lam(sample, lam, settings.error)
        blocks.engine.progress.note(f"chose lam={lam * atom_scale:.4g}")
    return float(lam), start, flats


def _find_flats(
    blocks: Blocks, sample: Sample, settings: Settings, lam: float | None, seed: int
) -> tuple[Factor, Segmentation]:
    dim, power = settings.subspace_dim, settings.affinity_power
    assert dim is not None
    blocks.engine.progress.step(f"fitting subspaces of dimension {dim}")
    fixed = lam if settings.error == "l21" and lam != math.inf else None
    return search_flats(sample, settings.n_clusters, dim, settings.affine, fixed, power, seed)


def _segment(
    blocks: Blocks, rows: Matrix, rule: OutlierRule, settings: Settings, seed: int
) -> Segmentation:
    blocks.engine.progress.step("cutting the graph")
    # The paper's graph has every sample in it.
    if settings.affinity_power == "auto" or rows.shape[0] > MAX_DENSE_ROWS:
        inliers = inliers_of(rows, rule)
        rows = rows[inliers] if inliers.sum() >= (settings.n_clusters or 1) else rows
    with blas_threads(1):
        return segment(rows, rule.coder.projection, settings, seed, local_threads())


def _cut_fit(blocks: Blocks, found: Segmentation, rank: int, settings: Settings) -> CutFit:
    labeller, count = found.labeller, int(found.labeller.n_clusters)
    if rank and count < (settings.n_clusters or 0):
        message = f"the samples hold only {count} cluster(s) of different rows"
        warnings.warn(message, stacklevel=_CALLER)
    blocks.engine.progress.note(f"rank {rank}, {count} cluster(s) by {labeller.affinity}")
    eigenvalues = labeller.eigenvalues if isinstance(labeller, Labeller) else np.zeros(0)
    return CutFit(labeller, count, labeller.affinity, eigenvalues, found.stability, found.tried)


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
