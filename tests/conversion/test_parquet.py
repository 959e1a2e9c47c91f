import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dasksub import InputError

X = np.random.default_rng(0).random((600, 3), np.float32)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"]).assign(label=pd.Categorical(["p", "q"] * 300))


def test_types_names_labels_and_the_index_are_kept(tmp_path, convert):
    FRAME.set_axis([f"r{at}" for at in range(600)]).to_parquet(
        tmp_path / "t.parquet", row_group_size=70
    )
    found = convert(tmp_path / "t.parquet")
    assert_array_equal(found["X"], X, strict=True)
    assert found["y"].tolist() == FRAME["label"].tolist()
    assert (found["id"][5], found["feature_name"].tolist()) == ("r5", ["a", "b", "c"])


def test_mixed_types_and_gaps_become_floats(tmp_path, convert):
    mixed = {"a": pd.array([7, None, 1], "Int64"), "b": [True, False, True], "c": [0.5, 1.5, 2.5]}
    pd.DataFrame(mixed).to_parquet(tmp_path / "t.parquet")
    assert_array_equal(
        convert(tmp_path / "t.parquet")["X"], [[7, 1, 0.5], [np.nan, 0, 1.5], [1, 1, 2.5]]
    )


def test_a_folder_is_read_in_natural_order_with_its_partitions(tmp_path, convert):
    for label, rows in (2, X[:200]), (10, X[200:]):
        (tmp_path / f"parts/label={label}").mkdir(parents=True)
        pd.DataFrame(rows, columns=list("abc")).to_parquet(
            tmp_path / f"parts/label={label}/0.parquet"
        )
    found = convert(tmp_path / "parts")
    assert_array_equal(found["X"], X)
    assert found["y"].tolist() == [2] * 200 + [10] * 400


def test_columns_of_lists_are_views(tmp_path, convert):
    FRAME.assign(text=list(X), image=list(X[:, :2])).to_parquet(tmp_path / "t.parquet")
    found = convert(tmp_path / "t.parquet")
    assert_array_equal(found["view1"], X[:, :2])
    assert found["view_names"] == ["text", "image"]
    assert "column 'a'" in found["understood"]["left out"]
    assert_array_equal(convert(tmp_path / "t.parquet", variable="text")["X"], X)


def test_ragged_lists_are_refused(tmp_path, convert):
    pd.DataFrame({"v": [[1.0], [2.0, 3.0, 4.0]]}).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match="differ in length"):
        convert(tmp_path / "t.parquet")


def test_an_index_that_repeats_is_no_feature(tmp_path, convert):
    table = FRAME.assign(visitor=np.arange(600) // 2).set_index("visitor")
    table.to_parquet(tmp_path / "t.parquet")
    found = convert(tmp_path / "t.parquet")
    assert_array_equal(found["X"], X)
    assert found["id"][5] == 2


@pytest.mark.parametrize("gap", [None, [1.0, None], [1.0]])
def test_a_list_that_is_missing_is_refused_with_its_row(tmp_path, convert, gap):
    table = pd.DataFrame({"v": [[1.0, 2.0]] * 7 + [gap] + [[3.0, 4.0]]})
    table.to_parquet(tmp_path / "t.parquet")
    with pytest.raises(InputError, match=r"column 'v' .* row 7 "):
        convert(tmp_path / "t.parquet")
    assert convert(table.drop(7))["X"].shape == (8, 2)


def test_a_delta_table_is_not_read_as_its_files(tmp_path, convert):
    (tmp_path / "t/_delta_log").mkdir(parents=True)
    FRAME.to_parquet(tmp_path / "t/removed.parquet")
    with pytest.raises(InputError, match="Delta table"):
        convert(tmp_path / "t")
