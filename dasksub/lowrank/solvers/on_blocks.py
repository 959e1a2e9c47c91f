"""Each of LRR's solvers, run on a job's blocks."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dasksub.engine.blocks import Blocks
from dasksub.engine.iterates import BlockIterates
from dasksub.errors import InputError
from dasksub.linalg.dense import eigh_descending
from dasksub.linalg.rowspace import GRAM, RowSpace, coordinates_block
from dasksub.lowrank.settings import Settings
from dasksub.lowrank.solvers import alm, factored
from dasksub.lowrank.solvers.factor import Factor, Solution
from dasksub.lowrank.solvers.factored import Report
from dasksub.lowrank.solvers.problem import Problem
from dasksub.lowrank.solvers.sample import Sample
from dasksub.lowrank.solvers.sweep import SWEEP

# Solving on the sample first pays once the data is this many times larger.
_WARM_START_RATIO = 10
# What a dictionary may miss of clean data, as a share of its norm: about float32's rounding.
_CLEAN_MISFIT = 1e-6
# In place of a shift of zero, as a share of the smallest squared singular value.
_NO_SHIFT = 1e-12


def solve(
    blocks: Blocks, sample: Sample, settings: Settings, lam: float, start: Factor | None
) -> Solution:
    def report(n_passes: int, gap: float) -> None:
        share = math.log(max(gap, settings.tol)) / math.log(settings.tol)
        blocks.engine.progress.step(f"pass {n_passes}, gap {gap:.1e}", share)

    blocks.engine.progress.step("solving", 0)
    if settings.method == "factored":
        return _by_factor(blocks, sample, settings, lam, start, report)
    if settings.method == "gram":
        return _from_gram(blocks, sample, settings, lam)
    return _by_multipliers(blocks, sample, settings, lam, report)


def convert_lam(sample: Sample, lam: float, error: str) -> float:
    """The price for another norm that leaves about the same errors as `lam` does for l21."""
    if error == "fro":
        return 1 / (2 * _typical_shift(sample, lam, "l21"))
    return lam / math.sqrt(len(sample.space.basis)) if error == "l1" else lam


def _typical_shift(sample: Sample, lam: float, error: str) -> float:
    """A typical error over its multiplier, in the data's squared units."""
    if error == "fro":
        return 1 / (2 * lam)
    lam *= math.sqrt(len(sample.space.basis)) if error == "l1" else 1
    shift = sample.problem.equal_shift_solution(lam)[1] * sample.unit / lam
    # With no error to go by, the weakest direction sets the scale.
    return shift or 0.1 * float(sample.space.scales[-1]) ** 2


def _coordinates(blocks: Blocks, sample: Sample, reused: bool) -> Blocks | None:
    """The samples in the dictionary's row space, if they must be or are cheaper to sweep so."""
    space, with_rest = sample.space, sample.atoms != "same"
    worth_keeping = reused and (with_rest or space.rank < len(space.basis) / 2)
    if not worth_keeping and not with_rest:
        return None
    reduced = blocks.derive(coordinates_block, (space.basis, sample.unit, with_rest))
    kept = reduced.cached(8 * (space.rank + 1)) if worth_keeping else None
    return kept or (reduced if with_rest else None)


def _by_factor(
    blocks: Blocks,
    sample: Sample,
    settings: Settings,
    lam: float,
    start: Factor | None,
    report: Report,
) -> Solution:
    if sample.n_samples > _WARM_START_RATIO * sample.rows.shape[0]:
        start = sample.solve(lam, 3e-2, start).factor
    reduced = _coordinates(blocks, sample, reused=True)
    sweep = partial((reduced or blocks).reduce, SWEEP)
    coverage = None if sample.atoms == "same" else sample.problem.coverage
    problem = Problem(sample.space, sample.n_samples, sample.unit, sweep, bool(reduced), coverage)
    return factored.solve(
        problem, lam, settings.tol, start=start, max_passes=settings.pass_limit, report=report
    )


