"""What a method needs from a model: a log density of flat points, with its derivatives."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from pymc_laplace.linalg.base import Precision
from pymc_laplace.support.arrays import Array

GRADIENT_COST = 3
"""A gradient costs about this many log densities: one pass forwards, and two products for each step back."""
DRAW_COST = 40
"""A rough allowance, in a target's units of cost, for drawing and mapping one coordinate."""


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


class Restricted:
    """A target that is impossible wherever `is_inside`, given the points and their log density, is false."""

    def __init__(self, target: Target, is_inside: Callable[[Array, Array], Array]) -> None:
        self._target, self._is_inside, self.precision = target, is_inside, target.precision
        self.size, self.cost, self.overhead = target.size, target.cost, target.overhead

    def logp(self, points: Array) -> Array:
        logp = self._target.logp(points)
        return np.where(self._is_inside(points, logp), logp, -np.inf)

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(points)
        return np.where(self._is_inside(points, logp), logp, -np.inf), slopes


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
