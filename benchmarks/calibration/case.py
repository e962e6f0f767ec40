"""A case is a family of models and a seed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pymc as pm

from benchmarks.calibration.truth import Truth

HALVES = ("tuning", "report")


class Problem(NamedTuple):
    """A model and the way to find its truth."""

    model: pm.Model
    find_truth: Callable[[], Truth]
    # Functions of a variable that its truth describes instead: the log under infinite variance, or a relabelling.
    views: Mapping[str, Callable[[np.ndarray], np.ndarray]] = MappingProxyType({})


type Family = Callable[[int], Problem]


@dataclass(frozen=True)
class Case:
    """One generated model."""

    family: Family
    seed: int
    multilevel: bool = False

    @property
    def name(self) -> str:
        return f"{self.family.__name__}-{self.seed}"

    @property
    def half(self) -> str:
        return HALVES[self.seed % 2]

    def build(self) -> Problem:
        return self.family(self.seed)


def design[T](seed: int, *options: T) -> T:
    """One of the options. Seeds 2k and 2k + 1 share it, so that both halves hold every design."""
    return options[seed // 2 % len(options)]
