"""Ctrl-C and the progress bar during one long call into compiled code."""

import signal
import threading

import pytest

from pymc_laplace.support import progress
from pymc_laplace.support.waiting import LONG, interruptibly


def test_ctrl_c_does_not_wait_for_a_long_call(request):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    release, ended = threading.Event(), threading.Event()

    def deaf():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(30)
        ended.set()

    with pytest.raises(KeyboardInterrupt):
        interruptibly(LONG, deaf)
    assert not ended.is_set()
    release.set()


def test_a_long_call_returns_and_raises_as_any_other():
    assert interruptibly(LONG, threading.current_thread) is not threading.current_thread()
    with pytest.raises(ZeroDivisionError):
        interruptibly(LONG, lambda: 1 / 0)


def test_the_bar_appears_although_no_step_reports(capfd, monkeypatch):
    monkeypatch.setattr(progress, "PATIENCE", 0.01)
    with progress.reporting(True):
        progress._current.get()._timer.join()
    assert "Laplace fit" in capfd.readouterr().out
