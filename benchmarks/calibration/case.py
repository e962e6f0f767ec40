"""A case is a family of models and a seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pymc as pm

from benchmarks.calibration.truth import Truth

type Views = Mapping[str, Callable[[np.ndarray], np.ndarray]]

HALVES = ("tuning", "report")
CYCLE = 1200  # seeds that differ by this have the same design in every family
FIRST_REPORT_SEED = 2 * CYCLE  # raise it by a cycle once a report has led to a change, and its cases join the tuning


class Problem(NamedTuple):
    """A model and the way to find its truth."""

    model: pm.Model
    find_truth: Callable[[], Truth]
    # Functions of a variable that its truth describes instead: the log under infinite variance, or a relabelling.
    views: Views = MappingProxyType({})


type Family = Callable[[int], Problem]


@dataclass(frozen=True)
class Case:
    """One generated model."""

    family: Family
    seed: int
    kind: str  # of difficulty
    multilevel: bool

    @property
    def name(self) -> str:
        return f"{self.family.__name__}-{self.seed}"

    @property
    def half(self) -> str:
        return HALVES[self.seed >= FIRST_REPORT_SEED]

    def build(self) -> Problem:
        return self.family(self.seed)


def design[T](seed: int, *options: T) -> T:
    """One of the options. Seeds 2k and 2k + 1 share it."""
    return options[seed // 2 % len(options)]
