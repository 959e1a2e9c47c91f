import json

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from dasksub.data.identity import digest_if_known as digest
from dasksub.data.location import Location
from dasksub.engine.kernels import Needs
from dasksub.engine.plain import NotPlainError, flatten, rebuild
from dasksub.engine.sampling import Draw, draw

leaves = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | npst.arrays(npst.scalar_dtypes(), npst.array_shapes(min_dims=0, min_side=0))
    | npst.from_dtype(np.dtype(np.float32))
)
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers(), inner, max_size=2)
        | st.builds(Draw, inner, inner, inner)
        | st.builds(Needs, inner)
    ),
    max_leaves=6,
)


def round_trip(value):
    arrays = []
    return rebuild(json.loads(json.dumps(flatten(value, arrays))), arrays)


@given(values)
def test_a_value_comes_back_with_its_types_and_its_digest(value):
    assert repr(round_trip(value)) == repr(value)
    assert digest(round_trip(value)) == digest(value) is not None


def test_sparse_matrices_and_labels_of_text_come_back():
    matrix, labels = scipy.sparse.csr_array(np.eye(3)), np.array([["a", "b"]], object)
    np.testing.assert_array_equal(round_trip(matrix).toarray(), np.eye(3))
    assert repr(round_trip(labels)) == repr(labels)


def test_values_that_differ_in_any_way_have_different_digests():
    zeros = np.zeros(4, np.int32)
    alike = [0, 0.0, False, "0", None, [0], (0,), np.int32(0), zeros, zeros.reshape(2, 2)]
    alike += [zeros.view(np.float32), Needs(0), Needs(1), draw, flatten, np.float32, np.float64]
    assert len({digest(value) for value in alike} - {None}) == len(alike)


@pytest.mark.parametrize("value", [lambda: 0, round_trip, object(), Location("s3://a", {"k": 1})])
def test_what_only_code_could_rebuild_is_neither_stored_nor_hashed(value):
    assert digest([value]) is None
    with pytest.raises(NotPlainError):
        flatten([value], [])


@pytest.mark.parametrize("name", [["os", "system"], ["dasksub.engine.checkpoints", "Checkpoint"]])
def test_a_stored_name_makes_nothing_but_a_record(name):
    with pytest.raises((NotPlainError, KeyError)):
        rebuild({"record": name, "fields": ["true"]}, [])
