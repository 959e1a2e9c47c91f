import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
from tests.pursuit.signals import subspace_views

VIEWS, Y = subspace_views()


def run(command):
    return CliRunner().invoke(main, command.split())


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group = zarr.create_group("data")
    for name, values in {"view0": VIEWS[0], "view1": VIEWS[1], "y": Y}.items():
        group.create_array(name, data=values)
    zarr.create_array("short", data=VIEWS[1][:7])


@pytest.mark.parametrize(
    ("views", "labels"), [("data", ""), ("data/view0 data/view1", "--labels data/y")]
)
def test_fit_then_score(views, labels):
    fitted = run(f"fit srmp {views} {labels} --model model --loss Cauchy --n-nonzero 6")
    assert fitted.exit_code == 0, fitted.output
    model = dasksub.load("model")
    assert (model.loss, model.n_nonzero_, model.n_views_) == ("cauchy", 6, 2)
    scored = run(f"score model {views} --out scores")
    assert scored.exit_code == 0, scored.output
    np.testing.assert_array_equal(xr.open_zarr("scores").label, Y)


def test_unlabelled_samples_are_left_out():
    assert run("fit srmp data --model model --unlabelled 1").exit_code == 0
    model = dasksub.load("model")
    assert (model.classes_.tolist(), model.n_atoms_) == ([0, 2, 3], 180)
    np.testing.assert_array_equal(model.predict(VIEWS)[Y != 1], Y[Y != 1])


@pytest.mark.parametrize("arguments", ["data", "data/view0 data/view1 --n-neighbors all"])
def test_cluster(arguments):
    result = run(f"cluster {arguments} --out labels --model model")
    assert result.exit_code == 0, result.output
    labels = xr.open_zarr("labels").label.values
    assert dasksub.clustering_accuracy(Y, labels) == 1
    np.testing.assert_array_equal(dasksub.load("model").predict(VIEWS), labels)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("cluster data/view0 short", "view 0 has 240, view 1 has 7"),
        ("cluster data --out data/view0/labels", "inside the input"),
        ("cluster data --n-neighbors few", "few"),
        ("fit srmp data/view0 missing --model model", "missing does not exist"),
        ("fit srmp data/view0 data/view1 --model model", "--labels"),
        ("fit srmp data --model short", "exists"),
    ],
)
def test_bad_input_gets_one_line(command, message):
    result = run(command)
    assert result.exit_code == 2
    assert message in result.output
    assert len(result.output.splitlines()) == 1
