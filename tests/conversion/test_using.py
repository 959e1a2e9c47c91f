"""What a converted store knows about its samples reaches the methods and their results."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import dasksub
from dasksub import CRC, InputError

X, Y = dasksub.make_subspaces(90, 12, n_clusters=3, subspace_dim=2, outliers=0)
TABLE = pd.DataFrame(X).add_prefix("f").assign(label=Y).set_axis([f"s{at}" for at in range(90)])


@pytest.fixture
def stored(tmp_path):
    def store(name, table, **options):
        table.to_csv(tmp_path / "table.csv")
        dasksub.convert(tmp_path / "table.csv", tmp_path / name, quiet=True, **options)
        return tmp_path / name

    return store


@pytest.mark.parametrize("opened", [str, lambda path: xr.open_zarr(path)["X"]])
def test_columns_in_another_order_are_refused(stored, tmp_path, opened):
    CRC().fit(stored("train", TABLE)).save(tmp_path / "model")
    model = dasksub.load(tmp_path / "model")
    assert model.score(opened(tmp_path / "train"), Y) == 1
    with pytest.raises(InputError, match="column 2 is 'f10', but was 'f2' in fit"):
        model.predict(opened(stored("test", TABLE[sorted(TABLE)])))


def test_lost_names_are_damage_and_other_periods_are_other_features(stored):
    data = stored("data", TABLE)
    (data / "feature_name/c/0").unlink()
    with pytest.raises(InputError, match=r"feature_name has no data .* damaged"):
        CRC().fit(data)
    one, other = (
        xr.DataArray(X, {"month": pd.period_range(year, periods=12, freq="M")}, ("sample", "month"))
        for year in ("2020", "2021")
    )
    with pytest.raises(InputError, match="'2021-01', but was '2020-01'"):
        CRC().fit(one, Y).score(other, Y)


def test_results_carry_the_ids(stored, tmp_path):
    data = stored("data", TABLE)
    dasksub.lrr(data, n_clusters=3, out=tmp_path / "clusters")
    scores = dasksub.score(CRC().fit(data), data)
    for result in xr.open_zarr(tmp_path / "clusters"), scores:
        assert result["label"]["id"].values.tolist() == TABLE.index.tolist()


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (Y, {"unlabelled": 0}, [1, 2]),
        (np.array(["", "a", "b"])[Y], {}, ["a", "b"]),
        (Y - 1, {}, [-1, 0, 1]),
    ],
)
def test_a_fit_leaves_out_what_was_converted_as_unlabelled(stored, labels, options, classes):
    data = stored("data", TABLE.assign(label=labels), **options)
    assert CRC().fit(data).classes_.tolist() == classes
