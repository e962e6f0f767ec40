"""An approximation, with all that is needed to judge it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from pymc_laplace.contracts.approximation import Approximation
from pymc_laplace.contracts.coordinates import Coordinates
from pymc_laplace.contracts.fit import Check, Estimate
from pymc_laplace.contracts.target import Target
from pymc_laplace.support.arrays import Array


class Outputs(Protocol):
    """What a result holds besides the coordinates themselves: transformed variables and Deterministics."""

    owners: Array
    """For each column, the number of its variable."""

    def __call__(self, points: Array) -> Array: ...

    def only(self, columns: Array) -> Callable[[Array], Array]: ...


@dataclass(frozen=True)
class Quantities:
    """The quantities that the checks watch: every coordinate, then the `derived` ones.

    `owners` numbers each coordinate's variable. `magnified` lists coordinates whose tails a derived quantity
    magnifies, as an exponential does.
    """

    owners: Array
    derived: Callable[[Array], Array] = lambda points: points[:, :0]
    magnified: Array = field(default_factory=lambda: np.zeros(0, int))
    sources: Array = field(default_factory=lambda: np.zeros(0, int))
    """For each derived quantity, its column among the `Outputs`."""

    def __call__(self, points: Array) -> Array:
        derived = self.derived(points)
        return np.hstack([points, derived]) if derived.size else points


class Regions(NamedTuple):
    """Modes or tails that are known to hold about these shares of the posterior's mass.

    `contain` gives a row for each point, with a column for each region. `examples` has a point in each.
    """

    kind: str
    contain: Callable[[Array], Array]
    masses: Array
    examples: Array | None = None
    log_total: float = np.inf
    """The mass that they are shares of, if it was measured."""

    def against(self, log_normalizer: float) -> Regions:
        """Where draws have found more mass than that, every share is smaller."""
        return self._replace(masses=self.masses * np.exp(min(0, self.log_total - log_normalizer)))


@dataclass(frozen=True)
class Candidate[Kind: Approximation]:
    """`log_normalizer` and `check` are the method's own, where it has them; a NaN se marks a mere formula."""

    target: Target
    approximation: Kind
    quantities: Quantities
    log_normalizer: Estimate | None = None
    check: Check = field(default_factory=Check)
    regions: Sequence[Regions] = ()
    coordinates: Coordinates | None = None
    is_rough: bool = False
    """For Markov chains: the coordinates to move in; and whether the approximation is good only for their starts."""
