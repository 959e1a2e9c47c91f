"""A feature that gives the labels away is asked about, whatever the source."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dasksub import InputError

X, Y = np.random.default_rng(0).random((90, 4)), np.arange(90) // 30


def as_csv(values, folder):
    pd.DataFrame(values).add_prefix("f").assign(label=Y).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv", {}, "f2"


def as_turned_csv(values, folder):
    pd.DataFrame(values).add_prefix("f").T.add_prefix("s").to_csv(folder / "t.csv")
    return folder / "t.csv", {"sample_axis": 1, "labels": Y}, "f2"


def as_npz(values, folder):
    np.savez(folder / "a.npz", X=values.T, y=np.array(["a", "b", "c"])[Y])
    return folder / "a.npz", {}, 2


def as_frame(values, folder):
    return pd.DataFrame(values).add_prefix("f"), {"labels": pd.Series(Y)}, "f2"


def as_cube(values, folder):
    return values.reshape(9, 10, -1), {"sample_axis": (0, 1), "labels": Y.reshape(9, 10)}, 2


@pytest.mark.parametrize("codes", [[0, 1, 2], [7.5, -1, 3]])
@pytest.mark.parametrize("form", [as_csv, as_turned_csv, as_npz, as_frame, as_cube])
def test_the_labels_under_any_codes_are_asked_about(tmp_path, convert, form, codes):
    values = np.insert(X, 2, np.array(codes)[Y], axis=1)
    source, options, key = form(values, tmp_path)
    with pytest.raises(InputError, match=f"--ignore {key}.*--keep {key}"):
        convert(source, **options)
    assert not list(tmp_path.glob("*.zarr*"))
    assert_array_equal(convert(source, ignore=key, **options)["X"].reshape(90, -1), X)
    assert_array_equal(convert(source, keep=key, **options)["X"].reshape(90, -1), values)


def test_a_column_that_only_tells_some_classes_apart_is_a_feature(convert):
    assert convert(np.c_[X, Y > 0, np.zeros(90)], labels=Y)["X"].shape == (90, 6)


def test_unlabelled_samples_do_not_hide_a_copy(convert):
    with pytest.raises(InputError, match="column 4 holds one value for each class"):
        convert(np.c_[X, Y], labels=np.where(np.arange(90) % 4, Y, 9), unlabelled=9)


def test_classes_that_begin_after_the_first_batch_are_found(convert, monkeypatch):
    monkeypatch.setattr("dasksub.conversion.samples.BATCH_BYTES", 1 << 16)
    many, rows = np.tile(X, (200, 1)), np.arange(18_000)
    with pytest.raises(InputError, match="column 4 may hold the labels"):
        convert(np.c_[many, rows // 9000])
    rare = (rows > 4000) & (rows < 4020)
    with pytest.raises(InputError, match="column 4 holds one value for each class"):
        convert(np.c_[many, rare], labels=rare)
