import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from dasksub.linalg.copies import distinct_rows, first_copies


@given(st.integers(0, 2**31), st.integers(3, 40), st.sampled_from([1e-30, 1, 1e30]))
def test_copies_are_found_up_to_rounding_in_any_units(seed, width, unit):
    rng = np.random.default_rng(seed)
    originals = unit * rng.standard_normal((50, width)) * rng.choice([1, 1e6], width)
    which = rng.integers(50, size=200)
    rows = originals[which]
    rows[::2] = rows[::2].astype(np.float32)
    firsts = [which.tolist().index(at) for at in which]
    assert first_copies(rows).tolist() == firsts
    assert distinct_rows(rows).tolist() == sorted(set(firsts))


def test_no_rows_one_row_and_equal_rows():
    assert [len(distinct_rows(np.ones((n, 3), bool))) for n in (0, 1, 9)] == [0, 1, 1]
