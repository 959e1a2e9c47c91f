"""What an LRR fit needs in memory, from shapes alone."""

from dasksub.data.source import Source
from dasksub.engine.kernels import Needs
from dasksub.linalg.dense import SPARSE_TILE_ROWS, TILE_ROWS, TILE_VALUES
from dasksub.linalg.rowspace import SPARE_AXES
from dasksub.lowrank.settings import Settings

# Only this draw of rows reaches the driver, however many rows there are.
_LANDMARK_ROWS, _DRAW_BYTES = 20_000, 128 << 20
# The last merge of a draw holds up to twice its rows, and makes one more copy.
_DRAW_COPIES = 3
# A label, a score and a flag, in pieces and then joined.
_RESULT_BYTES = 2 * 13
# Each landmark's points and links in all the graphs.
_GRAPH_BYTES = 8000
# The leading axes of no more landmarks than this would be mostly their own noise.
_TOO_FEW_FOR_AXES = 8000


def landmark_rows(source: Source, sparse: bool) -> int:
    """Here and below, `sparse` is whether the fit takes sparse rows as they are."""
    affordable = _DRAW_BYTES // min(_drawn_bytes(source, sparse), source.dense_row_bytes)
    return min(source.n_rows, _LANDMARK_ROWS, max(1000, affordable))


def draw_gives_axes(source: Source, sparse: bool) -> bool:
    """Whether the leading axes are sought among the landmarks, which saves two passes.

    Dense rows that are wide would be too few for that.
    """
    too_few = max(landmark_rows(source, False), _TOO_FEW_FOR_AXES)
    return too_few < landmark_rows(source, sparse) < source.n_rows


def _drawn_bytes(source: Source, sparse: bool) -> int:
    return -(-source.nbytes // source.n_rows) if sparse else source.dense_row_bytes


def route_of(source: Source, max_rank: int | None) -> str:
    """How a matrix is factorised: "tall", "wide" or "truncated"."""
    if max_rank is not None and max_rank < min(source.n_rows, source.n_features):
        return "truncated"
    return "tall" if source.n_rows >= source.n_features else "wide"


def rank_bound(atoms: Source, max_rank: int | None) -> int:
    return min(atoms.n_rows, atoms.n_features, (max_rank or atoms.n_rows) + SPARE_AXES)


def reduction_needs(atoms: Source, max_rank: int | None, sparse: bool, tile: int = 0) -> Needs:
    n, d, r = atoms.n_rows, atoms.n_features, rank_bound(atoms, max_rank)
    row_bytes = _drawn_bytes(atoms, sparse)
    if route_of(atoms, max_rank) == "wide":  # all the rows on one worker, and their basis
        factorising = 2 * n * row_bytes + 3 * 8 * n * d
    elif route_of(atoms, max_rank) == "truncated" and draw_gives_axes(atoms, sparse):
        factorising = 2 * 8 * d * r
    else:  # partial products being combined
        factorising = 6 * 8 * d * r
    return Needs(
        task=max(factorising + tile, _DRAW_COPIES * landmark_rows(atoms, sparse) * row_bytes),
        row=64,
        # The solver's curvature pairs and eigenvectors, and the bases.
        driver=8 * (40 * r * r + 4 * d * r),
        advice="Memory grows with rank x features: set max_rank to bound the rank",
        sparse=sparse,
    )


def fit_needs(source: Source, atoms: Source, settings: Settings, keeps_results: bool) -> Needs:
    max_rank, affine, sparse = settings.max_rank, settings.affine, settings.takes_sparse
    landmarks = landmark_rows(source, sparse)
    drawn, rank = landmarks * _drawn_bytes(source, sparse), rank_bound(atoms, max_rank)
    tile = 8 * min(source.n_rows, TILE_ROWS) * (source.n_features + 2 * rank)
    if sparse and source.is_sparse:
        run = min(source.n_rows, SPARSE_TILE_ROWS) * (2 * source.row_bytes + 8 * rank)
        tile = min(tile, 8 * TILE_VALUES) + run
    reducing = reduction_needs(atoms, max_rank, sparse, tile)
    results = keeps_results * _RESULT_BYTES * source.n_rows
    return Needs(
        task=max(reducing.task, _DRAW_COPIES * drawn),
        row=reducing.row
        + 8 * (affine * source.n_features + (atoms is not source or source.is_sparse) * rank),
        driver=reducing.driver + 3 * drawn + _GRAPH_BYTES * landmarks + results,
        advice="Pass out= to keep the labels on disk"
        if results > reducing.driver
        else reducing.advice,
        sparse=sparse,
    )


def iterate_row_bytes(source: Source, atoms: Source, max_rank: int | None) -> int:
    """What ALM keeps for each sample: two iterates, of two codes and two errors each."""
    return 2 * 8 * 2 * (source.n_features + rank_bound(atoms, max_rank))
