"""A model of the sweep, and the registry of all of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import pymc as pm

type Builder = Callable[[int], pm.Model]
type Kind = Literal["regression", "multilevel", "other"]

SCALES = (1, 10)


@dataclass(frozen=True)
class Case:
    build: Builder  # takes the scale: 1 is the usual size, 10 has ten times the rows
    kind: Kind  # regressions and multilevel models have speed targets of their own
    judged: tuple[str, ...]  # variables compared with the reference; empty means all the free ones
    time_growth: float  # of one gradient, with ten times the rows
    memory_growth: float


CASES: dict[str, Case] = {}


def case(
    kind: Kind = "other", judged: tuple[str, ...] = (), time_growth: float = 10, memory_growth: float = 10
) -> Callable[[Builder], Builder]:
    """Register a builder under its own name."""

    def register(build: Builder) -> Builder:
        CASES[build.__name__] = Case(build, kind, judged, time_growth, memory_growth)
        return build

    return register


def label(name: str, scale: int) -> str:
    return f"{name}@{scale}"
