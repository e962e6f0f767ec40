"""A model in other variables than the user's, whose nodes are those of its source with some inputs replaced."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.space import Space, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, substituted


class Recast(BoundModel, ABC):
    """`originals` has the source's variable for each of its own, and `known` the values of the source's inputs."""

    _density_type: type[Density] = Density

    def __init__(self, source: BoundModel, originals: Mapping[Variable, Variable], known: dict[Node, Node]) -> None:
        self._inherit(source)
        self.source, self._originals, self._replaced, self.space = source, originals, known, Space(originals)
        self.start = self.from_source(source.start[None])[0]

    @abstractmethod
    def from_source(self, points: Array) -> Array: ...

    def _own(self, nodes: Sequence[Node]) -> list[Node]:
        return substituted(nodes, self._replaced)

    @property
    def joint(self) -> BoundModel:
        return self.source.joint

    @property
    def likelihood(self) -> list[Any]:
        return self.source.likelihood

    @cached_property
    def density(self) -> Density:
        density = self._density_type(self.space, list(self.merged_terms.values()))
        density.has_mixture = self.source.density.has_mixture
        return density

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return self._own(self.source.outputs(names))

    @cached_property
    def constrained(self) -> dict[Variable, Node]:
        nodes = [self.source.constrained[variable] for variable in self._originals.values()]
        return dict(zip(self._originals, self._own(nodes), strict=True))

    def prior_points(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_source(self.source.prior_points(count, rng))
