"""A job's progress: a bar on terminals and in notebooks, and log lines elsewhere."""

import logging
import sys
import threading
import time
from datetime import timedelta
from typing import Any

logger = logging.getLogger("dasksub")

# Jobs shorter than this print nothing unless logging was set up to hear them.
_QUIET_SECONDS = 1.0
# The least time between two lines about the same step.
_LINE_SECONDS = 5.0


def _interactive() -> bool:
    shell = sys.modules.get("IPython") and sys.modules["IPython"].get_ipython()
    return hasattr(shell, "kernel") or (sys.stderr is not None and sys.stderr.isatty())


class Meter:
    """Counts work from now on. Its text is the share that is done, the rate and the time left."""

    def __init__(self, total: int, unit: str = "") -> None:
        self.total, self.unit = total, unit
        self.done = 0
        self.skipped = 0  # by an earlier run, which says nothing of this one's rate
        self._began = time.monotonic()

    @property
    def left(self) -> int:
        return max(0, self.total - self.skipped - self.done)

    @property
    def share(self) -> float:
        return 1 - self.left / self.total

    def __str__(self) -> str:
        parts, seconds = [f"{self.share:.0%}"], time.monotonic() - self._began
        if self.unit and seconds:
            rate = self.done / seconds
            parts.append(f"{rate:,.{0 if rate >= 10 else 2}f} {self.unit}/s")
        if self.left and self.done:
            parts.append(f"{timedelta(seconds=round(seconds * self.left / self.done))} left")
        return ", ".join(parts)


class Progress:
    """Silent when the `dasksub` logger's own level is set above INFO."""

    def __init__(self, title: str) -> None:
        self._title, self._began = title, time.monotonic()
        self._step, self._share, self._last_line = "starting", 0.0, self._began
        self._lock = threading.Lock()
        self._held: list[str] | None = []
        self._bar: Any = None
        self._timer: threading.Timer | None = None

    def open(self) -> None:
        if logger.level <= logging.INFO:
            self._timer = threading.Timer(_QUIET_SECONDS, self._appear)
            self._timer.daemon = True
            self._timer.start()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        if self._bar:
            self._bar.stop()

    def note(self, message: str) -> None:
        """Record a choice or a finding."""
        line = f"{self._title} [{time.monotonic() - self._began:.1f} s] {message}"
        logger.info("%s", line)
        with self._lock:
            if self._held is None:
                self._show(line)
            else:
                self._held.append(line)

    def announce(self, message: str) -> None:
        """A note that even a short job shows."""
        self.note(message)
        if self._timer:
            with self._lock:
                self._show_held()

    def step(self, description: str, share: float | None = None) -> None:
        """Say what is happening now, and how much of the job is done if that is known."""
        self._step, self._last_line = description, time.monotonic()
        if not self._redraw(share):
            self.note(description)

    def advance(self, meter: Meter) -> None:
        """Show how far the current step has come. Its last line is never left out."""
        due = time.monotonic() > self._last_line + _LINE_SECONDS or (meter.unit and not meter.left)
        if not self._redraw(meter.share, f": {meter}") and due:
            self._last_line = time.monotonic()
            self.note(f"{self._step}: {meter}")

    def _redraw(self, share: float | None, detail: str = "") -> bool:
        self._share = self._share if share is None else share
        if self._bar:
            task = self._bar.task_ids[0]
            self._bar.update(task, description=self._step + detail, completed=self._share)
        return self._bar is not None

    def _show(self, line: str) -> None:
        if logger.hasHandlers() and logger.isEnabledFor(logging.INFO):
            return
        if self._bar:
            self._bar.console.print(line, markup=False, highlight=False)
        else:
            print(line, file=sys.stderr, flush=True)

    def _show_held(self) -> None:
        for line in self._held or ():
            self._show(line)
        self._held = None

    def _appear(self) -> None:
        with self._lock:
            self._show_held()
            if _interactive():
                self._bar = self._start_bar()

    def _start_bar(self) -> Any:
        from rich import console, progress

        bar = progress.Progress(
            progress.TextColumn(self._title, style="bold", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.description}", markup=False),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        )
        # The total is never reached, so the clock keeps running between steps.
        bar.update(bar.add_task(self._step, total=1.001), completed=self._share)
        bar.tasks[0].start_time = self._began
        bar.start()
        return bar
