"""What an LRR fit needs in memory, from shapes alone."""

from dasksub.data.source import Source
from dasksub.engine.kernels import Needs
from dasksub.linalg.dense import TILE_ROWS
from dasksub.linalg.rowspace import SPARE_AXES

# Only this draw of rows reaches the driver, however many rows there are.
_LANDMARK_ROWS, _DRAW_BYTES = 20_000, 128 << 20
# The last merge of a draw holds up to twice its rows, and makes one more copy.
_DRAW_COPIES = 3
# A label, a score and a flag, in pieces and then joined.
_RESULT_BYTES = 2 * 13
# Each landmark's points and links in all the graphs.
_GRAPH_BYTES = 8000


def landmark_rows(source: Source) -> int:
    return min(source.n_rows, _LANDMARK_ROWS, max(1000, _DRAW_BYTES // source.row_bytes))


def route_of(source: Source, max_rank: int | None) -> str:
    """How a matrix is factorised: "tall", "wide" or "truncated"."""
    if max_rank is not None and max_rank < min(source.n_rows, source.n_features):
        return "truncated"
    return "tall" if source.n_rows >= source.n_features else "wide"


def rank_bound(atoms: Source, max_rank: int | None) -> int:
    return min(atoms.n_rows, atoms.n_features, (max_rank or atoms.n_rows) + SPARE_AXES)


def reduction_needs(atoms: Source, max_rank: int | None, tile: int = 0) -> Needs:
    n, d, r = atoms.n_rows, atoms.n_features, rank_bound(atoms, max_rank)
    if route_of(atoms, max_rank) == "wide":  # all the rows on one worker, and their basis
        factorising = 2 * n * atoms.row_bytes + 3 * 8 * n * d
    else:  # partial products being combined
        factorising = 6 * 8 * d * r
    return Needs(
        task=max(factorising + tile, _DRAW_COPIES * landmark_rows(atoms) * atoms.row_bytes),
        row=64,
        # The solver's curvature pairs and eigenvectors, and the bases.
        driver=8 * (40 * r * r + 4 * d * r),
        advice="Memory grows with rank x features: set max_rank to bound the rank",
    )


def fit_needs(
    source: Source, atoms: Source, max_rank: int | None, affine: bool, keeps_results: bool
) -> Needs:
    drawn = landmark_rows(source) * source.row_bytes
    tile = 8 * min(source.n_rows, TILE_ROWS) * (source.n_features + 2 * rank_bound(atoms, max_rank))
    reducing = reduction_needs(atoms, max_rank, tile)
    results = keeps_results * _RESULT_BYTES * source.n_rows
    return Needs(
        task=max(reducing.task, _DRAW_COPIES * drawn),
        row=reducing.row
        + 8 * (affine * source.n_features + (atoms is not source) * rank_bound(atoms, max_rank)),
        driver=reducing.driver + 3 * drawn + _GRAPH_BYTES * landmark_rows(source) + results,
        advice="Pass out= to keep the labels on disk"
        if results > reducing.driver
        else reducing.advice,
    )


def iterate_row_bytes(source: Source, atoms: Source, max_rank: int | None) -> int:
    """What ALM keeps for each sample: two iterates, of two codes and two errors each."""
    return 2 * 8 * 2 * (source.n_features + rank_bound(atoms, max_rank))
