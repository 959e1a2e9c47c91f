"""What the workers compute from one block of a gallery, whose views are rows, codes and marks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dasksub.classify.gallery import Features, Moments, Rows
from dasksub.engine.blocks import Block


class Request(NamedTuple):
    wanted: np.ndarray  # whether each class's moments are
    features: Features
    width: int  # of those features
    with_rows: bool  # whether the marked rows come back too


class Findings(NamedTuple):
    moments: Moments
    rows: np.ndarray


def marked_rows(block: Block, _: None) -> np.ndarray:
    return block.rows[block.views[2]]


def moments_block(block: Block, request: Request) -> Findings:
    wanted, features, width, with_rows = request
    with np.errstate(over="ignore", invalid="ignore"):  # the driver says so, once
        moments = Moments.of(Rows(*block.views[:2]), wanted, features, width)
    return Findings(moments, marked_rows(block, None) if with_rows else block.rows[:0].copy())


def merge_findings(parts: Sequence[Findings]) -> Findings:
    moments, rows = zip(*parts, strict=True)
    return Findings(Moments.merge(moments), np.concatenate(rows))
