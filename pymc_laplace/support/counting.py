"""The work of a call, in a measure that is the same on every run."""

import sys
from collections.abc import Callable
from typing import Any

_RESOLUTION = 2
"""Counts are rounded to a power of this, since caches change them a little from call to call."""


def lines_run(call: Callable[[], Any]) -> int:
    """About how many lines of Python it executes."""
    count, previous = 1, sys.gettrace()

    def trace(*_: Any) -> Any:
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        call()
    finally:
        sys.settrace(previous)
    return _RESOLUTION ** (count.bit_length() - 1)
