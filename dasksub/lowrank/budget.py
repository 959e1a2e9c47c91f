"""What an LRR fit needs in memory, from shapes alone."""

from dasksub.data.source import Source
from dasksub.engine.blas import WORTH_THREADS
from dasksub.engine.kernels import Needs
from dasksub.linalg.dense import TILE_ROWS
from dasksub.linalg.rowspace import SPARE_AXES

# Only these two draws of rows reach the driver, however many rows there are.
_SAMPLE_ROWS, _LANDMARK_ROWS, _DRAW_BYTES = 4000, 20_000, 128 << 20
# The last merge of a draw holds up to twice its rows, and makes one more copy.
_DRAW_COPIES = 3
# A label, a score and a flag, in pieces and then joined.
_RESULT_BYTES = 2 * 13
# Each lam costs more than the last, so looking further ahead would mostly be wasted.
_TRIAL_THREADS = 2
# A smaller sample is mostly Python's work, which threads cannot share.
_LEAST_THREAD_VALUES = 100_000


def _draw_size(source: Source, rows: int) -> int:
    return min(source.n_rows, rows, max(1000, _DRAW_BYTES // source.row_bytes))


def sample_rows(source: Source) -> int:
    return _draw_size(source, _SAMPLE_ROWS)


def landmark_rows(source: Source) -> int:
    return _draw_size(source, _LANDMARK_ROWS)


def route_of(source: Source, max_rank: int | None) -> str:
    """How a matrix is factorised: "tall", "wide" or "truncated"."""
    if max_rank is not None and max_rank < min(source.n_rows, source.n_features):
        return "truncated"
    return "tall" if source.n_rows >= source.n_features else "wide"


def rank_bound(atoms: Source, max_rank: int | None) -> int:
    return min(atoms.n_rows, atoms.n_features, (max_rank or atoms.n_rows) + SPARE_AXES)


def trial_threads(rank: int, n_rows: int) -> int:
    """How many values of lam to try at once. A large rank has BLAS's threads instead."""
    return _TRIAL_THREADS if rank < WORTH_THREADS and n_rows * rank >= _LEAST_THREAD_VALUES else 1


def reduction_needs(atoms: Source, max_rank: int | None) -> Needs:
    n, d, r = atoms.n_rows, atoms.n_features, rank_bound(atoms, max_rank)
    if route_of(atoms, max_rank) == "wide":  # all the rows on one worker, and their basis
        factorising = 2 * n * atoms.row_bytes + 3 * 8 * n * d
    else:  # partial products being combined
        factorising = 6 * 8 * d * r
    return Needs(
        task=max(factorising, _DRAW_COPIES * sample_rows(atoms) * atoms.row_bytes),
        row=64,
        # The solver's curvature pairs and eigenvectors, and the bases.
        driver=8 * (40 * r * r + 4 * d * r) * trial_threads(r, n),
        advice="Memory grows with rank x features: set max_rank to bound the rank",
    )


def fit_needs(
    source: Source, atoms: Source, max_rank: int | None, affine: bool, keeps_results: bool
) -> Needs:
    reducing = reduction_needs(atoms, max_rank)
    drawn = landmark_rows(source) * source.row_bytes
    tile = 8 * min(source.n_rows, TILE_ROWS) * (source.n_features + 2 * rank_bound(atoms, max_rank))
    results = keeps_results * _RESULT_BYTES * source.n_rows
    return Needs(
        task=max(reducing.task + tile, _DRAW_COPIES * drawn),
        row=reducing.row
        + 8 * (affine * source.n_features + (atoms is not source) * rank_bound(atoms, max_rank)),
        driver=reducing.driver + 3 * drawn + results,
        advice="Pass out= to keep the labels on disk"
        if results > reducing.driver
        else reducing.advice,
    )


def iterate_row_bytes(source: Source, atoms: Source, max_rank: int | None) -> int:
    """What ALM keeps for each sample: two iterates, of two codes and two errors each."""
    return 2 * 8 * 2 * (source.n_features + rank_bound(atoms, max_rank))
