import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import dasksub
from dasksub.cli import lowrank, main
from dasksub.clusters.geometries import AFFINITIES
from tests.stores import write

X, Y = dasksub.make_subspaces(900, 30, n_clusters=3, subspace_dim=3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("x.zarr", X)


def run(command):
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def facts(output):
    return {
        name: value.strip()
        for name, _, value in (line.partition("  ") for line in output.splitlines())
    }


def test_lrr_writes_what_the_function_returns_and_info_describes_it():
    result = run("lrr x.zarr --out out.zarr --model model.zarr --n-clusters 3 --lam 0.15")
    expected = dasksub.lrr(X, n_clusters=3, lam=0.15)
    np.testing.assert_array_equal(xr.open_zarr("out.zarr")["label"], expected.labels_)
    assert facts(result.stdout)["outliers"] == str(expected.outliers_.sum())
    assert facts(run("info x.zarr").stdout)["samples"] == "900"
    assert facts(run("info out.zarr").stdout)["lam"] == "0.15"
    assert facts(run("info model.zarr").stdout)["model"] == "LRR"


def test_lrr_runs_on_a_scheduler_with_samples_as_columns(client):
    write("columns.zarr", X.T)
    result = run(
        f"lrr columns.zarr --sample-axis 1 --out out.zarr --scheduler {client.scheduler.address}"
    )
    assert facts(result.stdout)["n_clusters"] == "3"
    assert dasksub.clustering_accuracy(Y, xr.open_zarr("out.zarr")["label"]) > 0.99


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lrr typo.zarr", "does not exist"),
        ("info typo.zarr", "does not exist"),
        ("lrr x.zarr --out x.zarr --overwrite", "the input"),
        ("lrr x.zarr --out a --model a", "separate paths"),
        ("lrr x.zarr --n-clusters 901", "more than the 900"),
        ("lrr x.zarr --lam much", "not a valid float"),
        ("lrr x.zarr --affinity cosine", "not one of 'auto', 'lrr'"),
        ("lrr x.zarr --max-rank all", "not a whole number or auto or none"),
        ("lrr x.zarr --contamination 0.7", "contamination"),
        ("recut x.zarr x.zarr --n-clusters 2", "not a dasksub model"),
        ("lrr x.zarr --workers 1 --scheduler tcp://127.0.0.1:1", "not both"),
    ],
)
def test_bad_input_is_one_line_and_a_failing_status(command, message):
    result = run(command)
    assert result.exit_code == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("--affinity angle --max-rank none", {"affinity": "angle", "max_rank": None}),
        ("--contamination 0.2 --max-rank 12", {"contamination": 0.2, "max_rank": 12}),
        ("--affinity auto --max-rank auto", {}),
    ],
)
def test_options_reach_the_model(words, options):
    assert run(f"lrr x.zarr --model model --n-clusters 3 {words}").exit_code == 0
    assert dasksub.load("model").get_params() == dasksub.LRR(3, **options).get_params()


def test_the_command_offers_every_affinity():
    assert lowrank.AFFINITIES == AFFINITIES


@pytest.mark.filterwarnings("default::dasksub.UnclearClustersWarning")
@pytest.mark.parametrize("command", ["lrr", "cluster"])
@pytest.mark.parametrize("verdict", ["clear", "unclear"])
def test_the_verdict_is_printed_and_info_repeats_it(command, verdict):
    noise = np.random.default_rng(0).standard_normal((200, 30))
    write("rows", X[Y >= 0][::4] if verdict == "clear" else noise)
    result = run(f"{command} rows --n-clusters 3 --out out --model model --quiet")
    model = dasksub.load("model")
    for shown in result, run("info out"), run("info model"):
        found = facts(shown.stdout)
        assert list(found)[-3:] == ["cluster_sizes", "stability", "verdict"]
        assert found["cluster_sizes"] == ", ".join(map(str, model.cluster_sizes_))
        stability = [float(each) for each in found["stability"].split(",")]
        assert stability == pytest.approx(model.stability_, abs=1e-3)
        assert (shown.exit_code, found["verdict"]) == (0, verdict)
    warned = [line.partition(" are not")[0] for line in result.stderr.splitlines()]
    assert warned == ["Warning: the 3 clusters"] * (verdict == "unclear")


@pytest.mark.parametrize(("command", "data"), [("lrr", "a"), ("cluster", "a b")])
def test_recut_writes_what_the_method_returns(command, data):
    write("a", X[Y >= 0][::3, :20])
    write("b", X[Y >= 0][::3, 20:])
    run(f"{command} {data} --n-clusters 2 --model two")
    result = run(f"recut two {data} --n-clusters 4 --out out --model four --json")
    expected = dasksub.load("two").recut(data.split() if " " in data else data, 4)
    assert json.loads(result.stdout)["cluster_sizes"] == expected.cluster_sizes_.tolist()
    np.testing.assert_array_equal(xr.open_zarr("out")["label"], expected.labels_)
    assert [dasksub.load(name).n_clusters_ for name in ("two", "four")] == [2, 4]
    assert "exists" in run(f"recut two {data} --n-clusters 5 --out out").stderr
    assert run(f"recut two {data} --n-clusters auto --model two --overwrite").exit_code == 0
    assert dasksub.load("two").n_clusters_ == 3


def test_only_a_clustering_can_be_cut_again():
    dasksub.CRC().fit(X, Y + 1).save("model")
    result = run("recut model x.zarr --n-clusters 2")
    assert (result.exit_code, "can be cut again" in result.stderr) == (2, True)


def test_the_demo_runs_on_a_cluster_that_it_starts_and_stops(tmp_path):
    command = [sys.executable, "-m", "dasksub", "demo", "--n-samples", "5000", "--dir", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "on 2 worker(s)" in result.stderr
    assert facts(result.stdout)["n_clusters"] == "10"
    assert float(facts(result.stdout)["accuracy"].rstrip("%")) > 99.5
    assert [path.name for path in tmp_path.iterdir()] == ["x.zarr"]


def test_help_imports_no_heavy_library():
    code = "import sys, dasksub.cli; print({'numpy', 'dask', 'zarr', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("command", ["lrr", "cluster"])
def test_a_job_stopped_between_its_result_and_its_model_continues(command, monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt

    line = f"{command} x.zarr --out out --model model --n-clusters"
    with monkeypatch.context() as patch:
        patch.setattr(
            {"lrr": dasksub.LRR, "cluster": dasksub.SRMPClustering}[command], "save", stop
        )
        assert run(f"{line} 3").exit_code == 130
    assert "out exists" in run(f"{line} 2").stderr
    finished = {path: path.stat().st_ino for path in Path("out").rglob("*")}
    assert run(f"{line} 3").exit_code == 0
    assert {path: path.stat().st_ino for path in Path("out").rglob("*")} == finished
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out", "x.zarr"]
    np.testing.assert_array_equal(xr.open_zarr("out")["label"], dasksub.load("model").labels_)
    assert "model exists" in run(f"{line} 3").stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model file/model", "cannot write"),
        ("--model model --checkpoint model/progress", "must lie outside"),
        ("--scheduler=", "--scheduler is empty"),
    ],
)
def test_what_would_fail_late_or_in_silence_is_refused_first(options, message, monkeypatch):
    Path("file").touch()
    monkeypatch.setattr(dasksub.LRR, "fit", None)
    result = run(f"lrr x.zarr {options}")
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_an_empty_checkpoint_that_a_kill_left_is_removed():
    Path("out.checkpoint").mkdir()
    assert run("lrr x.zarr --out out --n-clusters 3 --lam 0.15").exit_code == 0
    assert not Path("out.checkpoint").exists()
