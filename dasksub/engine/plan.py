"""Block sizes and caching, worked out from shapes and memory limits before any work starts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dask.utils import format_bytes, parse_bytes

from dasksub.data.source import Source
from dasksub.engine.kernels import Needs
from dasksub.errors import InputError, NotEnoughMemoryError

# About 100 ms of work, against a few ms to schedule a task.
_BLOCK_BYTES = 64 << 20
# One scheduler keeps about this many threads busy with such blocks. More get larger ones.
_SLOTS_PER_SCHEDULER, _MOST_GROWTH = 64, 4
# Below this a block is not worth a task of its own.
_LEAST_BLOCK_BYTES = 1 << 20
# On one core: about half a second's work, a block's overhead, and the decoding of one byte.
_BLOCK_OPERATIONS, _LEAST_OPERATIONS, _DECODING_OPERATIONS = 5 * 10**10, 10**9, 150
# Blocks are not shortened beyond this many, for the sake of the scheduler and the output's files.
_MOST_SHORT_BLOCKS = 16_384
# Reading holds the compressed bytes, the decoded chunks and the block at once.
_READ_COPIES = 3
# NumPy, SciPy, Zarr and Numba's compiler, which a fresh worker has yet to load.
LIBRARY_BYTES = 250 << 20
# Under this a worker is killed while it is still loading those.
_LEAST_MEMORY = 300 << 20
# Dask pauses a worker at 80% of its limit, and starts to spill at 70%.
_WORK_SHARE, _CACHE_SHARE = 0.8, 0.7


class Worker(NamedTuple):
    address: str
    threads: int
    limit: int  # bytes
    used: int  # bytes that it cannot spill


@dataclass(frozen=True)
class Plan:
    block_rows: int
    n_blocks: int
    task_bytes: int  # the peak of one running task
    cache_bytes: tuple[int, ...]  # the room that each worker has left for blocks
    homes: tuple[int, ...]  # the worker that keeps each of the first blocks between passes


def worker_memory(text: str) -> int:
    try:
        limit = parse_bytes(text)
    except ValueError:
        raise InputError(f"{text!r} is not an amount of memory, such as 2GB") from None
    if limit < _LEAST_MEMORY:
        raise InputError(f"a worker needs at least {_LEAST_MEMORY >> 20} MiB, not {text}")
    return limit


def plan_blocks(
    sources: Sequence[Source],
    needs: Needs,
    workers: Sequence[Worker],
    *,
    cache: bool,
    block_rows: int | None = None,
) -> Plan:
    """Choose blocks that fit every worker and keep all threads busy, or refuse the job."""
    n_rows, row_bytes = sources[0].n_rows, sum(source.row_bytes for source in sources)
    fixed = needs.task + max(source.read_overhead for source in sources)
    needs = replace(needs, row=needs.row + densified_bytes(sources, needs))
    per_row = _READ_COPIES * row_bytes + needs.row
    tightest = min(workers, key=_room_per_thread)
    fitting = (_room_per_thread(tightest) - fixed) // per_row
    if fitting < min(n_rows, block_rows or 16):
        wanted = fixed + per_row * min(n_rows, block_rows or 16)
        raise NotEnoughMemoryError(_refusal(sources[0], needs, tightest, wanted))

    if block_rows is None:
        widest = max(sources, key=lambda source: source.row_bytes)
        grain = 1 if widest.is_sparse else widest.grain  # its chunks end anywhere in a row
        slots = sum(worker.threads for worker in workers)
        block_bytes = int(_BLOCK_BYTES * min(max(1, slots / _SLOTS_PER_SCHEDULER), _MOST_GROWTH))
        ideal = max(1, min(block_bytes // max(row_bytes, needs.row), fitting // 2))
        least = max(1, _LEAST_BLOCK_BYTES // max(row_bytes, needs.row))
        block_rows = _block_rows(n_rows, min(grain, n_rows), slots, least, ideal, fitting)
        if needs.operations:
            block_rows = _shortened(block_rows, sources, slots, needs.operations)
    n_blocks = math.ceil(n_rows / block_rows)
    task_bytes = fixed + per_row * block_rows
    # A cached block is read once, and read overhead is reused, so half the peak is set aside.
    rooms = tuple(
        max(0, int(_CACHE_SHARE * w.limit) - w.used - w.threads * (task_bytes + needs.task) // 2)
        for w in workers
    )
    homes = _homes(n_blocks, block_rows * row_bytes, workers, rooms) if cache else ()
    return Plan(block_rows, n_blocks, task_bytes, rooms, homes)


def densified_bytes(sources: Sequence[Source], needs: Needs) -> int:
    """Of one row's dense copy, for a job that does not take sparse rows."""
    return sum(
        source.dense_row_bytes for source in sources if source.is_sparse and not needs.sparse
    )


