"""What the methods need from a model, and what they return."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.linalg.base import Precision


class Unsuited(Exception):
    """A method does not apply to the model. The message says why, as a clause."""


class Integrand(Protocol):
    """An unnormalised log density on the unconstrained scale. Points are rows; impossible ones give -inf."""

    size: int
    cost: float
    """The work for one point, in about nanoseconds. Budgets rest on this, not on a clock, so seeds reproduce."""

    def logp(self, points: Array) -> Array: ...


class Smooth(Protocol):
    size: int

    def logp(self, points: Array) -> Array: ...

    def logp_grad(self, points: Array) -> tuple[Array, Array]: ...

    def precision(self, point: Array) -> Precision:
        """The negative Hessian."""


class Target(Integrand, Smooth, Protocol):
    overhead: float
    """The work for one call, whatever the number of points."""

    def constrain(self, points: Array) -> Array:
        """The transformed variables on the user's scale."""


class Restricted:
    """A target that is impossible outside one copy of a repeating domain."""

    def __init__(self, target: Target, is_inside: Callable[[Array], Array]) -> None:
        self._target, self._is_inside = target, is_inside
        self.size, self.cost, self.overhead = target.size, target.cost, target.overhead
        self.precision, self.constrain = target.precision, target.constrain

    def logp(self, points: Array) -> Array:
        return np.where(self._is_inside(points), self._target.logp(points), -np.inf)

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(points)
        return np.where(self._is_inside(points), logp, -np.inf), slopes


class Section:
    """A target as a function of the coordinates `index`, with the others held as in `point`."""

    def __init__(self, target: Target, point: Array, index: Array, precision: Callable[[Array], Precision]) -> None:
        self._target, self._point, self._index, self.precision = target, point, index, precision
        self.size, self.cost, self.overhead = len(index), target.cost, target.overhead

    def _whole(self, points: Array) -> Array:
        whole = np.tile(self._point, (len(points), 1))
        whole[:, self._index] = points
        return whole

    def logp(self, points: Array) -> Array:
        return self._target.logp(self._whole(points))

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(self._whole(points))
        return logp, slopes[:, self._index]

    def constrain(self, points: Array) -> Array:
        return self._target.constrain(self._whole(points))


@dataclass(frozen=True)
class Request:
    """How many draws to make, and whether their log density is wanted."""

    count: int
    with_logp: bool
    rng: np.random.Generator
    keeps_failures: bool = False
    """Whether a fit that is sure to fail its check is still wanted."""


@dataclass(frozen=True)
class Check:
    """The accuracy check's figures, in posterior sds. `failure` says what broke the promise, if anything."""

    mean_error: float = np.nan
    scale_error: float = np.nan
    pareto_k: float = np.nan
    ess: float = np.nan
    failure: str = ""

    @property
    def passed(self) -> bool:
        return not self.failure

    def failing(self, failure: str) -> "Check":
        return replace(self, failure=failure or self.failure)


@dataclass(frozen=True)
class Estimate:
    value: float = np.nan
    se: float = np.nan


@dataclass(frozen=True)
class Fit:
    """Flat draws on the unconstrained scale, with what is known about them."""

    method: str
    draws: Array
    check: Check
    log_normalizer: Estimate
    stats: dict[str, Array] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    centre: Array | None = None
    """The point to report as the mode, where that is not the joint mode."""
    copies: int = 1
    """The relabellings of a mixture that `log_normalizer` counts."""


def describe_modes(shares: Array) -> str:
    largest = ", ".join(f"{share:.1%}" for share in np.sort(shares)[::-1][:4])
    return f"{len(shares)} modes, {'the largest ' * (len(shares) > 4)}with about {largest} of the mass"
