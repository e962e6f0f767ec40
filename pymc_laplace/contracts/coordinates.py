"""A change of variables in which Markov chains mix, with the target's gradient there."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from pymc_laplace.contracts.target import GRADIENT_COST, Target
from pymc_laplace.support.arrays import Array


class Coordinates(Protocol):
    @property
    def cost(self) -> float:
        """Of `forces`, as for a `Target`."""

    @property
    def overhead(self) -> float: ...

    @property
    def is_plain(self) -> bool:
        """Whether they are the model's own."""

    def to_model(self, points: Array) -> tuple[Array, Array]:
        """The model's own points, and ln det of the Jacobian."""

    def from_model(self, values: Array) -> Array: ...

    @property
    def has_graph(self) -> bool: ...

    def graph(self, point: Any) -> tuple[Any, Any]:
        """As `to_model`, for a PyTensor vector."""

    def forces(self, points: Array) -> Array:
        """The gradient of the log density in these coordinates, wherever that is possible."""

    def quicker_forces(self) -> list[Callable[[Array], Array]]:
        """Rougher forms of `forces`, the quickest first."""

    def refitted(self, values: Array, rng: np.random.Generator) -> Self:
        """Coordinates that suit the target around these points of the model."""


@dataclass(frozen=True)
class Unchanged:
    """The target's own coordinates."""

    target: Target
    is_plain = has_graph = True

    @property
    def cost(self) -> float:
        return GRADIENT_COST * self.target.cost

    @property
    def overhead(self) -> float:
        return GRADIENT_COST * self.target.overhead

    def to_model(self, points: Array) -> tuple[Array, Array]:
        return points, np.zeros(len(points))

    def from_model(self, values: Array) -> Array:
        return values

    def graph(self, point: Any) -> tuple[Any, Any]:
        return point, 0.0

    def forces(self, points: Array) -> Array:
        return self.target.logp_grad(points)[1]

    def quicker_forces(self) -> list[Callable[[Array], Array]]:
        return []

    def refitted(self, values: Array, rng: np.random.Generator) -> Self:
        return self


class InCoordinates:
    """A target as a density of other coordinates, with the same normaliser."""

    def __init__(self, target: Target, coordinates: Coordinates) -> None:
        self._target, self._coordinates = target, coordinates
        self.size, self.cost, self.overhead = target.size, target.cost, target.overhead

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        return self.logp(points), self._coordinates.forces(points)

    def logp(self, points: Array) -> Array:
        values, log_volume = self._coordinates.to_model(points)
        return np.nan_to_num(self._target.logp(values) + log_volume, nan=-np.inf, neginf=-np.inf)
