"""A progress bar that appears only once the work has proved long."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

PATIENCE = 2.0
"""Seconds of silence before the bar appears."""


class _Bar:
    def __init__(self) -> None:
        self.stage, self._state = "", (0.0, 1.0)
        self._display: Progress | None = None
        self._timer = threading.Timer(PATIENCE, self._show)  # it fires during one long step too
        self._timer.daemon = True

    def start(self) -> None:
        self._timer.start()

    def _show(self) -> None:
        columns = SpinnerColumn(), TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
        display = Progress(*columns, redirect_stdout=False, redirect_stderr=False)
        display.add_task(self.stage, completed=int(self._state[0]), total=self._state[1])
        display.start()
        self._display = display

    def update(self, done: float, total: float) -> None:
        self._state = done, total
        if self._display:
            self._display.update(self._display.task_ids[0], description=self.stage, completed=done, total=total)

    def stop(self) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._display:
            self.stage = "Laplace fit"
            self.update(1, 1)
            self._display.stop()


class _Inner(_Bar):
    def __init__(self, outer: _Bar) -> None:
        super().__init__()
        self._outer = outer

    def update(self, done: float, total: float) -> None:
        self._outer.update(done, total)


_current: ContextVar[_Bar | None] = ContextVar("progress", default=None)


@contextmanager
def reporting(enabled: bool) -> Iterator[None]:
    """Work inside other work that has a bar keeps that one alive, without a word of its own."""
    outer = _current.get()
    bar = _Bar() if enabled else outer and _Inner(outer)
    token = _current.set(bar)
    if enabled and bar:
        bar.start()
    try:
        yield
    finally:
        finish()
        _current.reset(token)


def finish() -> None:
    """End the bar, so that another can start."""
    if bar := _current.get():
        bar.stop()
    _current.set(None)


def stage(name: str) -> None:
    if bar := _current.get():
        bar.stage = name
        bar.update(0, 1)


def advance(done: float, total: float) -> None:
    if bar := _current.get():
        bar.update(done, total + 1e-9)
