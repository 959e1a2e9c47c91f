"""What a job would need, worked out by the engine's own planner without reading the samples."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Unpack

import numpy as np

import dasksub
from dasksub.data.inputs import Reading, open_samples
from dasksub.data.labels import open_labels
from dasksub.data.location import PathLike
from dasksub.data.source import Source
from dasksub.data.views import open_views
from dasksub.engine.plan import LIBRARY_BYTES, Needs, Plan, Worker, plan_blocks
from dasksub.errors import InputError, NotEnoughMemoryError
from dasksub.report import Bytes

# A process that has been at work for a while holds more than its libraries.
_PROCESS_BYTES = LIBRARY_BYTES + (50 << 20)
# The driver also has scikit-learn and xarray, and the working arrays of its own algebra.
_DRIVER_BYTES = 600 << 20
# The memory limits that are tried, in steps of 64 MiB up to 64 TiB.
_LIMITS = range(64 << 20, 1 << 46, 64 << 20)


class Job(NamedTuple):
    sources: Sequence[Source]
    needs: Needs
    passes: str
    caches: bool = False  # whether it keeps blocks between passes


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
        _score(data, model, threads, reading) if model else _FITS[job](data, reading)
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


def _lrr(data: Any, reading: Reading) -> Job:
    from dasksub.lowrank.budget import fit_needs

    source = open_samples(data, **reading)
    needs = fit_needs(source, source, None, affine=False, keeps_results=False)
    return Job([source], needs, "3, and the solver's: usually 2 to 10", caches=True)


def _classifier(name: str) -> Callable[[Any, Reading], Job]:
    def fit(data: Any, reading: Reading) -> Job:
        from dasksub.classify.job import memory_needs

        source = open_samples(data, **reading)
        labels = open_labels(None, source, data, **reading)
        layout = getattr(dasksub, name)()._layout(labels, source.n_features)
        passes = "1 or 2, or more if the classes' sums do not fit a worker at once"
        return Job([source], memory_needs(source, layout), passes)

    return fit


def _srmp(data: Any, reading: Reading) -> Job:
    from dasksub.pursuit.atoms import memory_needs

    views = open_views(data, **reading)
    return Job(views.sources, memory_needs(views), "1")


def _cluster(data: Any, reading: Reading) -> Job:
    from dasksub.pursuit.clustering import memory_needs
    from dasksub.pursuit.landmarks import landmark_count

    views = open_views(data, **reading)
    return Job(views.sources, memory_needs(views, landmark_count(views, None, None), False), "2")


def _two_dlpp(data: Any, reading: Reading) -> Job:
    source = open_samples(data, **reading)
    passes = "4 to 6, and 2 over pairs of blocks"
    return Job([source], dasksub.TwoDLPP().memory_needs(source), passes)


def _score(data: Any, path: PathLike, threads: int, reading: Reading) -> Job:
    from dasksub.scoring.job import open_model, result_columns
    from dasksub.scoring.placement import memory_needs

    model = open_model(path, None, reading.get("storage_options"))
    scorer, labels = model._scorer(), getattr(model, "classes_", np.zeros(0, np.int32))
    needs = memory_needs(scorer, result_columns(labels.dtype, None))
    whole = replace(needs, task=needs.task + scorer.nbytes // threads, driver=2 * scorer.nbytes)
    return Job(model._open_views(data, **reading), whole, "1")


_FITS = {
    "lrr": _lrr,
    "crc": _classifier("CRC"),
    "abscrc": _classifier("AbsCRC"),
    "dsl": _classifier("DSL"),
    "srmp": _srmp,
    "cluster": _cluster,
    "2dlpp": _two_dlpp,
}
