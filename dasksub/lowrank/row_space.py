"""The dictionary reduction: the passes that turn the data into a row space and a sample."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dasksub.data.matrices import Matrix
from dasksub.data.source import Source
from dasksub.engine.blocks import Blocks
from dasksub.engine.core import Engine
from dasksub.engine.sampling import Lottery
from dasksub.errors import InputError
from dasksub.linalg.dense import row_norms
from dasksub.linalg.rowspace import (
    GRAM,
    POWER_STEP,
    RowSpace,
    leading_row_space,
    power_step,
    tall_row_space,
)
from dasksub.lowrank import budget
from dasksub.lowrank.lift import SPREAD, Lift, lift_block
from dasksub.lowrank.solvers.sample import Sample
from dasksub.lowrank.survey import SURVEY, WIDE_SURVEY, Questions, Survey

# One row may be this much longer than the median, and outweigh all the others by this much.
_MOST_LENGTH_RATIO, _MOST_TOTAL_RATIO = 1e6, 100
_FIRST_STEP_ROWS = 4000


class ReducedDictionary(NamedTuple):
    sample: Sample
    # A separate dictionary is scaled by this to the size of the data, so that Z's singular
    # values are near one. That divides Z, lam and the objective by it.
    atom_scale: float
    row_space_share: float  # of the dictionary's squared norm


def find_lift(blocks: Blocks) -> Lift:
    blocks.engine.progress.step("centring")
    return Lift.of(blocks.reduce(SPREAD))


def lifted(blocks: Blocks, lift: Lift | None) -> Blocks:
    return blocks if lift is None else blocks.derive(lift_block, lift)


def reduce_own(blocks: Blocks, max_rank: int | None, seed: int) -> ReducedDictionary:
    """The rows as their own dictionary. One pass, unless `max_rank` or the spectrum needs more."""
    source = blocks.engine.sources[0]
    blocks.engine.progress.step("finding the row space")
    route = budget.route_of(source, max_rank)
    found = _survey(blocks, route, seed)
    gram_along = partial(blocks.reduce, GRAM)
    rows, unit = found.sample.rows, found.total_norm / found.n_samples
    if route != "truncated":
        space = found.space or tall_row_space(np.asarray(found.gram), source.dtype, gram_along)
        return ReducedDictionary(Sample(rows, space, found.n_samples, found.total_norm), 1.0, 1.0)
    assert max_rank is not None
    power_along = partial(blocks.reduce, POWER_STEP)
    if budget.draw_gives_axes(source, blocks.sparse):
        power_along = partial(power_step, rows)
    space = leading_row_space(
        max_rank, rows[:_FIRST_STEP_ROWS], unit, seed, power_along, gram_along
    )
    share = min(1.0, float(np.sum(space.scales**2)) / found.total_square)
    blocks.engine.progress.note(f"{space.rank} axes hold {share:.2%} of the squared norm")
    return ReducedDictionary(
        Sample(rows, space, found.n_samples, found.total_norm, "truncated"), 1.0, share
    )


def reduce_separate(
    blocks: Blocks,
    dictionary: Source,
    lift: Lift | None,
    max_rank: int | None,
    seed: int,
    client: object,
) -> ReducedDictionary:
    """Only the dictionary's row space matters, so it is read here and not again."""
    try:
        with Engine(dictionary, client=client, title="LRR dictionary") as engine:
            needs = budget.reduction_needs(dictionary, max_rank, sparse=lift is None)
            atoms = engine.blocks(needs, mask=blocks.mask)
            atoms_sample, _, share = reduce_own(lifted(atoms, lift), max_rank, seed)
    except InputError as error:
        raise type(error)(f"in the dictionary, {error}") from None
    found = _survey(blocks, "truncated", seed)
    sample = Sample(found.sample.rows, atoms_sample.space, found.n_samples, found.total_norm)
    scale = sample.unit / atoms_sample.unit * (sample.n_samples / atoms_sample.n_samples) ** 0.5
    space = RowSpace(sample.space.basis, scale * sample.space.scales)
    return ReducedDictionary(replace(sample, space=space, atoms="separate"), scale, share)


def draw_rows(blocks: Blocks, seed: int) -> tuple[Matrix, int]:
    """The rows that a reduction would draw, and how many there are that are not zero."""
    found = _survey(blocks, "truncated", seed)
    return found.sample.rows, found.n_samples


def _survey(blocks: Blocks, route: str, seed: int) -> Survey:
    source = blocks.engine.sources[0]
    size, wide = budget.landmark_rows(source, blocks.sparse), route == "wide"
    wanted = source.n_rows if wide else size

    def survey_among(n_rows: int) -> Survey:
        questions = Questions(route, Lottery.among(n_rows, wanted, seed), size)
        return blocks.reduce(WIDE_SURVEY if wide else SURVEY, questions)

    found = survey_among(source.n_rows)
    if found.sample.rows.shape[0] < min(size, found.n_samples):  # many are zero or absent
        found = survey_among(found.n_samples)
    if not found.n_samples:
        raise InputError(f"every sample of {source.name} is zero")
    (longest, row), typical = found.longest, float(np.median(row_norms(found.sample.rows)))
    if longest > typical * min(_MOST_LENGTH_RATIO, _MOST_TOTAL_RATIO * found.n_samples):
        raise InputError(
            f"row {row} is {longest / typical:.1e} times as long as a typical row, which leaves "
            "no precision for the others. If it holds a fill value, remove it; or scale the rows"
        )
    return found
