"""Where a scorer lives during a job: whole on each worker, or in parts across them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from dasksub.data.columns import Column
from dasksub.engine import Block, Engine, Needs
from dasksub.engine.blocks import Results
from dasksub.engine.parts import Parts, fits_each
from dasksub.engine.resume import Mapped, map_missing, resumable_blocks
from dasksub.scorer import Scorer
from dasksub.scoring.passes import RUN_BYTES, AlreadyScored, Request


def memory_needs(scorer: Scorer, columns: Mapping[str, Column], n_kept: int = 0) -> Needs:
    """Beyond the scorer itself. `n_kept` rows of results come back to the driver."""
    row_bytes = sum(column.row_bytes for column in columns.values())
    return Needs(
        task=scorer.task_bytes + RUN_BYTES,
        row=2 * row_bytes + 32,
        driver=2 * n_kept * row_bytes,
        operations=scorer.operations,
        advice="Pass a Dask array to get a lazy result, or use dasksub.score" if n_kept else "",
    )


def score_blocks(
    engine: Engine,
    kernel: Callable[[Block, Any], Results],
    request: Request,
    columns: Mapping[str, Column],
    tally: Callable[[Results], int] | None = None,
) -> Mapped:
    """The kernel's columns for every row. With a `tally`, it is the kernel that checks for NaN."""
    scorer, n_rows = request.scorer, engine.sources[0].n_rows
    needs = memory_needs(scorer, columns, 0 if engine.output else n_rows)
    workers = engine.runner.workers(scorer.nbytes)
    division = None
    if engine.runner.remote and not fits_each(workers, scorer.nbytes, needs.task):
        division = scorer.divide()
    rows: int | None
    if division:
        parts = Parts(engine, division, workers)
        needs, rows = replace(needs, task=parts.task_bytes), parts.block_rows
        request = request._replace(scorer=AlreadyScored(scorer.n_classes))
    else:
        if engine.runner.remote:
            shared = scorer.nbytes // min(worker.threads for worker in workers)
            needs = replace(needs, task=needs.task + shared)
        parts, rows = None, None
    blocks = resumable_blocks(engine, needs, columns, tally is None, rows)
    engine.progress.step("scoring", 0)
    return map_missing(blocks, kernel, request, columns, tally, parts)
