"""A density over configurations as a continuous one, so that weights and Markov chains serve it unchanged.

A point is the continuous parameters and then a number u in [0, C), whose whole part picks one of C configurations.
"""

from collections.abc import Callable

import numpy as np

from pymc_laplace.contracts.candidate import Outputs
from pymc_laplace.contracts.target import Target
from pymc_laplace.linalg.base import Precision
from pymc_laplace.support.arrays import Array


def whole_parts(numbers: Array, count: int) -> tuple[Array, Array]:
    """The configurations that they pick, and whether those exist."""
    return np.clip(np.nan_to_num(numbers), 0, count - 1).astype(int), (numbers >= 0) & (numbers < count)


class Indexed:
    """The rows of `configurations` are values for those of the target's coordinates that `is_discrete` marks."""

    def __init__(self, target: Target, is_discrete: Array, configurations: Array) -> None:
        self.target, self.is_discrete, self.configurations = target, is_discrete, configurations
        self.size, self.cost, self.overhead = int((~is_discrete).sum()) + 1, target.cost, target.overhead

    def whole(self, points: Array) -> Array:
        """The target's own points."""
        whole = np.empty((len(points), self.target.size))
        whole[:, ~self.is_discrete] = points[:, :-1]
        whole[:, self.is_discrete] = self.configurations[whole_parts(points[:, -1], len(self.configurations))[0]]
        return whole

    def logp(self, points: Array) -> Array:
        exists = whole_parts(points[:, -1], len(self.configurations))[1]
        return np.where(exists, self.target.logp(self.whole(points)), -np.inf)

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        logp, slopes = self.target.logp_grad(self.whole(points))
        exists = whole_parts(points[:, -1], len(self.configurations))[1]
        return np.where(exists, logp, -np.inf), np.column_stack([slopes[:, ~self.is_discrete], np.zeros(len(points))])

    def precision(self, point: Array) -> Precision:
        raise TypeError("a density that is constant between whole numbers has no Hessian")


class IndexedOutputs:
    """A model's outputs at an `Indexed` density's points."""

    def __init__(self, outputs: Outputs, indexed: Indexed) -> None:
        self._outputs, self._whole, self.owners = outputs, indexed.whole, outputs.owners

    def __call__(self, points: Array) -> Array:
        return self._outputs(self._whole(points))

    def only(self, columns: Array) -> Callable[[Array], Array]:
        some = self._outputs.only(columns)
        return lambda points: some(self._whole(points))
