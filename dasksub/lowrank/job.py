"""An LRR fit as passes over the data: survey, solve, draw landmarks, label."""

import math
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from dasksub.data.outputs import Column
from dasksub.data.source import Source
from dasksub.engine import Blocks, Needs
from dasksub.errors import InputError
from dasksub.linalg.dense import TILE_ROWS, row_norms
from dasksub.linalg.rowspace import tall_row_space
from dasksub.lowrank import passes
from dasksub.lowrank.factor import Factor
from dasksub.lowrank.outliers import outlier_threshold
from dasksub.lowrank.problem import Problem
from dasksub.lowrank.sample import Sample
from dasksub.lowrank.solver import Solution, solve

# Only these two draws of rows reach the driver, however many rows there are.
_SAMPLE_ROWS, _LANDMARK_ROWS, _DRAW_BYTES = 4000, 20_000, 128 << 20
# Solving on the sample first pays once the data is this many times larger.
_WARM_START_RATIO = 10

COLUMNS = {
    "label": Column(np.int32),
    "outlier_score": Column(np.float64),
    "outlier": Column(np.bool_),
}


def _draw_size(source: Source, rows: int) -> int:
    return min(source.n_rows, rows, max(1000, _DRAW_BYTES // source.row_bytes))


def memory_needs(source: Source, keeps_results: bool) -> Needs:
    n, d = source.n_rows, source.n_features
    r = min(n, d)
    drawn = _draw_size(source, _LANDMARK_ROWS) * source.row_bytes
    tile = 3 * 8 * min(n, TILE_ROWS) * d
    # Tall: Gram matrices being combined. Wide: all the rows on one worker, and their basis.
    factorising = 6 * 8 * d * d if n >= d else 2 * n * source.row_bytes + 3 * 8 * n * d
    results = 2 * n * sum(column.row_bytes for column in COLUMNS.values())
    return Needs(
        task=max(factorising + tile, 2 * drawn),
        row=64,
        driver=8 * (40 * r * r + 4 * d * r) + 3 * drawn + keeps_results * results,
        advice="Memory grows with min(samples, features) x features"
        + ("; pass out= to keep the labels on disk" if keeps_results and results > drawn else ""),
    )


def survey(blocks: Blocks, seed: int) -> Sample:
    """The row space, which reduces the dictionary, and a uniform sample, from one pass."""
    source = blocks.engine.sources[0]
    blocks.engine.progress.step("finding the row space")
    size, tall = _draw_size(source, _SAMPLE_ROWS), source.n_rows >= source.n_features
    found = blocks.reduce(
        passes.survey_block,
        passes.SurveyRequest(tall, size if tall else source.n_rows, seed),
        combine=passes.merge_surveys,
        finalize=None if tall else partial(passes.finish_wide_survey, size),
    )
    if not found.n_samples:
        raise InputError(f"every sample of {source.name} is zero")
    space = found.space or tall_row_space(
        found.gram, source.dtype, partial(blocks.reduce, passes.gram_block)
    )
    return Sample(found.sample.rows, space, found.n_samples, found.total_norm)


def solve_on_blocks(
    blocks: Blocks, sample: Sample, lam: float, start: Factor | None, tol: float, max_passes: int
) -> Solution:
    progress, space = blocks.engine.progress, sample.space
    unit = sample.total_norm / sample.n_samples
    if sample.n_samples > _WARM_START_RATIO * len(sample.rows):
        start = sample.solve(lam, 3e-2, start).factor
    reduced = None
    if space.rank < len(space.basis) / 2:
        reduced = blocks.derive(passes.coordinates_block, space.basis / unit, 8 * space.rank)
    sweep = partial((reduced or blocks).reduce, passes.sweep_block)

    def report(n_passes: int, gap: float) -> None:
        share = math.log(max(gap, tol)) / math.log(tol)
        progress.step(f"pass {n_passes}, gap {gap:.1e}", share)

    problem = Problem(space, sample.n_samples, unit, sweep, reduced is not None)
    solution = solve(problem, lam, tol, start=start, max_passes=max_passes, report=report)
    if not solution.converged:
        warnings.warn(
            f"LRR stopped after {len(solution.gaps)} passes with a duality gap of "
            f"{solution.gap:.1e}, above tol={tol:g}: raise max_passes or tol",
            ConvergenceWarning,
            stacklevel=4,
        )
    return solution


def find_threshold(sample: Sample, factor: Factor) -> float:
    return float(outlier_threshold(factor.error_norms(sample.rows), row_norms(sample.rows)))


def draw_landmarks(
    blocks: Blocks, sample: Sample, factor: Factor, threshold: float, least: int, seed: int
) -> np.ndarray:
    """Candidate landmarks from the whole store: inliers, unless there are fewer than `least`."""
    blocks.engine.progress.step("drawing landmarks")
    size = max(least, _draw_size(blocks.engine.sources[0], _LANDMARK_ROWS))
    request = passes.LandmarkRequest(
        coder=factor.coder,
        threshold=threshold,
        mean_leverage=float(np.vdot(factor.L, factor.L)) / sample.n_samples,
        cutoff=2 * size / sample.n_samples,
        size=size,
        seed=seed + 1,
    )
    rows = blocks.reduce(passes.landmarks_block, request, combine=passes.merge_draws).rows
    if len(rows) < least:
        request = request._replace(threshold=np.inf, cutoff=np.inf)
        rows = blocks.reduce(passes.landmarks_block, request, combine=passes.merge_draws).rows
    return rows
