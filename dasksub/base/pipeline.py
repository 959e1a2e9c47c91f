"""A scikit-learn `Pipeline` as one model, which takes a block through all its steps."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from dasksub.base import ranks
from dasksub.base.foreign import Foreign
from dasksub.base.model import Model
from dasksub.base.records import is_plain_step
from dasksub.base.scorer import Scorer
from dasksub.base.transformer import Transformer
from dasksub.data.inputs import Reading
from dasksub.data.source import Source
from dasksub.engine.kernels import Block, Division, Results, Step
from dasksub.engine.mask import Mask
from dasksub.errors import InputError
from dasksub.linalg.dense import tiles

# Features are made for runs of rows, so that their memory does not grow with the block.
_RUN_VALUES = 1 << 21


@dataclass(frozen=True)
class Chain(Transformer):
    steps: tuple[Transformer, ...]
    masks: tuple[Mask, ...]  # of each step after the first

    @property
    def n_outputs(self) -> int:
        return self.steps[-1].n_outputs

    @property
    def takes_sparse(self) -> bool:
        return self.steps[0].takes_sparse

    def dtype_for(self, given: np.dtype) -> np.dtype:
        for step in self.steps:
            given = step.dtype_for(given)
        return given

    def features(self, rows: Any) -> np.ndarray:
        """A row that some step cannot be given goes no further, and its features are NaN."""
        return self.features_of(Block(0, (rows,)))

    def features_of(self, block: Block) -> np.ndarray:
        """The same, for the rows of the store that a block spans."""
        for step, mask in zip(self.steps, (None, *self.masks), strict=True):
            block = mask.apply(block) if mask else block
            if not block.n_rows:
                return block.spread(np.empty((0, max(1, self.n_outputs))), np.nan)
            block = block.holding(step.features(block.rows))
        return block.spread(block.rows, np.nan)


@dataclass(frozen=True)
class ChainScorer(Scorer):
    """`rank_features` ranks with `last`, which alone can give the `extras`."""

    chain: Chain
    last: Scorer
    last_mask: Mask

    @property
    def n_classes(self) -> int:
        return self.last.n_classes

    @property
    def takes_sparse(self) -> bool:
        return self.chain.takes_sparse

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
        runs = tiles(views[0], size=self._run_rows, sparse=True)
        return np.concatenate([self.last.scores(self.chain.features(run)) for _, run in runs])

    @property
    def extras(self) -> Mapping[str, type]:
        return self.last.extras

    def divide(self) -> Division | None:
        if (division := self.last.divide()) is None:
            return None

        def after(step: Step) -> Step:
            return partial(_on_features, self.chain, step)

        stages = [stage._replace(prepare=after(stage.prepare)) for stage in division.stages]
        return Division(stages, after(division.finish), division.row_bytes + 8 * self._widest)

    def in_shards(self) -> Scorer:
        return self.last.in_shards()

    @property
    def _widest(self) -> int:
        return max(1, *(step.n_outputs for step in self.chain.steps))

    @property
    def _run_rows(self) -> int:
        return max(1024, _RUN_VALUES // self._widest)


def rank_features(block: Block, ranking: ranks.Ranking) -> Results:
    """`rank_block`, where a pipeline's query is valid if its features are: a step may fill gaps."""
    if not isinstance(scorer := ranking.scorer, ChainScorer):
        return ranks.rank_block(block, ranking)
    last, runs = ranking._replace(scorer=scorer.last, mask=scorer.last_mask), []
    for span, rows in tiles(block.rows, size=scorer._run_rows, sparse=True):
        run = Block(block.start + span.start, (rows,))
        features = scorer.chain.features_of(ranking.mask.apply(run) if ranking.mask else run)
        runs.append(ranks.rank_block(run.holding(features), last))
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}


def _on_features(chain: Chain, step: Step, rows: np.ndarray, earlier: Any) -> Any:
    return step(chain.features(rows), earlier)


class Composed(Model):
    """Two or more fitted steps, each of which takes the features of the one before."""

    def __init__(self, steps: list[Model]) -> None:
        self.steps = steps

    @property
    def classes_(self) -> np.ndarray:
        return self.steps[-1].classes_

    def summary(self) -> dict[str, Any]:
        names = ", ".join(map(_name_of, self.steps))
        return {"steps": names, **self.steps[-1].summary(), **self.steps[0].summary()}

    def _open_queries(self, X: Any, **reading: Unpack[Reading]) -> Sequence[Source]:
        return self.steps[0]._open_queries(X, **reading)

    def _mask(self) -> Mask:
        return self.steps[0]._mask()

    def _transformer(self) -> Chain:
        return self._chain(len(self.steps))

    def _scorer(self) -> ChainScorer:
        chain, last = self._chain(len(self.steps) - 1), self.steps[-1]
        return ChainScorer(chain, last._scorer(), last._mask().forgiving)

    def _identity(self) -> Any:
        *makers, last = self.steps
        chain = [s._identity() if isinstance(s, Foreign) else s._transformer() for s in makers]
        return chain, last._identity(), [step._mask().forgiving for step in self.steps[1:]]

    def _chain(self, length: int) -> Chain:
        masks = tuple(step._mask().forgiving for step in self.steps[1:length])
        chain = Chain(tuple(step._transformer() for step in self.steps[:length]), masks)
        for before, step in zip(chain.steps, self.steps[1:], strict=False):
            if step.n_features_in_ not in (0, before.n_outputs):
                raise InputError(
                    f"the pipeline's {_name_of(step)} was fitted on {step.n_features_in_} "
                    f"features, but the step before it gives {before.n_outputs}"
                )
        return chain


def as_model(model: Any) -> Model:
    """A fitted dasksub estimator as it is, or a fitted scikit-learn one or pipeline as a model."""
    if isinstance(model, Composed | Foreign):
        return model
    steps = list(_steps(model))
    if not steps:
        raise InputError("the pipeline has no steps")
    for step in steps:
        if not hasattr(step, "fit"):
            raise InputError(
                f"{type(step).__name__} is not a dasksub estimator, a scikit-learn one or a "
                "pipeline of those"
            )
        # scikit-learn asks this of a pipeline's last step alone, so others may keep no state.
        if step is steps[-1] or isinstance(step, Model) or is_plain_step(step):
            check_is_fitted(step)
    last = steps[-1]
    widths = [getattr(step, "n_features_in_", 0) for step in steps[1:]]
    widths.append(getattr(last, "n_components_", getattr(last, "n_features_in_", 0)))
    models = [
        step if isinstance(step, Model) else Foreign(step, width)
        for step, width in zip(steps, widths, strict=True)
    ]
    return models[0] if len(models) == 1 else Composed(models)


def _name_of(step: Model) -> str:
    return step.name if isinstance(step, Foreign) else type(step).__name__


def _steps(model: Any) -> Iterator[Any]:
    model = getattr(model, "best_estimator_", model)  # of a search
    if not isinstance(model, Pipeline):
        yield model
        return
    for _, step in model.steps:
        if step not in (None, "passthrough"):
            yield from _steps(step)
