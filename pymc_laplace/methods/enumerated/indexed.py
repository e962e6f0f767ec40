"""A density over configurations as a continuous one, so that weights and Markov chains serve it unchanged.

A point is the continuous parameters and then a number u in [0, C), whose whole part picks one of C configurations.
"""

from collections.abc import Callable

import numpy as np

from pymc_laplace.contracts.candidate import Outputs
from pymc_laplace.contracts.coordinates import Coordinates, InCoordinates
from pymc_laplace.contracts.target import Target
from pymc_laplace.linalg.base import Precision
from pymc_laplace.support.arrays import Array


def whole_parts(numbers: Array, count: int) -> tuple[Array, Array]:
    """The configurations that they pick, and whether those exist."""
    return np.clip(np.nan_to_num(numbers), 0, count - 1).astype(int), (numbers >= 0) & (numbers < count)


class Indexed:
    """The rows of `configurations` are values for those of the density's parameters that `is_discrete` marks.

    The others are in the `coordinates`, if there are any, which must leave the discrete ones as they are.
    """

    def __init__(
        self, density: Target, is_discrete: Array, configurations: Array, coordinates: Coordinates | None = None
    ) -> None:
        self.density, self.is_discrete, self.configurations = density, is_discrete, configurations
        self.size, self.cost, self.overhead = int((~is_discrete).sum()) + 1, density.cost, density.overhead
        self._coordinates = coordinates
        self._target = InCoordinates(density, coordinates) if coordinates else density

    def only(self, kept: Array) -> Indexed:
        return Indexed(self.density, self.is_discrete, self.configurations[kept], self._coordinates)

    def to_model(self, points: Array) -> Array:
        """The density's own points."""
        return self._coordinates.to_model(self._whole(points))[0] if self._coordinates else self._whole(points)

    def _whole(self, points: Array) -> Array:
        whole = np.empty((len(points), self.density.size))
        whole[:, ~self.is_discrete] = points[:, :-1]
        whole[:, self.is_discrete] = self.configurations[whole_parts(points[:, -1], len(self.configurations))[0]]
        return whole

    def logp(self, points: Array) -> Array:
        exists = whole_parts(points[:, -1], len(self.configurations))[1]
        return np.where(exists, self._target.logp(self._whole(points)), -np.inf)

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self._target.logp_grad(self._whole(points))
        exists = whole_parts(points[:, -1], len(self.configurations))[1]
        return np.where(exists, logp, -np.inf), np.column_stack([slopes[:, ~self.is_discrete], np.zeros(len(points))])

    def precision(self, point: Array) -> Precision:
        raise TypeError("a density that is constant between whole numbers has no Hessian")


class IndexedOutputs:
    """A model's outputs at an `Indexed` density's points."""

    def __init__(self, outputs: Outputs, indexed: Indexed) -> None:
        self._outputs, self._to_model, self.owners = outputs, indexed.to_model, outputs.owners

    def __call__(self, points: Array) -> Array:
        return self._outputs(self._to_model(points))

    def only(self, columns: Array) -> Callable[[Array], Array]:
        some = self._outputs.only(columns)
        return lambda points: some(self._to_model(points))
