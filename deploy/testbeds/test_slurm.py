"""The shipped batch script and dask-jobqueue example, under real slurmctld and slurmd."""

import json
import sys

import pytest
from zarr.storage import LocalStore

from testbeds.conftest import DEPLOY, ENDLESS
from testbeds.results import assert_same_clusters
from tests.processes import Processes, eventually

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={0}/munge.sock
StateSaveLocation={0}/state
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/ctld.pid
SlurmdPidFile={0}/d.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=64000
PartitionName=debug Nodes=ALL Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm_conf(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder))
    for name in "state", "spool":
        (folder / name).mkdir()
    with Processes(folder, SLURM_CONF=str(folder / "slurm.conf")) as processes:
        processes.run("mungekey", "--create", f"--keyfile={folder}/munge.key")
        files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
        options = [f"--{option}={folder}/munge.{end}" for option, end in files.items()]
        # It would otherwise insist that every user can reach the socket.
        processes.start("munged", "--foreground", "--force", *options)
        eventually((folder / "munge.sock").exists, "munged")
        processes.start("slurmctld", "-D")
        processes.start("slurmd", "-D", "-N", "localhost")

        def idle():
            sinfo = processes.start("sinfo", "--noheader", "--format=%t")
            return sinfo.wait() == 0 and sinfo.out.strip() == "idle"

        eventually(idle, "the Slurm node")
        yield processes.env["SLURM_CONF"]


@pytest.fixture
def slurm(processes, slurm_conf):
    processes.env |= {"SLURM_CONF": slurm_conf, "DASKSUB_INTERFACE": "lo"}
    yield processes
    processes.run("scancel", "--partition=debug")


def submit(slurm, log, *command):
    """An `sbatch` that ends with the job, and with its status."""
    options = ["--wait", "--parsable", "--ntasks=3", f"--output={log}.out", f"--error={log}.log"]
    return slurm.start("sbatch", *options, DEPLOY / "slurm/job.sbatch", *command)


def wait_for_an_empty_queue(slurm):
    eventually(lambda: not slurm.run("squeue", "--noheader"), "Slurm to free the job's cores")


def left_in(folder):
    return {path.name for path in folder.iterdir() if path.suffix not in (".log", ".out")} - {
        "logs"
    }


def test_the_batch_script_runs_a_command_on_workers_that_need_its_key(slurm, samples, tmp_path):
    data, expected = samples
    out = "my {clusters}; $HOME.zarr"
    job = submit(slurm, "job", "lrr", data, "--out", out, "--json")
    scheduler_file = eventually(lambda: next(tmp_path.glob(".*/scheduler.json"), None), "a job")
    assert scheduler_file.parent.stat().st_mode & 0o077 == 0
    assert "tls://" in eventually(scheduler_file.read_text, "the scheduler's address")

    assert job.wait(600) == 0, (tmp_path / "job.log").read_text()
    log = (tmp_path / "job.log").read_text()
    assert "on 2 worker(s)" in log
    assert json.loads((tmp_path / "job.out").read_text())["n_clusters"] == 4
    # xarray would hand Zarr the path as text, which it reads as a URL and cuts at the semicolon.
    assert_same_clusters(LocalStore(tmp_path / out), expected)
    assert left_in(tmp_path) == {out}
    wait_for_an_empty_queue(slurm)


def test_a_cancelled_job_frees_its_cores_and_continues_when_submitted_again(
    slurm, samples, tmp_path
):
    data, _ = samples
    command = ["lrr", data, "--out=out", *ENDLESS]
    submit(slurm, "first", *command, "--max-passes=100000")
    log = tmp_path / "first.log"
    eventually(lambda: log.exists() and "pass 4," in log.read_text(), "four passes")
    slurm.run("scancel", "--name=dasksub")
    wait_for_an_empty_queue(slurm)
    assert "out.checkpoint" in left_in(tmp_path)
    assert "out" not in left_in(tmp_path)

    submit(slurm, "second", *command, "--max-passes=6").ends()
    assert "continuing from" in (tmp_path / "second.log").read_text()
    assert left_in(tmp_path) == {"out"}


def test_the_job_has_the_status_of_its_command(slurm, tmp_path):
    submit(slurm, "job", "lrr", "typo.zarr").ends(2)
    assert "typo.zarr does not exist" in (tmp_path / "job.log").read_text()
    wait_for_an_empty_queue(slurm)


def test_the_jobqueue_example_submits_its_workers_and_cancels_them(slurm, samples, tmp_path):
    data, expected = samples
    options = ["--jobs=2", "--cores=1", "--memory=2GB", "--interface=lo"]
    slurm.run(sys.executable, DEPLOY / "slurm/jobqueue.py", data, "out", *options)
    assert_same_clusters(tmp_path / "out", expected)
    wait_for_an_empty_queue(slurm)
