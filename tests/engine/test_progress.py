import io
import logging
import re
import time
from types import SimpleNamespace

import pytest

import dasksub
from dasksub.engine import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def run(monkeypatch, stream, quiet_seconds=0):
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress, "_QUIET_SECONDS", quiet_seconds)
    monkeypatch.setenv("TERM", "xterm")
    job = progress.Progress("LRR")
    job.open()
    job.note("reading [bold]x.zarr")
    if job._timer and not quiet_seconds:
        job._timer.join()
    job.step("pass 3, gap 1.0e-02", 0.5)
    time.sleep(0.01)
    job.close()
    return stream.getvalue()


def test_a_terminal_gets_a_bar_with_pass_gap_and_time(monkeypatch):
    shown = run(monkeypatch, Terminal())
    for part in "\x1b[?25l", "pass 3, gap 1.0e-02", "[bold]x.zarr":
        assert part in shown
    assert re.search(r"0:\d\d:\d\d", shown)


def test_a_log_file_gets_plain_lines(monkeypatch):
    lines = run(monkeypatch, io.StringIO()).splitlines()
    assert [line.split("] ", 1)[1] for line in lines] == [
        "reading [bold]x.zarr",
        "pass 3, gap 1.0e-02",
    ]


def test_a_quick_job_is_silent(monkeypatch):
    assert run(monkeypatch, io.StringIO(), quiet_seconds=60) == ""


@pytest.mark.parametrize(("level", "records"), [(logging.INFO, 2), (logging.WARNING, 0)])
def test_the_logger_takes_over_or_silences(monkeypatch, caplog, level, records):
    with caplog.at_level(level, "dasksub"):
        assert run(monkeypatch, io.StringIO()) == ""
    assert len(caplog.records) == records


def test_rate_and_time_left_leave_out_what_an_earlier_run_did(monkeypatch):
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=iter([0, 20, 100]).__next__))
    meter = progress.Meter(1_000_000, "samples")
    meter.skipped, meter.done = 500_000, 100_000
    assert str(meter) == "60%, 5,000 samples/s, 0:01:20 left"
    meter.done = 500_000
    assert str(meter) == "100%, 5,000 samples/s"


def test_scoring_counts_every_query_once(anywhere, tmp_path, monkeypatch, caplog, small_blocks):
    monkeypatch.setattr(progress, "_LINE_SECONDS", -1)
    X, y = dasksub.make_subspaces(3500, 16, n_clusters=2, outliers=0)
    model = dasksub.CRC(0.1).fit(X[::70], y[::70])
    monkeypatch.setattr("dasksub.engine.graphs._MILESTONES", 16 if anywhere else 4)
    for out in None, tmp_path / "out":
        caplog.clear()
        with caplog.at_level("INFO", "dasksub"):
            dasksub.score(model, X, out=out, client=anywhere)
        *during, last = (line for line in caplog.messages if "%" in line)
        assert during
        assert all(re.search(r": \d\d?%, [\d,.]+ samples/s, [\d:]+ left$", line) for line in during)
        assert re.search(r": 100%, [\d,.]+ samples/s$", last)
