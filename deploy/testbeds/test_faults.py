"""The command against `dask scheduler` and `dask worker` processes that come, go and differ."""

import json
import signal
import sys

import psutil
import pytest
from distributed import Client

import dasksub
from testbeds.conftest import DEPLOY, ENDLESS
from tests.processes import eventually


@pytest.fixture
def scheduler(processes):
    return processes.scheduler()


def endless(processes, samples, *options, **env):
    """A job that is some passes in, and never ends by itself."""
    command = ["dasksub", "lrr", samples[0], "--out=out", *ENDLESS, "--max-passes=100000"]
    job = processes.start(*command, *options, **env)
    job.logs("pass 3,")
    return job


def ask(scheduler, question):
    with Client(scheduler.address, set_as_default=False) as client:
        return question(client)


def test_workers_may_all_leave_and_others_join(processes, scheduler, samples):
    first = processes.worker(scheduler)
    job = endless(processes, samples, "--scheduler-file=scheduler.json")
    first.kill()
    job.logs("the cluster now has 0 worker(s)")
    passes = job.log.count(", gap")
    processes.worker(scheduler)
    job.logs(f"pass {passes + 3},")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_frees_the_cluster_and_keeps_the_progress(number, processes, scheduler, samples):
    processes.worker(scheduler)
    slow = {"DASK_DASKSUB__CHECKPOINT_INTERVAL": "1h"}
    job = endless(processes, samples, DASK_SCHEDULER_ADDRESS=scheduler.address, **slow)
    job.send_signal(number)
    assert job.ends(128 + number).error == f"Error: stopped by {number.name}"
    eventually(lambda: not any(ask(scheduler, Client.has_what).values()), "the workers to be free")
    assert {path.name for path in processes.folder.glob("out*")} == {"out.checkpoint"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_local_workers_end_with_the_command(number, processes, samples):
    job = endless(processes, samples, "--workers=2")
    workers = psutil.Process(job.pid).children(recursive=True)
    # A terminal sends Ctrl-C to the workers too.
    job.signal_group(number) if number == signal.SIGINT else job.send_signal(number)
    job.ends(-number if number == signal.SIGKILL else 128 + number)
    eventually(lambda: not any(map(is_alive, workers)), "the workers to end")
    assert "KeyboardInterrupt" not in job.log


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("lost", "message"), [("worker", "has had no workers for 20 s"), ("scheduler", "scheduler")]
)
def test_a_lost_cluster_ends_the_job_with_a_status_that_says_to_try_again(
    lost, message, processes, scheduler, samples
):
    worker = processes.worker(scheduler)
    worker.logs("Registered to")
    job = endless(processes, samples, "--scheduler", scheduler.address, "--wait=20s")
    {"worker": worker, "scheduler": scheduler}[lost].kill()
    assert message in job.ends(75).error
    assert not (processes.folder / "out").exists()


def test_a_frozen_scheduler_is_not_waited_for_without_limit(processes, scheduler, samples):
    processes.worker(scheduler).logs("Registered to")
    job = endless(processes, samples, "--scheduler", scheduler.address, "--wait=10s")
    scheduler.send_signal(signal.SIGSTOP)
    assert "has not answered for 10 s" in job.ends(75).error


def test_a_worker_that_stays_paused_ends_the_job(processes, scheduler, samples):
    def pause(dask_worker):
        dask_worker.memory_manager.memory_pause_fraction = 1e-9

    processes.worker(scheduler).logs("Registered to")
    job = endless(processes, samples, "--scheduler", scheduler.address, "--wait=10s")
    ask(scheduler, lambda client: client.run(pause))
    assert "paused for want of memory for 10 s" in job.ends(75).error


def other_dasksub(folder, source):
    """The environment of a process in which `import dasksub` runs that source."""
    (folder / "other/dasksub").mkdir(parents=True)
    (folder / "other/dasksub/__init__.py").write_text(source)
    return {"PYTHONPATH": str(folder / "other")}


NONE, OLDER = 'raise ModuleNotFoundError("No module named dasksub")', '__version__ = "0.0.1"'


@pytest.mark.parametrize(
    ("who", "source", "message"),
    [
        ("worker", NONE, f"needs dasksub {dasksub.__version__}"),
        ("worker", OLDER, f"has dasksub 0.0.1, but this is {dasksub.__version__}"),
        ("scheduler", NONE, "the scheduler needs dasksub"),
    ],
    ids=["worker without", "older worker", "scheduler without"],
)
def test_a_process_without_this_release_is_named(who, source, message, processes, samples):
    env = other_dasksub(processes.folder, source)
    scheduler = processes.scheduler(**env if who == "scheduler" else {})
    processes.worker(scheduler, **env if who == "worker" else {})
    job = processes.start("dasksub", "lrr", samples[0], "--scheduler", scheduler.address).ends(2)
    assert message in job.error


def test_a_worker_that_joins_without_dasksub_is_named(processes, samples):
    # Such a worker exits when it is given a task, perhaps before the job has seen it. With the
    # first worker frozen, and no task queued or stolen, it is given none.
    scheduler = processes.scheduler(
        DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING="False",
        DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION="inf",
    )
    first = processes.worker(scheduler)
    job = endless(processes, samples, "--scheduler", scheduler.address)
    first.send_signal(signal.SIGSTOP)
    processes.worker(scheduler, **other_dasksub(processes.folder, NONE))
    assert "needs dasksub" in job.ends(2).error


def test_dasks_tls_settings_are_used(processes, samples):
    files = ["-keyout", "key.pem", "-out", "cert.pem", "-subj", "/CN=test"]
    processes.run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files)
    tls = {"DASK_DISTRIBUTED__COMM__TLS__CA_FILE": "cert.pem"}
    for role in "SCHEDULER", "WORKER", "CLIENT":
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__CERT"] = "cert.pem"
        tls[f"DASK_DISTRIBUTED__COMM__TLS__{role}__KEY"] = "key.pem"
    scheduler = processes.scheduler("--protocol=tls", **tls)
    processes.worker(scheduler, **tls)
    command = [sys.executable, "-m", "dasksub", "lrr", samples[0], "--scheduler", scheduler.address]
    assert scheduler.address.startswith("tls://")
    assert json.loads(processes.run(*command, "--json", **tls))["n_clusters"] == 4
    assert "TLS" in processes.start(*command).ends(2).error


@pytest.mark.parametrize("room", ["16k", "200k"])
def test_a_full_disk_is_one_line_and_no_result(room, processes, samples, tmp_path):
    (tmp_path / "disk").mkdir()
    processes.run("mount", "-t", "tmpfs", "-o", f"size={room}", "tmpfs", "disk")
    try:
        job = processes.start("dasksub", "lrr", samples[0], "--out=disk/out").ends(74)
        assert "No space left on device" in job.error
        assert {path.name for path in (tmp_path / "disk").iterdir()} <= {"out.checkpoint"}
    finally:
        processes.run("umount", "disk")


def test_every_method_survives_the_kill_of_a_worker_and_of_its_driver(processes):
    report = processes.start(sys.executable, DEPLOY.parent / "benchmarks/faults.py", "--kills=22")
    assert report.wait(1200) == 0, report.out + report.log
    assert report.out.count("%: ") == 22
