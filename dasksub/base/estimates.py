"""What a job would need, worked out by the engine's own planner without reading the samples."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

import dasksub
from dasksub.base.apply import with_results
from dasksub.base.model import Footprint
from dasksub.base.placement import scoring_needs
from dasksub.base.scoring import open_model, result_columns
from dasksub.data.inputs import Reading
from dasksub.data.location import PathLike
from dasksub.engine.plan import LIBRARY_BYTES, Plan, Worker, plan_blocks
from dasksub.errors import InputError, NotEnoughMemoryError
from dasksub.report import Bytes

# A process that has been at work for a while holds more than its libraries.
_PROCESS_BYTES = LIBRARY_BYTES + (50 << 20)
# The driver also has scikit-learn and xarray, and the working arrays of its own algebra.
_DRIVER_BYTES = 600 << 20
# The memory limits that are tried, in steps of 64 MiB up to 64 TiB.
_LIMITS = range(64 << 20, 1 << 46, 64 << 20)


_FITS = {
    "lrr": "LRR",
    "crc": "CRC",
    "abscrc": "AbsCRC",
    "dsl": "DSL",
    "srmp": "SRMPClassifier",
    "cluster": "SRMPClustering",
    "2dlpp": "TwoDLPP",
}


def estimate(
    data: Any,
    job: str,
    *,
    model: PathLike | None = None,
    workers: int = 1,
    threads: int = 1,
    memory_limit: int | None = None,
    **reading: Unpack[Reading],
) -> dict[str, Any]:
    """The memory and passes of a job with default options, on workers of `threads` threads each.

    With a `memory_limit` in bytes, the plan is for such workers, or is refused as the job would be.
    """
    if (job == "score") != (model is not None):
        raise InputError("--job score needs a --model, and no other job takes one")
    sources, needs, passes, caches = (
        _score(data, model, threads, reading)
        if model
        else getattr(dasksub, _FITS[job])()._footprint(data, **reading)
    )
    row_bytes = sum(source.row_bytes for source in sources)

    def plan_for(limit: int) -> Plan:
        cluster = [Worker("a worker", threads, limit, _PROCESS_BYTES)] * workers
        return plan_blocks(sources, needs, cluster, cache=False)

    def kept_share(plan: Plan) -> float:
        kept = sum(room // (plan.block_rows * row_bytes) for room in plan.cache_bytes)
        return min(1.0, kept / plan.n_blocks)

    def least_limit(good: Callable[[Plan], bool]) -> int:
        def enough(limit: int) -> bool:
            try:
                return good(plan_for(limit))
            except NotEnoughMemoryError:
                return False

        return _LIMITS[min(bisect_left(_LIMITS, True, key=enough), len(_LIMITS) - 1)]

    ample = plan_for(_LIMITS[-1])
    usual = least_limit(lambda plan: plan.block_rows == ample.block_rows)
    plan = plan_for(memory_limit or usual)
    facts = {
        "job": f"{job}, on {workers} worker(s) of {threads} thread(s)",
        "passes": passes,
        "blocks": f"{plan.n_blocks} of {plan.block_rows} rows",
        "worker memory": Bytes(usual),
        "least worker memory": Bytes(least_limit(lambda _: True)),
    }
    if caches:
        keeping = max(usual, least_limit(lambda plan: kept_share(plan) == 1))
        facts["worker memory to read once"] = Bytes(keeping)
        if memory_limit:
            facts["data kept in memory"] = f"{math.floor(100 * kept_share(plan))}%"
    return facts | {"driver memory": Bytes(_DRIVER_BYTES + needs.driver)}


def _score(data: Any, path: PathLike, threads: int, reading: Reading) -> Footprint:
    model = open_model(path, None, reading.get("storage_options"))
    scorer, labels = model._scorer(), getattr(model, "classes_", np.zeros(0, np.int32))
    needs = with_results(
        scoring_needs(scorer), result_columns(labels.dtype, scorer.extras, None), 0
    )
    whole = replace(needs, task=needs.task + scorer.nbytes // threads, driver=2 * scorer.nbytes)
    return Footprint(model._open_queries(data, **reading), whole, "1")
