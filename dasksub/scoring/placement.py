"""Where a scorer lives during a job: whole on each worker, or in parts across them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from dasksub.data.columns import Column
from dasksub.data.source import Source
from dasksub.engine import Block, Engine, Needs
from dasksub.engine.blocks import Results
from dasksub.engine.parts import Parts, fits_each
from dasksub.engine.plan import Worker, plan_blocks
from dasksub.engine.resume import Mapped, map_missing, resumable_blocks
from dasksub.scorer import Scorer
from dasksub.scoring.passes import RUN_BYTES, AlreadyScored, Request

# On one core: about half a second's work, a block's overhead, and the decoding of one byte.
_BLOCK_OPERATIONS, _LEAST_OPERATIONS, _DECODING_OPERATIONS = 5 * 10**10, 10**9, 150


def memory_needs(scorer: Scorer, columns: Mapping[str, Column], n_kept: int = 0) -> Needs:
    """Beyond the scorer itself. `n_kept` rows of results come back to the driver."""
    row_bytes = sum(column.row_bytes for column in columns.values())
    return Needs(
        task=scorer.task_bytes + RUN_BYTES,
        row=2 * row_bytes + 32,
        driver=2 * n_kept * row_bytes,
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
        parts, rows = None, _shorter_blocks(engine.sources, needs, workers, scorer.operations)
    blocks = resumable_blocks(engine, needs, columns, tally is None, rows)
    engine.progress.step("scoring", 0)
    return map_missing(blocks, kernel, request, columns, tally, parts)


def _shorter_blocks(
    sources: Sequence[Source], needs: Needs, workers: Sequence[Worker], operations: int
) -> int | None:
    """Rows for each block, if blocks of whole chunks would be slow or leave threads idle.

    A chunk that is cut is decoded for each piece, which is little beside a costly model.
    """
    if not operations:
        return None
    n_rows, slots = sources[0].n_rows, sum(worker.threads for worker in workers)
    planned = plan_blocks(sources, needs, workers, cache=False)
    decoding = _DECODING_OPERATIONS * sum(min(s.grain, n_rows) * s.row_bytes for s in sources)
    least = (_LEAST_OPERATIONS + 8 * decoding) // operations + 1
    rounds = math.ceil(n_rows / (slots * max(least, _BLOCK_OPERATIONS // operations)))
    rows = max(least // 2, math.ceil(n_rows / (slots * rounds)), 1)
    grain = max(source.grain for source in sources)
    if rows > grain and rounds > 5:  # the last round matters less than the cut chunks
        rows -= rows % grain
    idle = math.ceil(planned.n_blocks / slots) * slots * planned.block_rows > 1.1 * n_rows
    return rows if planned.block_rows > (1 if idle else 2) * rows else None
