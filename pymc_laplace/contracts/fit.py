"""A request for draws, and what comes back."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.support.arrays import Array


@dataclass(frozen=True)
class Request:
    """`count` draws of the coordinates in `wanted`, which is increasing."""

    count: int
    wanted: Array
    with_logp: bool
    rng: np.random.Generator
    keeps_failures: bool = False
    """Whether draws that are sure to fail their check are still wanted."""


@dataclass(frozen=True)
class Check:
    """A verdict, with the worst errors in posterior sds. `failure` says what breaks the promise, if anything."""

    mean_error: float = np.nan
    scale_error: float = np.nan
    pareto_k: float = np.nan
    ess: float = np.nan
    failure: str = ""
    column: int = -1
    """The watched quantity that failed or, if none did, the least accurate one. Negative where none stands out."""

    @property
    def passed(self) -> bool:
        return not self.failure

    @property
    def refusal(self) -> Refusal:
        return Refusal(self.failure, self.column)

    def failing(self, failure: str) -> Check:
        """An empty `failure` changes nothing."""
        return replace(self, failure=failure, column=-1) if failure else self

    def among(self, places: Array) -> Check:
        """For a larger target, in which these are the coordinates of the one that was checked."""
        return replace(self, column=int(places[self.column]) if 0 <= self.column < len(places) else -1)

    def beside(self, other: Check) -> Check:
        """The worse of each figure. This check's failure comes first."""
        return Check(
            float(np.fmax(self.mean_error, other.mean_error)),
            float(np.fmax(self.scale_error, other.scale_error)),
            float(np.fmax(self.pareto_k, other.pareto_k)),
            float(np.fmin(self.ess, other.ess)),
            self.failure or other.failure,
            max(self, other, key=Check._prominence).column,
        )

    def _prominence(self) -> tuple[bool, float]:
        is_ranked = self.passed and self.column >= 0
        return not self.passed, float(np.nan_to_num(np.fmax(self.mean_error, self.scale_error))) if is_ranked else -1


class Estimate(NamedTuple):
    value: float = np.nan
    se: float = np.nan


@dataclass(frozen=True)
class Fit:
    """Draws of the requested coordinates on the unconstrained scale, with what is known about them."""

    draws: Array
    check: Check
    log_normalizer: Estimate
    stats: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
