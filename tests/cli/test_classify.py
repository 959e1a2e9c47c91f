import json
import re

import numpy as np
import pytest
import xarray as xr
import zarr
from click.testing import CliRunner
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

import dasksub
from dasksub.cli import main
from tests.classify.textbook import gallery
from tests.stores import write

X, Y, QUERIES = gallery([30, 5, 12], 12)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    zarr.create_group("g")
    for path, values in {
        "g/X": X,
        "g/y": Y,
        "q": QUERIES,
        "few": Y[:9],
        "names": np.array(["a"] * len(Y), "T"),
        "narrow": X[:, :3],
    }.items():
        write(path, values)


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "model"),
    [
        ("crc g --lam 0.3 --plain-residual", dasksub.CRC(0.3, regularized_residual=False)),
        ("abscrc g/X --labels g/y --b 0.5", dasksub.AbsCRC(b=0.5)),
        ("dsl g --kernel RBF --rank 20", dasksub.DSL(kernel="rbf", rank=20)),
        ("dsl g --class-weight none --keep-rows", dasksub.DSL(class_weight=None, keep_rows=True)),
        ("crc g --class-weight 1=4,2=0.5", dasksub.CRC(class_weight={"1": 4, "2": 0.5})),
    ],
)
def test_fit_and_score_give_what_the_library_does(arguments, model):
    assert json.loads(run(f"fit {arguments} --model m --json").stdout)["classes"] == 3
    assert dasksub.load("m").get_params() == model.get_params()
    zarr.open_array("q", mode="r+")[4, 0] = np.nan
    assert json.loads(run("score m q --out out --top-k 2 --json").stdout)["invalid"] == 1
    xr.testing.assert_allclose(xr.open_zarr("out"), dasksub.score(model.fit(X, Y), "q", top_k=2))


@pytest.mark.parametrize(("name", "model"), [("dsl", "DSL"), ("srmp", "SRMPClassifier")])
def test_weights_and_probabilities(name, model):
    write("w", weights := np.arange(len(Y)) % 3)
    run(f"fit {name} g --sample-weight w --class-weight 1=3 --model m")
    run("score m q --out out --probability")
    model = getattr(dasksub, model)(class_weight={1: 3}).fit(X, Y, weights)
    xr.testing.assert_allclose(xr.open_zarr("out"), dasksub.score(model, "q", probability=True))


def test_score_appends_to_a_table_and_prints_the_accuracy_of_all_of_it():
    model = dasksub.CRC(0.1).fit(X[::2], np.roll(Y, 3)[::2])
    model.save("m")
    write("first", X[:20])
    run("score m first --out s.csv")
    expected = {
        "appended": 27,
        "accuracy": accuracy_score(Y, model.predict(X)),
        "balanced_accuracy": balanced_accuracy_score(Y, model.predict(X)),
    }
    facts = json.loads(run("score m g --labels --out s.csv --append --json").stdout)
    assert {name: facts[name] for name in expected} == pytest.approx(expected)
    printed = run("score m g/X --out s.csv --append --labels g/y --unlabelled 1").stdout
    assert re.search(r"labelled +42\naccuracy +[\d.]+\nbalanced_accuracy +[\d.]+\n", printed)


def test_a_saved_pipeline_is_described_and_scores():
    pipeline = make_pipeline(StandardScaler(), dasksub.CRC(0.1)).fit(X, Y)
    dasksub.save(pipeline, "m")
    assert json.loads(run("info m --json").stdout)["steps"] == "StandardScaler, CRC"
    assert run("score m q --out out").exit_code == 0
    np.testing.assert_array_equal(xr.open_zarr("out")["label"], pipeline.predict(QUERIES))
    dasksub.save(Normalizer(), "unfitted")
    assert "fit it first" in run("transform unfitted q --out features").stderr


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit crc g --class-weight heavy --model new", "not auto, balanced, none or a list"),
        ("fit crc g --sample-weight few --model new", "47 samples, but 9 in sample_weight"),
        ("fit crc q --model new", "no array of labels named y"),
        ("fit crc g --labels few --model new", "47 samples, but there are 9 labels"),
        ("fit dsl g --mu -1 --model new", "mu must be a positive number"),
        ("fit crc g --model m", "exists"),
        ("score m narrow --out new", "3 features, but CRC is expecting 12"),
        ("score g q --out new", "not a dasksub model"),
        ("score m q --out m --overwrite", "m"),
        ("score m q --out m/new", "lies inside"),
        ("score m q --out new.csv --labels", "no array of labels named y"),
        ("score m q --out new.csv --labels few", "but there are 9 labels"),
        ("score m g/X --out new.csv --labels names", "none of the labels (a) is one of"),
        ("score m g/X --out names/s.csv --labels names", "lies inside the input"),
        ("score m q --out new --unlabelled 0", "only with labels"),
        ("score m q --out new --append --overwrite", "not both"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(command, message, tmp_path):
    dasksub.CRC(0.1).fit(X, Y).save("m")
    before = sorted(tmp_path.rglob("*"))
    result = run(command)
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert sorted(tmp_path.rglob("*")) == before
