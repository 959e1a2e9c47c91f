"""Kernels see only the rows that the mask keeps, under their numbers in the store."""

from dataclasses import dataclass

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from dasksub import InputError
from dasksub.data.columns import Column
from dasksub.data.inputs import open_samples
from dasksub.data.matrices import as_dense
from dasksub.engine.core import Engine
from dasksub.engine.kernels import Needs, Reduction
from dasksub.engine.mask import Mask
from dasksub.engine.observed import mask_for
from dasksub.engine.sampling import uniform
from tests.stores import write


def numbers_of(block, _):
    assert block.n_rows
    return block.numbers


def sums_of(block, _):
    assert block.n_rows
    return {"sum": sum(view.sum(axis=1) for view in block.arrays), "number": block.numbers}


NUMBERS = Reduction("numbers", numbers_of, np.concatenate)
COLUMNS = {"sum": Column(float), "number": Column(int)}


@dataclass(frozen=True)
class Constant:
    value: float

    def complete(self, views):
        return [np.nan_to_num(as_dense(view), nan=self.value) for view in views]


@given(
    st.integers(0, 999),
    st.integers(1, 70),
    st.sampled_from([Mask("skip"), Mask("fill"), Mask("fill", filler=Constant(100))]),
    st.booleans(),
)
def test_the_same_rows_are_kept_whatever_the_blocks(seed, block_rows, mask, sparse):
    rng = np.random.default_rng(seed)
    X, wanted = rng.integers(0, 4, (60, 5)).astype(float), rng.random(60) < 0.8
    X[rng.random(X.shape) < 0.1], X[rng.random(60) < 0.2], X[20:40] = np.nan, np.nan, np.nan
    X[~wanted, 0] = np.inf
    kept = wanted & ~(np.any if mask.missing == "skip" else np.all)(np.isnan(X), axis=1)
    views = X[:, :2], scipy.sparse.csr_array(X[:, 2:]) if sparse else X[:, 2:]
    with Engine(*map(open_samples, views), title="test") as engine:
        blocks = engine.blocks(Needs(sparse=True), block_rows=block_rows, mask=mask, wanted=wanted)
        assert_array_equal(blocks.reduce(NUMBERS), np.flatnonzero(kept))
        assert_array_equal(blocks.presence(), kept)
        found, X = blocks.map(sums_of, None, COLUMNS).arrays, X.copy()
        X[np.isnan(X)] = 100 if mask.filler else np.nan
        assert_array_equal(found["sum"], np.where(kept, X.sum(axis=1), np.nan))
        assert_array_equal(found["number"], np.where(kept, np.arange(60), -1))
        assert_array_equal(blocks.take(np.arange(0, 60, 2)), X[::2][kept[::2], :2])


def test_a_draw_is_full_though_most_rows_have_no_data(tmp_path, anywhere):
    X = np.arange(20_000.0)[:, None].repeat(2, axis=1)
    X[:19_000], X[::2, 1] = np.nan, np.nan
    source = open_samples(write(tmp_path / "x", X, chunks=(2500, 2)))
    with Engine(source, client=anywhere, title="test") as engine:
        mask = Mask("fill", filler=Constant(-1))
        blocks = engine.blocks(Needs(), cache=True, block_rows=2500, mask=mask)
        drawn, count = blocks.counted_sample(300, 7)
    assert_array_equal(drawn[:, 0], 19_000 + np.argsort(uniform(19_000, 20_000, 7))[:300])
    assert (count, drawn.min()) == (1000, -1)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_only_a_feature_that_no_sample_has_is_ignored(form, small_blocks):
    X = np.ones((5000, 6))
    X[:, [1, 4]], X[:-1, 5], X[:100] = np.nan, np.nan, np.nan
    with Engine(open_samples(form(X[:, :3])), open_samples(X[:, 3:]), title="test") as engine:
        mask = mask_for(engine, "skip")
        found = engine.blocks(Needs(), mask=mask).map(sums_of, None, COLUMNS).arrays["sum"]
    assert_array_equal(mask.ignored, [1, 4])
    assert_array_equal(found, [np.nan] * 4999 + [4])


@pytest.mark.parametrize("missing", ["error", "skip", "fill"])
@pytest.mark.parametrize(("value", "word"), [(np.inf, "infinity"), (1e20, r"1e\+20")])
def test_no_choice_accepts_infinity_or_a_stray_fill_value(missing, value, word):
    X = np.ones((9, 3))
    X[:4], X[6, 2] = np.nan, value
    with Engine(open_samples(X), title="test") as engine:
        blocks = engine.blocks(Needs(), mask=Mask(missing))
        with pytest.raises(InputError, match=rf"{word} in row 6 \(feature 2\)"):
            blocks.reduce(NUMBERS)
