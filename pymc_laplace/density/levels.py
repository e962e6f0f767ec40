"""A model whose long random walks, written as cumulative sums of steps, have their levels as parameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.density import Density
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Function, Space, Variable
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks
from pymc_laplace.tape import Node, Walk, add, ancestors, as_levels, broadcast, substituted
from pymc_laplace.tape import primitives as prim

_LONG_WALK = 200
"""With fewer steps, a dense Hessian costs no more than the change of variables."""


class InLevels(BoundModel):
    """`whole` with the walk's levels in the place of `steps`. Both have the same normaliser."""

    def __init__(self, whole: BoundModel, steps: Variable, walk: Walk) -> None:
        self._inherit(whole)
        self.whole, self._walk, self._span = whole, walk, whole.space.spans[steps]
        self.space = Space(replace(v, node=walk.levels) if v is steps else v for v in whole.space.variables)
        self.terms = dict(zip(whole.terms, self._own(list(whole.terms.values())), strict=True))
        prior, jacobian = self.terms[steps.rv], broadcast(walk.log_jacobian, steps.node.shape)
        self.terms[steps.rv] = add(prior, jacobian) if prior.shape == jacobian.shape else sum_of([prior, jacobian])
        self._back = Function(self.space, [walk.known[steps.node], sum_of([jacobian])])
        self.start = self.from_whole(whole.start[None])[0]

    @classmethod
    def of(cls, whole: BoundModel) -> InLevels | None:
        """For the first walk that allows it."""
        for sums in (node for node in ancestors(whole.terms.values()) if node.primitive is prim.CUMSUM):
            is_long = sums.shape[sums.data[0]] >= _LONG_WALK
            for steps in reversed(whole.space.behind([sums])) if is_long else ():
                if steps.size > sums.size / 2 and not steps.is_discrete and (walk := as_levels(sums, steps.node)):
                    return cls(whole, steps, walk)
        return None

    def _own(self, nodes: Sequence[Node]) -> list[Node]:
        return substituted(nodes, self._walk.known)

    @property
    def joint(self) -> BoundModel:
        return self.whole.joint

    @property
    def likelihood(self) -> list[Any]:
        return self.whole.likelihood

    @cached_property
    def density(self) -> Density:
        density = super().density
        density.has_mixture = self.whole.density.has_mixture
        return density

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return self._own(self.whole.outputs(names))

    @cached_property
    def constrained(self) -> dict[Any, Node]:
        return dict(zip(self.space.variables, self._own(list(self.whole.constrained.values())), strict=True))

    def prior_points(self, count: int, rng: np.random.Generator) -> Array:
        return self.from_whole(self.whole.prior_points(count, rng))

    def moves(self, coordinates: Array) -> bool:
        """Whether any of them means something else in the whole."""
        return bool(((self._span.start <= coordinates) & (coordinates < self._span.stop)).any())

    def from_whole(self, points: Array) -> Array:
        points = np.array(points)
        points[:, self._span] = Function(self.whole.space, [self._walk.of_steps]).flat(points)
        return points

    def to_whole(self, points: Array) -> Array:
        """In place, since the draws may fill the memory. Returns ln det of the Jacobian."""
        log_jacobian = np.empty(len(points))
        for block in blocks(len(points), max(1, BLOCK_ELEMENTS // self.space.size)):
            steps, log_jacobian[block] = self._back(points[block])
            points[block, self._span] = steps.reshape(len(steps), -1)
        return log_jacobian