def _room_per_thread(worker: Worker) -> int:
    return (int(_WORK_SHARE * worker.limit) - worker.used) // worker.threads


def _block_rows(n_rows: int, grain: int, slots: int, least: int, ideal: int, most: int) -> int:
    if grain > most:  # each piece decodes the same chunks again, so cut as few as possible
        return math.ceil(grain / math.ceil(grain / most))
    # The last round of tasks should be as full as the others; a task costs `least` rows extra.
    largest = max(1, min(ideal, n_rows) // grain)
    rounds = math.ceil(n_rows / (slots * largest * grain))
    even = {math.ceil(n_rows / (slots * more * grain)) for more in range(rounds, rounds + 4)}
    sizes = sorted({min(max(count, least // grain), largest) * grain for count in even})
    return min(sizes, key=lambda size: math.ceil(n_rows / size / slots) * (size + least))


def _shortened(planned: int, sources: Sequence[Source], slots: int, operations: int) -> int:
    """Fewer rows for each block, if blocks of whole chunks would be slow or leave threads idle.

    A chunk that is cut is decoded for each piece, which is little beside a costly kernel.
    """
    n_rows = sources[0].n_rows
    decoding = _DECODING_OPERATIONS * sum(min(s.grain, n_rows) * s.row_bytes for s in sources)
    least = (_LEAST_OPERATIONS + 8 * decoding) // operations + 1
    rounds = math.ceil(n_rows / (slots * max(least, _BLOCK_OPERATIONS // operations)))
    rounds = min(rounds, max(1, _MOST_SHORT_BLOCKS // slots))
    rows = max(least // 2, math.ceil(n_rows / (slots * rounds)), 1)
    grain = max(source.grain for source in sources)
    if rows > grain and rounds > 5:  # the last round matters less than the cut chunks
        rows -= rows % grain
    idle = math.ceil(n_rows / planned / slots) * slots * planned > 1.1 * n_rows
    return rows if planned > (1 if idle else 2) * rows else planned


def _homes(
    n_blocks: int, block_bytes: int, workers: Sequence[Worker], rooms: Sequence[int]
) -> tuple[int, ...]:
    """Deal blocks to the workers in proportion to their threads, while there is room."""
    turns = [
        (held / worker.threads, at)
        for at, (worker, room) in enumerate(zip(workers, rooms, strict=True))
        for held in range(min(n_blocks, room // block_bytes))
    ]
    return tuple(at for _, at in sorted(turns)[:n_blocks])


def _refusal(source: Source, needs: Needs, worker: Worker, wanted: int) -> str:
    limit = (worker.used + wanted * worker.threads) / _WORK_SHARE
    chunks_at_fault = source.read_overhead > needs.task
    advice = "Or store the data in smaller chunks" if chunks_at_fault else needs.advice
    return (
        f"a task on {source.name} (shape {source.shape}) needs {format_bytes(wanted)}, but "
        f"{worker.address} has {format_bytes(max(0, _room_per_thread(worker)))} free for each of "
        f"its {worker.threads} thread(s), out of {format_bytes(worker.limit)}. It would need "
        f"{format_bytes(int(limit))}. {advice}"
    ).strip()
