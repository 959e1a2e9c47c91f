"""What the workers compute from one block in each of LRR's passes over the data."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.engine.blocks import Block, Results, add
from dasksub.engine.sampling import Draw, draw, merge_draws, uniform
from dasksub.errors import InputError
from dasksub.linalg.dense import row_norms, tiles
from dasksub.linalg.rowspace import RowSpace, gram, wide_row_space
from dasksub.lowrank.factor import Coder
from dasksub.lowrank.labeller import Labeller
from dasksub.lowrank.sweep import Frame, Sums, sweep

# Squares of lengths, summed over the samples, must stay within float64.
_LONGEST = 1e140


class SurveyRequest(NamedTuple):
    tall: bool
    size: int  # of the sample
    seed: int


class Survey(NamedTuple):
    """The first pass. All-zero rows add nothing to the problem, so they are not counted."""

    n_samples: int
    total_norm: float
    gram: np.ndarray | float  # 0 for wide data
    sample: Draw
    space: RowSpace | None = None


def survey_block(block: Block, request: SurveyRequest) -> Survey:
    with np.errstate(over="ignore"):
        norms = row_norms(block.rows)
    if norms.max() > _LONGEST:
        row = block.start + int(norms.argmax())
        raise InputError(f"row {row} is longer than {_LONGEST:g}, too long to square: rescale it")
    priorities = np.where(norms > 0, uniform(block, request.seed), np.inf)
    return Survey(
        int(np.count_nonzero(norms)),
        float(norms.sum()),
        gram(block.rows) if request.tall else 0.0,
        draw(block.rows, priorities, request.size),
    )


def merge_surveys(parts: Sequence[Survey]) -> Survey:
    counts, norms, grams, samples, _ = zip(*parts, strict=True)
    return Survey(add(counts), add(norms), add(grams), merge_draws(samples))


def finish_wide_survey(size: int, survey: Survey) -> Survey:
    """Factorise wide data, whose sample is all of it, on the worker that holds it."""
    if not survey.n_samples:
        return survey
    _, priorities, rows = survey.sample
    sample = Draw(size, priorities[:size], rows[:size])
    return survey._replace(sample=sample, space=wide_row_space(rows))


def gram_block(block: Block, directions: np.ndarray) -> np.ndarray:
    return gram(block.rows, directions)


def coordinates_block(block: Block, axes: np.ndarray) -> np.ndarray:
    return np.concatenate([tile @ axes for _, tile in tiles(block.rows, np.float64)])


def sweep_block(block: Block, frame: Frame) -> Sums:
    return sweep(block.rows, frame)


class LandmarkRequest(NamedTuple):
    coder: Coder
    threshold: float
    mean_leverage: float
    cutoff: float  # no row of a greater priority will be needed
    size: int
    seed: int


def landmarks_block(block: Block, request: LandmarkRequest) -> Draw:
    """Inliers, drawn half uniformly and half by leverage, which gives small clusters their say."""
    leverage = np.empty(len(block.rows))
    dtype = request.coder.cheapest_dtype(block.rows.dtype)
    projection = (request.coder.projection / np.sqrt(request.mean_leverage)).astype(dtype)
    for span, tile in tiles(block.rows, dtype):
        embedding = tile @ projection
        leverage[span] = np.vecdot(embedding, embedding)
    priorities = 2 * uniform(block, request.seed) / (1 + leverage)
    near = np.flatnonzero((priorities < request.cutoff) & (leverage > 0))
    rows, priorities = block.rows[near], priorities[near]
    priorities[request.coder.error_norms(rows) > request.threshold] = np.inf
    return draw(rows, priorities, request.size)


class Judge(NamedTuple):
    coder: Coder
    threshold: float
    labeller: Labeller | None  # None when Z is zero, and nothing tells samples apart


def label_block(block: Block, labeller: Labeller | None) -> Results:
    labels = np.zeros(len(block.rows), np.int32)
    if labeller is not None:
        for start in range(0, len(labels), 4096):
            labels[start : start + 4096] = labeller.assign(block.rows[start : start + 4096])
    # All-zero rows lie in every subspace. Few rows even begin with a zero, so test those alone.
    suspects = np.flatnonzero(block.rows[:, 0] == 0)
    labels[suspects[~block.rows[suspects].any(axis=1)]] = -1
    return {"label": labels}


def score_block(block: Block, coder: Coder) -> Results:
    return {"outlier_score": coder.error_norms(block.rows)}


def judge_block(block: Block, judge: Judge) -> Results:
    scores = judge.coder.error_norms(block.rows)
    labels = label_block(block, judge.labeller)
    return {**labels, "outlier_score": scores, "outlier": scores > judge.threshold}


def embed_block(block: Block, projection: np.ndarray) -> Results:
    embedding = coordinates_block(block, projection)
    return {"embedding": embedding / np.maximum(row_norms(embedding), 1e-300)[:, None]}


def decompose_block(block: Block, state: tuple[Coder, tuple[int, ...]]) -> Results:
    coder, sample_shape = state
    right = coder.codes(block.rows)
    clean = coder.clean(right)
    return {
        "clean": clean.reshape(-1, *sample_shape),
        "error": (block.rows - clean).reshape(-1, *sample_shape),
        "left": coordinates_block(block, coder.projection),
        "right": right,
    }
