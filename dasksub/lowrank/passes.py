"""What the workers compute from one block in each of LRR's passes over the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.engine.blocks import Block, add
from dasksub.engine.sampling import Draw, draw, merge_draws, uniform
from dasksub.errors import InputError
from dasksub.linalg.dense import row_norms, tiles, working_dtype
from dasksub.linalg.rowspace import RowSpace, gram, power_step, reduce_rows, wide_row_space
from dasksub.lowrank import alm
from dasksub.lowrank.coder import Bar, Coder
from dasksub.lowrank.lift import Lift, Spread, spread_of
from dasksub.lowrank.sweep import Frame, Sums, sweep

# Squares of lengths, summed over the samples, must stay within float64.
_LONGEST = 1e140


def spread_block(block: Block, _: None) -> Spread:
    return spread_of(block.rows)


def lift_block(block: Block, lift: Lift) -> np.ndarray:
    return lift.apply(block.rows)


class SurveyRequest(NamedTuple):
    tall: bool
    size: int  # of the sample
    cutoff: float  # no row of a greater priority will be needed
    seed: int


class Survey(NamedTuple):
    """The first pass. All-zero rows add nothing to the problem, so they are not counted."""

    n_samples: int
    total_norm: float
    total_square: float
    longest: tuple[float, int]  # a length, and its row
    gram: np.ndarray | float  # 0 unless the data is tall
    sample: Draw
    space: RowSpace | None = None


def survey_block(block: Block, request: SurveyRequest) -> Survey:
    with np.errstate(over="ignore"):
        norms = row_norms(block.rows)
    if norms.max() > _LONGEST:
        row = block.start + int(norms.argmax())
        raise InputError(f"row {row} is longer than {_LONGEST:g}, too long to square: rescale it")
    priorities = uniform(block, request.seed)
    priorities[(norms == 0) | (priorities > request.cutoff)] = np.inf
    return Survey(
        int(np.count_nonzero(norms)),
        float(norms.sum()),
        float(norms @ norms),
        (float(norms.max()), block.start + int(norms.argmax())),
        gram(block.rows) if request.tall else 0.0,
        draw(block.rows, priorities, request.size),
    )


def merge_surveys(parts: Sequence[Survey]) -> Survey:
    counts, norms, squares, longest, grams, samples, _ = zip(*parts, strict=True)
    return Survey(
        add(counts), add(norms), add(squares), max(longest), add(grams), merge_draws(samples)
    )


def finish_wide_survey(size: int, survey: Survey) -> Survey:
    """Factorise wide data, whose sample is all of it, on the worker that holds it."""
    if not survey.n_samples:
        return survey
    _, priorities, rows = survey.sample
    sample = Draw(size, priorities[:size], rows[:size])
    return survey._replace(sample=sample, space=wide_row_space(rows))


def gram_block(block: Block, directions: np.ndarray | None) -> np.ndarray:
    return gram(block.rows, directions)


def power_block(block: Block, directions: np.ndarray) -> np.ndarray:
    return power_step(block.rows, directions)


def reduce_block(block: Block, request: tuple[np.ndarray, float, bool]) -> np.ndarray:
    return reduce_rows(block.rows, *request)


def sweep_block(block: Block, frame: Frame) -> Sums:
    return sweep(block.rows, frame)


def alm_block(
    block: Block, old: tuple[np.ndarray, ...] | None, setting: alm.Setting, step: alm.Step
) -> alm.Iterate:
    return alm.update(block.rows, alm.Iterate(*old) if old else None, setting, step)


def tally_block(block: Block, mu: float) -> alm.Tally:
    return alm.tally(alm.Iterate(*block.views[1:]), mu)


def evidence_block(block: Block, setting: alm.Setting) -> alm.Evidence:
    return alm.evidence(block.rows, alm.Iterate(*block.views[1:]), setting)


class LandmarkRequest(NamedTuple):
    coder: Coder
    bar: Bar
    mean_leverage: float
    cutoff: float  # no row of a greater priority will be needed
    size: int
    seed: int


def landmarks_block(block: Block, request: LandmarkRequest) -> Draw:
    """Inliers, drawn half uniformly and half by leverage, which gives small clusters their say."""
    leverage = np.empty(len(block.rows))
    dtype = working_dtype(block.rows.dtype, request.coder.unit)
    projection = (request.coder.projection / np.sqrt(request.mean_leverage)).astype(dtype)
    for span, tile in tiles(block.rows, dtype):
        embedding = tile @ projection
        leverage[span] = np.vecdot(embedding, embedding)
    priorities = 2 * uniform(block, request.seed) / (1 + leverage)
    near = np.flatnonzero((priorities < request.cutoff) & (leverage > 0))
    rows, priorities = block.rows[near], priorities[near]
    threshold, lone_length = request.bar
    priorities[request.coder.outlier_scores(rows, lone_length) > threshold] = np.inf
    return draw(rows, priorities, request.size)
