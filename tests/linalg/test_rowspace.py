import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dasksub.linalg.rowspace import gram, row_space, tall_row_space


def with_spectrum(n, d, scales, seed=0):
    rng = np.random.default_rng(seed)
    left, right = (np.linalg.qr(rng.standard_normal((m, len(scales)))).Q for m in (n, d))
    return left * scales @ right.T


@given(n=st.integers(1, 60), d=st.integers(1, 60), rank=st.integers(1, 60), decades=st.floats(0, 9))
def test_it_finds_the_svd_of_any_shape_rank_and_conditioning(n, d, rank, decades):
    scales = np.logspace(0, -decades, min(n, d, rank))
    X = with_spectrum(n, d, scales)
    space = row_space(X)
    np.testing.assert_allclose(space.scales, scales, rtol=1e-3)
    V = X @ space.basis / space.scales
    np.testing.assert_allclose(V.T @ V, np.eye(space.rank), atol=1e-3)


@pytest.mark.parametrize("shape", [(500, 40), (40, 500)])
def test_rounding_to_float32_adds_no_rank(shape):
    assert row_space(with_spectrum(*shape, [5, 3, 1]).astype(np.float32)).rank == 3


def test_blank_columns_cost_no_second_pass():
    X = np.random.default_rng(0).integers(0, 256, (300, 20)).astype(np.uint8)
    X[:, ::4] = 0
    space = tall_row_space(gram(X), X.dtype, lambda _: pytest.fail("a second pass"))
    np.testing.assert_allclose(space.scales, np.linalg.svd(X.astype(float))[1][:15])
