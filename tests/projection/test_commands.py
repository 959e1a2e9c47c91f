import json

import numpy as np
import pytest
import scipy.sparse
import zarr
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
from tests.projection.images import make_images
from tests.stores import write

X, y = make_images()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    group = zarr.create_group("images.zarr")
    group["X"], group["y"] = X, y
    write("flat.zarr", X.reshape(len(X), -1))


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_fit_then_transform_gives_what_python_does():
    options = "--project both --n-components 4x3 --supervised --json"
    facts = json.loads(run(f"fit 2dlpp images.zarr --model m.zarr {options}").stdout)
    assert (facts["feature_shape"], facts["search"]) == ("4 x 3", "exact")
    assert run("transform m.zarr flat.zarr --out f.zarr").exit_code == 0
    expected = dasksub.TwoDLPP((4, 3), project="both", supervised=True).fit_transform(X, y)
    np.testing.assert_array_equal(zarr.open_array("f.zarr/X"), expected)


def test_a_graph_from_a_file():
    graph = scipy.sparse.eye_array(len(X), k=4, format="csr")
    scipy.sparse.save_npz("graph.npz", graph)
    run("fit 2dlpp flat.zarr --image-shape 9x7 --graph graph.npz --model m.zarr")
    expected = dasksub.TwoDLPP().fit(X, graph=graph).components_
    np.testing.assert_array_equal(dasksub.load("m.zarr").components_, expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit 2dlpp flat.zarr --model new.zarr", "--image-shape HxW"),
        ("fit 2dlpp images.zarr --model new.zarr --image-shape big", "such as 28x28"),
        ("fit 2dlpp images.zarr --model new.zarr --labels images.zarr", "only with --supervised"),
        ("fit 2dlpp images.zarr --model new.zarr --graph flat.zarr/zarr.json", "save_npz"),
        ("fit 2dlpp images.zarr --model m.zarr", "exists"),
        ("transform m.zarr images.zarr --out new.zarr", "fitted on 7 x 9"),
        ("transform images.zarr flat.zarr --out new.zarr", "not a dasksub model"),
        ("transform m.zarr flat.zarr --out m.zarr --overwrite", "will not replace"),
    ],
)
def test_bad_input_is_one_line(command, message, tmp_path):
    dasksub.TwoDLPP().fit(X.mT).save("m.zarr")
    result = run(command)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr
    assert not list(tmp_path.glob("new*"))
