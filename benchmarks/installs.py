"""What a fresh installation compiles, and whether it remembers it, for `interfaces.py`."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import report, timed

import dasksub

# Loads every public name, and counts what Numba compiles for the methods given as arguments.
_FIRST_CALLS = """
import json, logging, os, sys
from numba.core.event import install_recorder
from dasksub import *
import dasksub, workloads

logging.getLogger("dasksub").setLevel(logging.WARNING)
assert dasksub.__file__.startswith(os.getcwd())
X, y = workloads.Case(rows=100).samples()
with install_recorder("numba:compile") as recorder:
    for method in sys.argv[1:]:
        for call in workloads.calls_in_memory(method, X, y).values():
            call()
print(json.dumps([os.access(dasksub.__path__[0], os.W_OK), len(recorder.buffer) // 2]))
"""
_NOBODY = 65534


def check_installs(methods, scratch):
    """The read-only copies run only the first method, as each would compile everything again."""
    os.chmod(scratch, 0o755)
    home = Path(scratch, "home")
    home.mkdir()
    home.chmod(0o777)
    writable, locked = _copy_package(scratch, "writable"), _copy_package(scratch, "locked")
    for path in [locked, *locked.rglob("*")]:
        path.chmod(0o555)

    _check_twice("writable install", partial(_run, writable, home, methods, read_only=False))
    name, run = f"read-only install, {methods[0]}", partial(_run, locked, read_only=True)
    try:
        _check_twice(name, partial(run, home, methods[:1]))
    except PermissionError:
        report(name, f"skipped: only root may run {sys.executable}")
        return
    seconds, count = run(locked / "no-home", methods[:1])
    report(f"{name}, no home", f"works, with {count} compilations in {seconds:.1f} s")


def _check_twice(name, run):
    runs = [run(), run()]
    measured = ", then ".join(f"{count} compilations in {s:.1f} s" for s, count in runs)
    report(name, measured, "none the second time", runs[1][1] == 0)


def _copy_package(scratch, name):
    folder = Path(scratch, name)
    source = Path(dasksub.__file__).parent
    shutil.copytree(source, folder / "dasksub", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).with_name("workloads.py"), folder)
    return folder


def _run(folder, home, methods, *, read_only):
    """Seconds and compilations of a new process, which must succeed."""
    caches = ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")
    env = {name: value for name, value in os.environ.items() if name not in caches}
    # Root can write anywhere.
    user = _NOBODY if read_only and os.getuid() == 0 else None
    seconds, printed = timed(
        lambda: subprocess.check_output(
            [sys.executable, "-c", _FIRST_CALLS, *methods],
            cwd=folder,
            env=env | {"HOME": str(home)},
            user=user,
            group=user,
        )
    )
    could_write, count = json.loads(printed)
    assert could_write != read_only
    return seconds, count