@dataclass
class _OnBlocks:
    """ALM's iterates, kept beside their blocks."""

    carried: BlockIterates
    constants: Any  # shared with the workers

    def advance(self, step: alm.Step, next_mu: float) -> alm.StepSums:
        self.carried.step(alm.update_block, self.constants, step)
        return self.carried.reduce(alm.STEP_SUMS, next_mu)

    def evidence(self) -> alm.Evidence:
        return self.carried.reduce(alm.EVIDENCE, self.constants)


def _by_multipliers(
    blocks: Blocks, sample: Sample, settings: Settings, lam: float, report: Report
) -> Solution:
    constants = alm.constants_of(sample.space, lam, settings.error)
    schedule, tol = alm.PAPER, None
    if settings.method == "admm":
        schedule, tol = alm.steady(_typical_shift(sample, lam, settings.error)), settings.tol
    with BlockIterates(blocks) as carried:
        iterates = _OnBlocks(carried, blocks.engine.share(constants))
        outcome = alm.solve(iterates, constants, schedule, tol, settings.pass_limit, report)
    return _solution(sample, lam, settings.error, outcome)


def _from_gram(blocks: Blocks, sample: Sample, settings: Settings, lam: float) -> Solution:
    """Clean data, and dense noise. Both depend on the samples only through their Gram matrix."""
    space, no_passes = sample.space, np.zeros(0)
    squares = space.scales**2
    shift = _NO_SHIFT * squares[-1] if lam == math.inf else 1 / (2 * lam)
    gram = np.diag(np.append(squares, 0))
    if reduced := _coordinates(blocks, sample, reused=False):
        gram = reduced.reduce(GRAM) * sample.unit**2

    if lam == math.inf:  # Z = A⁺X
        misfit = math.sqrt(gram[-1, -1] / np.trace(gram))
        if misfit > _CLEAN_MISFIT:
            raise InputError(
                f"lam=inf needs the dictionary to span the data, but {misfit:.2g} of the data's "
                "norm lies outside it: give a finite lam"
            )
        weights, directions = eigh_descending(gram[:-1, :-1] / np.outer(space.scales, space.scales))
        weights = np.sqrt(weights[weights > _CLEAN_MISFIT**2 * weights[0]])
        L = directions[:, : len(weights)] * np.sqrt(weights)
        outcome = alm.Outcome(L, float(weights.sum()), True, no_passes)
    elif sample.atoms != "separate":  # each singular value is shrunk on its own
        weights = np.maximum(1 - shift / squares, 0)
        objective = weights.sum() + lam * (squares @ (1 - weights) ** 2 + gram[-1, -1])
        L = np.diag(np.sqrt(weights))[:, weights > 0]
        outcome = alm.Outcome(L, float(objective), True, no_passes)
    else:  # any r + 1 rows with that Gram matrix stand in for the samples
        energies, axes = eigh_descending(gram)
        rows = (axes * np.sqrt(np.maximum(energies, 0))).T
        constants = alm.constants_of(
            RowSpace(np.eye(len(gram), space.rank), space.scales), lam, "fro"
        )
        iterates, schedule = alm.InMemory(rows, constants), alm.steady(shift)
        outcome = alm.solve(iterates, constants, schedule, settings.tol, settings.pass_limit)
        return replace(_solution(sample, lam, "fro", outcome), gaps=no_passes)
    return _solution(sample, 1 / (2 * shift), "fro", outcome)


def _solution(sample: Sample, lam: float, error: str, outcome: alm.Outcome) -> Solution:
    typical = _typical_shift(sample, lam, error) * lam / sample.unit
    # For l21 each sample finds its own shift, and this is only the least.
    shift = 1e-6 * typical if error == "l21" else typical
    embedding_shift = typical if sample.atoms == "separate" else None
    factor = Factor(lam, outcome.L, sample.space, sample.unit, shift, error, embedding_shift)
    gap = float(outcome.gaps[-1]) if len(outcome.gaps) else 0.0
    return Solution(factor, outcome.objective, gap, outcome.converged, outcome.gaps)
