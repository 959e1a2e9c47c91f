"""A scikit-learn `Pipeline` of dasksub steps as one model, which takes a block through them all."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dasksub.base.model import Model
from dasksub.base.scorer import Ranked, Scorer, Scores
from dasksub.base.transformer import Transformer
from dasksub.data.inputs import Reading
from dasksub.data.source import Source
from dasksub.engine.kernels import Division, Step
from dasksub.errors import InputError
from dasksub.linalg.dense import tiles

# Features are made for runs of rows, so that their memory does not grow with the block.
_RUN_VALUES = 1 << 21


@dataclass(frozen=True)
class Chain(Transformer):
    steps: tuple[Transformer, ...]

    @property
    def n_outputs(self) -> int:
        return self.steps[-1].n_outputs

    def dtype_for(self, given: np.dtype) -> np.dtype:
        for step in self.steps:
            given = step.dtype_for(given)
        return given

    def features(self, rows: np.ndarray) -> np.ndarray:
        for step in self.steps:
            rows = step.features(rows)
        return rows


@dataclass(frozen=True)
class ChainScorer(Scorer):
    chain: Chain
    last: Scorer

    @property
    def n_classes(self) -> int:
        return self.last.n_classes

    @property
    def nbytes(self) -> int:
        return self.last.nbytes

    @property
    def operations(self) -> int:
        return self.last.operations

    @property
    def task_bytes(self) -> int:
        return self.last.task_bytes + 16 * self._run_rows * self._widest

    def scores(self, *views: np.ndarray) -> np.ndarray:
        runs = tiles(views[0], size=self._run_rows)
        return np.concatenate([self.last.scores(self.chain.features(run)) for _, run in runs])

    @property
    def extras(self) -> Mapping[str, type]:
        return self.last.extras

    def rank(self, depth: int, *views: np.ndarray) -> Ranked:
        runs = tiles(views[0], size=self._run_rows)
        return Ranked.join([self.last.rank(depth, self.chain.features(run)) for _, run in runs])

    @property
    def measures_fit(self) -> bool:
        return self.last.measures_fit

    def scores_and_fits(self, *views: np.ndarray) -> Scores:
        runs = tiles(views[0], size=self._run_rows)
        return Scores.join([self.last.scores_and_fits(self.chain.features(r)) for _, r in runs])

    def divide(self) -> Division | None:
        if (division := self.last.divide()) is None:
            return None

        def after(step: Step) -> Step:
            return partial(_on_features, self.chain, step)

        stages = [stage._replace(prepare=after(stage.prepare)) for stage in division.stages]
        return Division(stages, after(division.finish), division.row_bytes + 8 * self._widest)

    @property
    def _widest(self) -> int:
        return max(step.n_outputs for step in self.chain.steps)

    @property
    def _run_rows(self) -> int:
        return max(1024, _RUN_VALUES // self._widest)


def _on_features(chain: Chain, step: Step, rows: np.ndarray, earlier: Any) -> Any:
    return step(chain.features(rows), earlier)


class Composed(Model):
    """Two or more fitted steps, each of which takes the features of the one before."""

    def __init__(self, steps: list[Model]) -> None:
        self.steps = steps

    @property
    def classes_(self) -> np.ndarray:
        return self.steps[-1].classes_

    @property
    def calibration_(self) -> Any:
        return getattr(self.steps[-1], "calibration_", None)

    def summary(self) -> dict[str, Any]:
        names = ", ".join(type(step).__name__ for step in self.steps)
        return {"steps": names, **self.steps[-1].summary(), **self.steps[0].summary()}

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        return self.steps[0]._open_queries(X, **reading)

    def _transformer(self) -> Chain:
        return self._chain(len(self.steps))

    def _scorer(self) -> ChainScorer:
        return ChainScorer(self._chain(len(self.steps) - 1), self.steps[-1]._scorer())

    def _identity(self) -> Any:
        return [self._chain(len(self.steps) - 1), self.steps[-1]._identity()]

    def _chain(self, length: int) -> Chain:
        chain = Chain(tuple(step._transformer() for step in self.steps[:length]))
        for before, step in zip(chain.steps, self.steps[1:], strict=False):
            if before.n_outputs != step.n_features_in_:
                raise InputError(
                    f"the pipeline's {type(step).__name__} was fitted on {step.n_features_in_} "
                    f"features, but the step before it gives {before.n_outputs}"
                )
        return chain


def as_model(model: Any) -> Model:
    """A fitted dasksub estimator as it is, or a fitted pipeline of them as one."""
    steps = list(_steps(model))
    if not steps:
        raise InputError("the pipeline has no steps")
    for step in steps:
        if not isinstance(step, Model):
            raise InputError(
                f"{type(step).__name__} is not a dasksub estimator, and only those and pipelines "
                "of them can be saved or run on the workers"
            )
        check_is_fitted(step)
    return steps[0] if len(steps) == 1 else Composed(steps)


def _steps(model: Any) -> Iterator[Any]:
    if not isinstance(model, Pipeline):
        yield model
        return
    for _, step in model.steps:
        if step not in (None, "passthrough"):
            yield from _steps(step)
