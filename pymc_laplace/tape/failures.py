"""What it means when an Op raises.

A numerical failure makes its point impossible and is recorded, so that a fit can ask afterwards whether such points
held any mass. Any other exception is a fault in the Op, and stops the fit.
"""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pymc_laplace.errors import LaplaceError


class OpError(LaplaceError):
    """An Op raised an exception that no choice of parameters excuses. `member` is the place in the batch."""

    def __init__(self, message: str, member: int = 0) -> None:
        super().__init__(message)
        self.member = member


@dataclass
class Failures:
    """The members of a batch for which an Op failed, and what the first failure was."""

    members: set[int] = field(default_factory=set)
    description: str = ""


_watcher: ContextVar[Failures | None] = ContextVar("failures", default=None)


@contextmanager
def watching() -> Iterator[Failures]:
    """Collect the numerical failures of the enclosed work, which an outer watcher then does not see."""
    token = _watcher.set(seen := Failures())
    try:
        yield seen
    finally:
        _watcher.reset(token)


def record(op: Any, error: Exception, members: Iterable[int]) -> None:
    if (seen := _watcher.get()) is not None:
        seen.members.update(members)
        seen.description = seen.description or describe(op, error)


def describe(op: Any, error: Exception, place: str = "") -> str:
    return f"The Op {op} raised {type(error).__name__}{place}: {str(error).rstrip('. ')}"


def is_numerical(error: Exception) -> bool:
    """Whether the values caused the error: an overflow, a solver that gave up, an index or assertion of the graph."""
    if isinstance(error, IndexError | AssertionError):
        *_, (frame, _) = traceback.walk_tb(error.__traceback__)
        return frame.f_globals.get("__name__", "").startswith("pytensor.")
    is_unfinished_code = isinstance(error, NotImplementedError | RecursionError)
    return isinstance(error, ArithmeticError | ValueError | RuntimeError | Warning) and not is_unfinished_code


def abbreviated(value: Any) -> str:
    return np.array2string(np.asarray(value), precision=4, threshold=6, edgeitems=2, separator=", ").replace("\n", "")
