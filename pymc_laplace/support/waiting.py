"""Long calls into compiled code, which Python cannot interrupt."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextvars import copy_context

LONG = 2e8
"""In about nanoseconds. On a processor ten times as slow, such a call would take two seconds."""
_POLL = 0.2
"""Windows delivers Ctrl-C only between waits."""


def interruptibly[T](work: float, call: Callable[[], T]) -> T:
    """If it is long, another thread makes the call, which must release the GIL. Ctrl-C leaves it to end by itself."""
    if work < LONG:
        return call()
    outcome, context = Future[T](), copy_context()

    def run() -> None:
        try:
            outcome.set_result(context.run(call))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()  # an executor's thread would hold up the interpreter's exit
    while not outcome.done():
        wait([outcome], _POLL)
    return outcome.result()
