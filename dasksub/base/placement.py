"""Where a scorer lives during a job: whole on each worker, or in shards across them."""

from dataclasses import replace

from dasksub.base.ranks import RUN_BYTES, Ranking
from dasksub.base.scorer import Scorer
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs
from dasksub.engine.shards import Shards, fits_each


def scoring_needs(scorer: Scorer) -> Needs:
    """Beyond the scorer itself and its results."""
    return Needs(
        task=scorer.task_bytes + RUN_BYTES,
        row=32,
        operations=scorer.operations,
        sparse=scorer.takes_sparse,
    )


def place_scorer(
    engine: Engine, ranking: Ranking, needs: Needs
) -> tuple[Ranking, Needs, Shards | None]:
    if not engine.runner.remote:
        return ranking, needs, None
    scorer = ranking.scorer
    workers = engine.runner.workers(scorer.nbytes)
    if fits_each(workers, scorer.nbytes, needs.task) or not (division := scorer.divide()):
        shared = scorer.nbytes // min(worker.threads for worker in workers)
        return ranking, replace(needs, task=needs.task + shared), None
    mask = ranking.mask
    if mask and mask.leaves_gaps:  # a step that hands its NaN on would take them to the shards
        mask = replace(mask, missing="skip")
    shards = Shards(engine, division, workers, mask)
    ranking = ranking._replace(scorer=scorer.in_shards(), in_shards=True)
    return ranking, replace(needs, task=shards.task_bytes), shards
