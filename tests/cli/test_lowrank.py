import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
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
        ("lrr x.zarr --workers 1 --scheduler tcp://127.0.0.1:1", "not both"),
    ],
)
def test_bad_input_is_one_line_and_a_failing_status(command, message):
    result = run(command)
    assert result.exit_code == 2
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1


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
