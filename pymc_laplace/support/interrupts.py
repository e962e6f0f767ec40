"""`pm.sample`, but an interrupt stays an interrupt.

PyMC's samplers and nutpie catch KeyboardInterrupt. They then go on to the next chain, or return the draws that they
have. So while they run, it travels as an exception that they do not catch.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import pymc as pm
import xarray as xr


class _Interrupt(BaseException):
    """A KeyboardInterrupt on its way out of a sampler."""


class _Guard:
    def __init__(self) -> None:
        self.was_interrupted, self._process = False, os.getpid()

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return function(*args, **kwargs)
            except KeyboardInterrupt:
                if os.getpid() != self._process:  # a forked chain, which the sampler expects to end this way
                    raise
                self.was_interrupted = True
                raise _Interrupt from None

        return guarded

    @contextmanager
    def on_ctrl_c(self) -> Iterator[None]:
        handler = signal.getsignal(signal.SIGINT)
        if not callable(handler) or threading.current_thread() is not threading.main_thread():
            yield  # Ctrl-C raises nothing here
            return
        signal.signal(signal.SIGINT, self.around(handler))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, handler)


def sample_to_the_end(*, chains: int, draws: int, **arguments: Any) -> xr.DataTree:
    """All the chains and draws that were asked for, or KeyboardInterrupt."""
    guard = _Guard()
    if arguments.get("callback"):
        arguments["callback"] = guard.around(arguments["callback"])
    try:
        with guard.on_ctrl_c():
            run = pm.sample(chains=chains, draws=draws, **arguments)
    finally:
        if guard.was_interrupted:  # compiled code may have dropped the exception, or changed its type
            raise KeyboardInterrupt from None
    sizes = run["posterior"].sizes
    if (sizes["chain"], sizes["draw"]) != (chains, draws):  # an Op raised it, or another thread did
        raise KeyboardInterrupt
    return run
