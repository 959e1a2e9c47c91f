import logging

import numba
import numpy as np
import pytest

from dasksub.engine import compiler


@pytest.fixture
def load_loop(tmp_path, monkeypatch):
    """Defines a loop in a file of its own, as each new process would."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    path = tmp_path / "loop.py"
    path.write_text("def first(values):\n    return values[0]\n")

    def load():
        names = {"__name__": __name__}
        exec(compile(path.read_text(), path, "exec"), names)
        return compiler.compiled()(names["first"])

    return load


@pytest.mark.parametrize("blocked", [[], ["__pycache__"]])
def test_a_loop_is_compiled_once(tmp_path, load_loop, blocked):
    for name in blocked:
        (tmp_path / name).touch()  # a file in a folder's place stops root too
    earlier, later = load_loop(), load_loop()
    assert earlier(np.array([3.0])) == later(np.array([3.0])) == 3
    assert earlier.stats.cache_misses
    assert not later.stats.cache_misses


def test_loops_run_with_nowhere_to_keep_them(tmp_path, load_loop, caplog):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "home").touch()
    compiler._warn_once.cache_clear()
    with caplog.at_level(logging.WARNING, "dasksub"):
        load_loop()
        assert load_loop()(np.array([3.0])) == 3
    assert caplog.text.count("NUMBA_CACHE_DIR") == 1
