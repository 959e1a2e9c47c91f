"""The options that every long command shares. Signals and lost clusters are in deploy/testbeds."""

import json
import os
import signal

import dask
import pytest
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
from dasksub.engine.blocks import Blocks
from tests.processes import free_port
from tests.stores import write

X, _ = dasksub.make_subspaces(300, 12, n_clusters=2, subspace_dim=2)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("x.zarr", X)


def lrr(options):
    command = f"lrr x.zarr --lam 0.2 --n-clusters 1 {options}"
    return CliRunner().invoke(main, command.split(), catch_exceptions=False)


def test_the_scheduler_may_come_from_a_file_or_the_environment(client, caplog):
    caplog.set_level("INFO")
    with open("scheduler.json", "w") as file:
        json.dump({"address": client.scheduler.address}, file)
    assert json.loads(lrr("--scheduler-file scheduler.json --min-workers 2 --json").stdout)[
        "converged"
    ]
    # Dask reads DASK_SCHEDULER_ADDRESS into this setting.
    with dask.config.set({"scheduler-address": client.scheduler.address}):
        assert lrr("").exit_code == 0
    assert caplog.text.count("on 2 worker(s)") == 2


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--scheduler {running} --min-workers 3 --wait 2s", 75, "only 2 of 3 workers joined"),
        ("--scheduler tcp://127.0.0.1:{unused} --wait 0.2", 75, "cannot reach the scheduler"),
        ("--scheduler-file never.json --wait 0.2s", 75, "no scheduler wrote never.json in 0.2 s"),
        ("--scheduler-file x.zarr/zarr.json", 2, "not a Dask scheduler file"),
        ("--scheduler bogus://127.0.0.1:{unused}", 2, "cannot connect"),
        ("--scheduler-file a --workers 1", 2, "not both"),
        ("--min-workers 2", 2, "applies to a scheduler"),
        ("--wait soon", 2, "a length of time"),
        ("--checkpoint a --no-checkpoint", 2, "not both"),
        ("--checkpoint x.zarr/zarr.json/a", 2, "checkpoint"),
    ],
)
def test_a_failure_is_one_line_and_a_status_for_its_cause(options, status, message, client):
    result = lrr(options.format(running=client.scheduler.address, unused=free_port()))
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith("LRR [")]
    assert (result.exit_code, message in line) == (status, True), line


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("--out out", {"out.checkpoint"}),
        ("--model model", {"model.checkpoint"}),
        ("--out out --checkpoint mine", {"mine"}),
        ("--out out --no-checkpoint", set()),
    ],
)
def test_sigterm_keeps_the_progress_for_the_same_command(options, kept, monkeypatch, caplog):
    caplog.set_level("INFO")
    before = signal.getsignal(signal.SIGTERM)
    with monkeypatch.context() as patch:
        patch.setattr(Blocks, "map", lambda *_: signal.raise_signal(signal.SIGTERM))
        assert lrr(options).exit_code == 143
    assert signal.getsignal(signal.SIGTERM) == before
    assert set(os.listdir()) == {"x.zarr", *kept}
    assert lrr(options).exit_code == 0
    assert ("continuing from" in caplog.text) == bool(kept)
    assert set(os.listdir()) == {"x.zarr", options.split()[1]}
