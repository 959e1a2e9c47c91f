import json

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

import dasksub
from dasksub.cli import main
from dasksub.cli.info import JOBS
from dasksub.data.inputs import open_samples
from dasksub.engine.core import Engine
from dasksub.engine.plan import Worker
from dasksub.lowrank.budget import fit_needs

X, Y = dasksub.make_subspaces(200, 144, n_clusters=2, outliers=0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    return CliRunner().invoke(main, f"info {command}".split(), catch_exceptions=False)


def info(command):
    result = run(f"{command} --json")
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def group(name, **arrays):
    store = zarr.create_group(name)
    for array, values in arrays.items():
        store.create_array(array, data=values)


@pytest.fixture
def billion():
    """Only the description of a store, so any attempt to read samples would fail."""
    zarr.create_array("big", shape=(10**9, 128), chunks=(32768, 128), dtype=np.float32)


@pytest.mark.parametrize("job", JOBS)
def test_every_job_has_an_estimate(job):
    group("x", X=X.reshape(-1, 12, 12), y=Y)
    dasksub.CRC().fit(X, Y).save("model")
    facts = info(f"x --job {job}" + " --model model" * (job == "score"))
    assert facts["samples"] == 200
    assert facts["passes"][0].isdigit()
    least, usual = (facts[name] for name in ("least_worker_memory", "worker_memory"))
    assert 300 << 20 < least <= usual < 1 << 30


def test_more_workers_share_the_data_and_more_threads_need_more_memory(billion):
    few, many = (info(f"big --workers {count}") for count in (32, 256))
    kept = [facts["worker_memory_to_read_once"] for facts in (few, many)]
    assert 512e9 / 32 < kept[0] < 2 * 512e9 / 32
    assert 512e9 / 256 < kept[1] < 2 * 512e9 / 256
    threaded = info("big --workers 32 --threads 8")
    assert threaded["worker_memory"] > 2 * few["worker_memory"]
    assert info("big --workers 32 --memory-limit 1TB")["data_kept_in_memory"] == "100%"
    assert 10 < int(info("big --workers 32 --memory-limit 8GB")["data_kept_in_memory"][:-1]) < 35


def test_the_least_memory_is_where_the_job_itself_starts_to_refuse(monkeypatch):
    zarr.create_array("wide", shape=(10**5, 3000), chunks=(1000, 3000), dtype=np.float32)
    least, source = info("wide")["least_worker_memory"], open_samples("wide")

    def plan_with(limit):
        worker = Worker("a worker", 1, int(limit), 250 << 20)
        monkeypatch.setattr("dasksub.engine.runners.this_process", lambda *_: worker)
        with Engine(source, title="test") as engine:
            engine.blocks(fit_needs(source, source, 256, False, False))

    plan_with(least)
    with pytest.raises(dasksub.NotEnoughMemoryError):
        plan_with(0.85 * least)
    assert "It would need" in run(f"wide --memory-limit {int(0.85 * least)}").stderr


def test_views_and_cubes_are_described():
    group("views", view0=X, view1=X[:, :5])
    facts = info("views")
    assert (facts["views"], facts["features"]) == ("view0, view1", "144, 5")
    group("cube", X=X.reshape(10, 20, 144))
    assert info("cube --sample-axis 0,1")["samples"] == "10 x 20"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("big --job score", "needs a --model"),
        ("big --job crc", "no array of labels"),
        ("big --memory-limit lots", "not an amount of memory"),
    ],
)
def test_an_estimate_that_cannot_be_made_says_why(command, message, billion):
    result = run(command)
    assert (result.exit_code, message in result.stderr) == (2, True)
