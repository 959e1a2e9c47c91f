"""LRR's first pass: the rows' lengths, their Gram matrix, and a sample of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.engine.kernels import Block, Reduction, add
from dasksub.engine.sampling import Draw, Lottery, draw_block, merge_draws
from dasksub.errors import InputError
from dasksub.linalg.dense import row_norms
from dasksub.linalg.rowspace import RowSpace, gram, wide_row_space

# Squares of lengths, summed over the samples, must stay within float64.
_LONGEST = 1e140


class Questions(NamedTuple):
    route: str  # as `budget.route_of` gives it
    lottery: Lottery  # for wide data, of every row
    sample_size: int


class Survey(NamedTuple):
    """All-zero rows add nothing to the problem, so they are not counted."""

    n_samples: int
    total_norm: float
    total_square: float
    longest: tuple[float, int]  # a length, and its row
    gram: np.ndarray | float  # 0 unless the data is tall
    sample: Draw
    space: RowSpace | None = None


def survey_block(block: Block, questions: Questions) -> Survey:
    with np.errstate(over="ignore"):
        norms = row_norms(block.rows)
    if norms.max() > _LONGEST:
        row = block.numbers[norms.argmax()]
        raise InputError(f"row {row} is longer than {_LONGEST:g}, too long to square: rescale it")
    return Survey(
        int(np.count_nonzero(norms)),
        float(norms.sum()),
        float(norms @ norms),
        (float(norms.max()), int(block.numbers[norms.argmax()])),
        gram(block.rows) if questions.route == "tall" else 0.0,
        draw_block(block, questions.lottery, norms > 0),
    )


def merge_surveys(parts: Sequence[Survey]) -> Survey:
    counts, norms, squares, longest, grams, samples, _ = zip(*parts, strict=True)
    return Survey(
        add(counts), add(norms), add(squares), max(longest), add(grams), merge_draws(samples)
    )


def factorise_wide(survey: Survey, questions: Questions) -> Survey:
    """Wide data, whose draw is all of it, is factorised on the worker that holds it."""
    if not survey.n_samples:
        return survey
    size, (_, priorities, rows) = questions.sample_size, survey.sample
    sample = Draw(size, priorities[:size], rows[:size])
    return survey._replace(sample=sample, space=wide_row_space(rows))


SURVEY = Reduction("survey", survey_block, merge_surveys)
WIDE_SURVEY = SURVEY._replace(finalize=factorise_wide)
