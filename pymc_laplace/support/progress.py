"""A progress bar that appears only once the work has proved long."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

PATIENCE = 2.0
"""Seconds of silence before the bar appears."""


class _Bar:
    def __init__(self) -> None:
        self.started, self.stage = time.monotonic(), ""
        self.display: Progress | None = None

    def update(self, done: float, total: float | None) -> None:
        if self.display is None and time.monotonic() - self.started >= PATIENCE:
            columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
            self.display = Progress(*columns, redirect_stdout=False, redirect_stderr=False)
            self.display.add_task("", total=None)
            self.display.start()
        if self.display:
            self.display.update(self.display.task_ids[0], description=self.stage, completed=done, total=total)


class _Inner(_Bar):
    def __init__(self, outer: _Bar) -> None:
        super().__init__()
        self._outer = outer

    def update(self, done: float, total: float | None) -> None:
        self._outer.update(done, total)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


@contextmanager
def reporting(enabled: bool) -> Iterator[None]:
    """Work inside other work that has a bar keeps that one alive, without a word of its own."""
    outer = _current.get()
    bar = _Bar() if enabled else outer and _Inner(outer)
    token = _current.set(bar)
    try:
        yield
    finally:
        finish()
        _current.reset(token)


def finish() -> None:
    """End the bar, so that another can start."""
    if (bar := _current.get()) and bar.display:
        bar.stage = "Laplace fit"
        bar.update(1, 1)
        bar.display.stop()
    _current.set(None)


def stage(name: str) -> None:
    if bar := _current.get():
        bar.stage = name
        bar.update(0, 1)


def advance(done: float, total: float) -> None:
    if bar := _current.get():
        bar.update(done, total + 1e-9)
