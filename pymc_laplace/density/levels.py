"""A model whose long random walks, written as cumulative sums of steps, have their levels as parameters."""

from dataclasses import replace

import numpy as np

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.recast import Recast
from pymc_laplace.density.space import Function, Variable
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks
from pymc_laplace.tape import Walk, add, ancestors, as_levels, broadcast
from pymc_laplace.tape import primitives as prim

_LONG_WALK = 200
"""With fewer steps, a dense Hessian costs no more than the change of variables."""


class InLevels(Recast):
    """`whole` with the walk's levels in the place of `steps`. Both have the same normaliser."""

    def __init__(self, whole: BoundModel, steps: Variable, walk: Walk) -> None:
        self._walk, self._span = walk, whole.space.spans[steps]
        originals = {replace(v, node=walk.levels) if v is steps else v: v for v in whole.space.variables}
        super().__init__(whole, originals, walk.known)
        self.terms = dict(zip(whole.terms, self._own(list(whole.terms.values())), strict=True))
        prior, jacobian = self.terms[steps.rv], broadcast(walk.log_jacobian, steps.node.shape)
        self.terms[steps.rv] = add(prior, jacobian) if prior.shape == jacobian.shape else sum_of([prior, jacobian])
        self._back = Function(self.space, [walk.known[steps.node], sum_of([jacobian])])

    @classmethod
    def of(cls, whole: BoundModel) -> InLevels | None:
        """For the first walk that allows it."""
        for sums in (node for node in ancestors(whole.terms.values()) if node.primitive is prim.CUMSUM):
            is_long = sums.shape[sums.data[0]] >= _LONG_WALK
            for steps in reversed(whole.space.behind([sums])) if is_long else ():
                if steps.size > sums.size / 2 and not steps.is_discrete and (walk := as_levels(sums, steps.node)):
                    return cls(whole, steps, walk)
        return None

    def moves(self, coordinates: Array) -> bool:
        """Whether any of them means something else in the whole."""
        return bool(((self._span.start <= coordinates) & (coordinates < self._span.stop)).any())

    def from_source(self, points: Array) -> Array:
        points = np.array(points)
        points[:, self._span] = Function(self.source.space, [self._walk.of_steps]).flat(points)
        return points

    def to_whole(self, points: Array) -> Array:
        """In place, since the draws may fill the memory. Returns ln det of the Jacobian."""
        log_jacobian = np.empty(len(points))
        for block in blocks(len(points), max(1, BLOCK_ELEMENTS // self.space.size)):
            steps, log_jacobian[block] = self._back(points[block])
            points[block, self._span] = steps.reshape(len(steps), -1)
        return log_jacobian
