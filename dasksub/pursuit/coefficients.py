"""The sparse codes of a block of signals, in the units that they and the atoms were given in."""

from typing import NamedTuple

import numpy as np

from dasksub.engine.kernels import Block, Results
from dasksub.pursuit.greedy import Pursuit
from dasksub.pursuit.layout import view_columns


class GivenAtoms(NamedTuple):
    coder: Pursuit
    lengths: np.ndarray  # atoms x views: the lengths that the atoms were given with
    numbers: np.ndarray  # their rows in the dictionary
    weight_shapes: tuple[tuple[int, ...], ...]  # one sample of each view; none for no weights


def code_block(block: Block, given: GivenAtoms) -> Results:
    coder, n = given.coder, block.n_rows
    dtype, k, n_views = coder.atoms.dtype, coder.settings.n_nonzero, len(coder.widths)
    support, coef = np.empty((n, k), np.int32), np.empty((n, n_views, k), dtype)
    left = np.empty(n, dtype)
    weights = [np.empty((n, *shape), dtype) for shape in given.weight_shapes]
    lengths = np.where(given.lengths > 0, given.lengths, np.inf)
    for span, coded in coder.pursue(block.arrays):
        support[span], left[span] = coded.support, coded.left
        coef[span] = coded.coef / lengths[support[span]].mT
        found = coded.weights if weights else np.empty(0)
        for out, columns in zip(weights, view_columns(coder.widths), strict=False):
            out[span] = found[:, columns].reshape(coded.count, *out.shape[1:])
    support = np.where(support < 0, support, given.numbers[support])
    results = {"support": support, "coef": coef, "residual": np.sqrt(np.maximum(left, 0))}
    return results | {f"weights{at}": values for at, values in enumerate(weights)}
