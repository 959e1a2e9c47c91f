"""What the workers compute from one block of queries."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dasksub.engine.blocks import Block, Results
from dasksub.scorer import Scorer

# A block is scored in runs of rows, so that its memory does not grow with the classes.
_RUN_SCORES = 1 << 21


class Naming(NamedTuple):
    scorer: Scorer
    classes: np.ndarray


def _runs(block: Block, scorer: Scorer) -> Iterator[np.ndarray]:
    step = max(256, _RUN_SCORES // scorer.n_classes)
    for start in range(0, len(block.rows), step):
        yield scorer.scores(*(view[start : start + step] for view in block.views))


def predict_block(block: Block, naming: Naming) -> Results:
    codes = np.concatenate([scores.argmax(axis=1) for scores in _runs(block, naming.scorer)])
    return {"label": naming.classes[codes]}


def scores_block(block: Block, scorer: Scorer) -> Results:
    return {"scores": np.concatenate(list(_runs(block, scorer)))}
