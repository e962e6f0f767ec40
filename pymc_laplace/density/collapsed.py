"""A model without a block that has a closed-form integral, as the ladder sees it, and the way back to joint draws."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from pymc_laplace.contracts.approximation import log_normal
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.chart import Chart, charted
from pymc_laplace.density.density import Density
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.recast import Recast
from pymc_laplace.density.space import Function, Space, Variable
from pymc_laplace.linalg.base import Precision
from pymc_laplace.linalg.dense import DensePrecision
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import GaussianIntegral, Node, WideIntegral, ancestors, degrees, dependents


class Integral(Protocol):
    """Its logarithm is `log_value` plus the `rests`, one for each term."""

    rests: list[Node]
    log_value: Node


type Integrate[Kind] = Callable[[Sequence[Node], Sequence[Node]], Kind]
"""From terms and the inputs to integrate over."""


def gaussian_block(bound: BoundModel) -> list[Variable]:
    """As many variables, largest first, as leave every term quadratic in them. Empty unless the largest is one."""
    terms, block = list(bound.merged_terms.values()), list[Variable]()
    ordered = ancestors(terms)
    for variable in sorted(bound.space.variables, key=lambda v: (-v.size, v.transform is not None)):
        if variable.transform_name in ("", "zerosum") and not variable.is_discrete:
            known = degrees(ordered, [each.node for each in (*block, variable)])
            block += [variable] * all(known.get(term, 0) <= 2 for term in terms)
        if not block:
            break
    return [variable for variable in bound.space.variables if variable in block]


class _Marginal(Density):
    """One batch of exact gradients gives a Hessian sooner than the elimination's second derivative could be built."""

    def precision(self, point: Array) -> Precision:
        steps = self._steps_near(point)
        slopes = self.logp_grad(point + np.vstack([np.zeros(self.size), np.diag(steps)]))[1]
        half = (slopes[0] - slopes[1:]) / (2 * steps[:, None])
        return DensePrecision(half + half.T)


class Collapsed[Kind: Integral](Recast):
    """Its variables are the others, in the coordinates of `chart`. The integral is the term of the block's first."""

    _density_type = _Marginal

    def __init__(self, joint: BoundModel, block: Sequence[Variable], integrate: Integrate[Kind]) -> None:
        self.block, outer = Space(block), [v for v in joint.space.variables if v not in block]
        self.columns, self.chart = joint.space.coordinates(outer), Chart(Space(outer))
        found = {variable: nodes for variable in outer if (nodes := charted(variable))}
        originals = {replace(v, transform=None) if v in found else v: v for v in outer}
        super().__init__(joint, originals, {variable.node: values for variable, (values, _) in found.items()})
        terms = dict(zip(joint.merged_terms, self._own(list(joint.merged_terms.values())), strict=True))
        reading = dependents(ancestors(terms.values()), self.block.nodes)
        read = {factor: term for factor, term in terms.items() if term in reading}
        self._integral = integrate(list(read.values()), self.block.nodes)
        self.terms = terms | dict(zip(read, self._integral.rests, strict=True))
        added = {v.rv: logs for v, (_, logs) in found.items()} | {block[0].rv: self._integral.log_value}
        self.terms |= {factor: sum_of([self.terms[factor], node]) for factor, node in added.items()}
        self.merged_terms = self.terms

    @property
    def likelihood(self) -> list[Any]:
        return super().likelihood + [variable.rv for variable in self.block.variables]

    def from_source(self, points: Array) -> Array:
        return self.chart.from_model(points[:, self.columns])

    def with_block(self, points: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """Joint points, and the log of their density over that of `points`. Without `rng` the block is at its mode."""
        (values, logq), joint = self._block_given(points, rng), np.empty((len(points), self.source.space.size))
        joint[:, self.columns] = self.chart.to_model(points)
        joint[:, self.source.space.coordinates(self.block.variables)] = values
        return joint, logq - self.chart.log_jacobian(points)

    def errors(self, points: Array, rng: np.random.Generator) -> Array:
        """Of its log density. At any value of the block, the joint density over the conditional one is the integral."""
        joint, logq = self.with_block(points, rng)
        return np.abs(self.source.density.logp(joint) - logq - self.density.logp(points))

    @abstractmethod
    def _block_given(self, points: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """Its values, and their conditional log density."""


class GaussianCollapsed(Collapsed[GaussianIntegral | WideIntegral]):
    @cached_property
    def _drawing(self) -> Function:
        space = Space([*self.space.variables, *self.block.variables])
        return Function(space, [self._integral.log_determinant, *self._integral.draws])

    def _block_given(self, points: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        shape = len(points), self.block.size
        noise = np.zeros(shape) if rng is None else rng.standard_normal(shape)
        found = self._drawing.flat(np.hstack([points, noise]))
        return found[:, 1:], log_normal(noise) + found[:, 0] / 2
