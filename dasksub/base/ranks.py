"""A scorer's labels and scores for a block of queries."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dasksub.base.calibration import softmax
from dasksub.base.scorer import Scorer
from dasksub.engine.kernels import Block, Results
from dasksub.engine.mask import Mask
from dasksub.linalg.dense import joint_tiles

# A block is scored in runs of rows, so that its memory does not grow with the classes.
_RUN_SCORES, _RUN_ROWS = 1 << 21, (128, 8192)
RUN_BYTES = 3 * 8 * _RUN_SCORES


class Ranking(NamedTuple):
    scorer: Scorer
    labels: np.ndarray  # one for each class, and for `rank_block` a last one for no class
    top_k: int = 0
    temperature: float | None = None  # with one, `scores_block` gives probabilities
    mask: Mask | None = None  # for `rank_block`, whose rows come as they are stored
    in_shards: bool = False  # whether a block's last array is its scores


def _runs(block: Block, scorer: Scorer) -> Iterator[tuple[slice, list[np.ndarray]]]:
    step = min(max(_RUN_SCORES // scorer.n_classes, _RUN_ROWS[0]), _RUN_ROWS[1])
    return joint_tiles(block.arrays, step, sparse=scorer.takes_sparse)


def predict_block(block: Block, ranking: Ranking) -> Results:
    scorer = ranking.scorer
    codes = [scorer.winners(*views) for _, views in _runs(block, scorer)]
    return {"label": ranking.labels[np.maximum(np.concatenate(codes), 0)]}


def scores_block(block: Block, ranking: Ranking) -> Results:
    scores = np.empty((block.n_rows, ranking.scorer.n_classes))
    for span, views in _runs(block, ranking.scorer):
        found = ranking.scorer.scores(*views)
        scores[span] = softmax(found, ranking.temperature) if ranking.temperature else found
    return {"scores": scores}


def rank_block(block: Block, ranking: Ranking) -> Results:
    """Batch scoring, in which a row that the mask passes over is given no class."""
    scorer, labels, top_k = ranking[:3]
    depth, n_rows = max(top_k, 2), block.n_rows
    codes, scores = np.full((depth, n_rows), -1, np.int32), np.full((depth, n_rows), np.nan)
    valid = np.zeros(n_rows, bool)
    extras = {
        name: np.full(n_rows, kind is float and np.nan) for name, kind in scorer.extras.items()
    }
    for span, views in _runs(block, scorer):
        run = Block(block.start + span.start, tuple(views))
        if ranking.in_shards:  # whose scores show what the mask has passed over
            run = run.only(~np.isnan(views[-1]).all(axis=1))
        elif ranking.mask:
            run = ranking.mask.apply(run)
        if run.n_rows:
            rows: Any = span if run.kept is None else run.numbers - block.start
            given: tuple[Any, ...] = run.arrays
            valid[rows] = True
            codes[:, rows], scores[:, rows], found = scorer.rank(depth, *given)
            for name, column in extras.items():
                column[rows] = found[name]
    with np.errstate(invalid="ignore"):
        margins = scores[0] - scores[1]
    margins[(codes[0] >= 0) & (codes[1] < 0)] = np.inf
    results = {"label": labels[codes[0]], "score": scores[0], "margin": margins, "valid": valid}
    return results | extras | {"top_label": labels[codes[:top_k].T], "top_score": scores[:top_k].T}


def count_invalid(_: Block | None, results: Results) -> int:
    return int(np.count_nonzero(~results["valid"]))
