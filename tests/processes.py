"""Real processes on loopback: the `dasksub` command, Dask's scheduler and workers, and servers."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

# Generous, since a test that waits this long has already failed on an idle machine.
PATIENCE = int(os.environ.get("DASKSUB_TEST_PATIENCE", 300))


def eventually(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process(subprocess.Popen):
    """A process in a group of its own, whose output goes to files."""

    def __init__(self, command, stem, env, cwd):
        self._out, self._log = stem.with_suffix(".out"), stem.with_suffix(".log")
        with open(self._out, "w") as out, open(self._log, "w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": log}
            # A shell's background jobs ignore Ctrl-C, and their children inherit that.
            command = ["env", "--default-signal=INT", *command]
            super().__init__(command, env=env, cwd=cwd, process_group=0, **streams)

    @property
    def out(self):
        return self._out.read_text(errors="replace")

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def error(self):
        """A command's one line about its failure."""
        (line,) = (line for line in self.log.splitlines() if line.startswith("Error: "))
        return line

    def logs(self, text):
        """Wait for the text, and fail at once if the process ends without it."""
        eventually(lambda: self.poll() is not None or text in self.log, f"{text!r} in the log")
        assert text in self.log, self.log

    def ends(self, status=0):
        assert self.wait(PATIENCE) == status, self.out + self.log
        return self

    def signal_group(self, number):
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)


class Processes:
    """Starts processes in a folder, and kills what is left of them at the end of a `with` block."""

    def __init__(self, folder, **env):
        self.folder, self._started = Path(folder), []
        self._logs = self.folder / "logs"
        self._logs.mkdir(parents=True, exist_ok=True)
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        self.env = {**os.environ, "PATH": path, **env}
        self.env.pop("DASK_SCHEDULER_ADDRESS", None)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in reversed(self._started):
            if process.returncode is None:
                process.signal_group(signal.SIGKILL)
                process.wait()

    def start(self, *command, **env):
        stem = self._logs / f"{len(self._started)}-{Path(command[0]).name}"
        self._started.append(Process(list(map(str, command)), stem, self.env | env, self.folder))
        return self._started[-1]

    def run(self, *command, **env):
        return self.start(*command, **env).ends().out

    def scheduler(self, *options, **env):
        """The process, whose `address` is also in the file `scheduler.json`."""
        file = self.folder / "scheduler.json"
        file.unlink(missing_ok=True)
        options = [*_LOOPBACK, "--port=0", "--no-dashboard", f"--scheduler-file={file}", *options]
        process = self.start("dask", "scheduler", *options, **env)
        eventually(lambda: file.exists() and file.read_text().endswith("}"), "the scheduler")
        process.address = json.loads(file.read_text())["address"]
        return process

    def worker(self, scheduler, *options, **env):
        options = [*_LOOPBACK, "--nthreads=1", "--no-nanny", "--memory-limit=2GB", *options]
        return self.start("dask", "worker", scheduler.address, *options, **env)


_LOOPBACK = ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
