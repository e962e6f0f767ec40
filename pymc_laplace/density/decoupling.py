"""Coordinates in which a latent block is nearly independent of its hyperparameters, for Markov chains.

Each row's term is replaced by its parabola at a fitted value of its predictors. That leaves a Gaussian for the block,
whose mean m and factor L are exact functions of the hyperparameters, and x = m + L⁻ᵀu (Osmundsen, Kleppe and
Liesenfeld 2021, JCGS 30). Unlike `centring`, it follows the correlations too: among a group's own effects, with the
fixed effects, and along a field. Any parabolas give an exact change of variables.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pytensor.scalar as ps

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.mapping import Mapped, Mapping, charts
from pymc_laplace.density.space import Function, Space, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import (
    Budget,
    GaussianIntegral,
    Node,
    NoDerivativeError,
    NotRowwiseError,
    Program,
    Rows,
    TooDearError,
    UnstructuredError,
    add,
    ancestors,
    apply,
    degrees,
    flip,
    for_gradient,
    gradient,
    multiply,
    placeholder,
    substituted,
    summands,
)


@dataclass(frozen=True)
class Decoupling(Mapped):
    """Its settings are the share of the parabolas' slopes that counts, and the predictors at which they are taken."""

    _predictors: Function
    _noise: Program
    _columns: Array

    @classmethod
    def of(cls, bound: BoundModel, latent: Sequence[Variable], budget: Budget) -> Decoupling | None:
        """None unless the block has rows that are not Gaussian, and a factor within the budget."""
        block, share = Space(latent), placeholder(np.zeros(()))
        terms = [for_gradient(term) for term in bound.merged_terms.values()]
        known = degrees(ancestors(terms), block.nodes)
        parts = [part for term in terms for part in summands(term, known) if part in known and part.size]
        try:
            sites = [Rows.of(part, known) for part in parts if known[part] > 2]
            if not sites:
                return None
            parabolas = [parabola for site in sites for parabola in _parabolas(site, share)]
            integral = GaussianIntegral([part for part in parts if known[part] <= 2] + parabolas, block.nodes, budget)
            predictors = [predictor for site in sites for predictor in site.predictors]
            mapping = _mapping(bound, block, integral, [share, *(predictor.stand_in for predictor in predictors)])
        except NotRowwiseError, TooDearError, UnstructuredError, NoDerivativeError:
            return None
        function = Function(bound.space, [predictor.node for predictor in predictors])
        noise = Program([*bound.space.nodes, *mapping.settings], integral.noise)
        return cls(mapping, [node.data for node in mapping.settings], function, noise, bound.space.coordinates(latent))

    def from_model(self, values: Array) -> Array:
        points = self.mapping.chart.from_model(values)
        points[:, self._columns] = self.run(self._noise, values, self.settings)
        return points

    def refitted(self, values: Array, rng: np.random.Generator) -> Decoupling:
        """Far from the bulk, a Newton step overshoots. So the slopes count only if they bring the points nearer."""
        centres = [flip(np.nan_to_num(array.mean(axis=0, keepdims=True))) for array in self._predictors(values)]
        choices = [replace(self, settings=[np.full(1, share), *centres]) for share in (0.0, 1.0)]
        noises = [each.from_model(values)[:, self._columns] for each in choices]
        return choices[bool(np.mean(noises[1] ** 2) < 1 + np.mean(noises[0] ** 2))]


def _parabolas(site: Rows, share: Node) -> list[Node]:
    """One for each predictor. Where a term curves upwards it has none, so that the block stays definite."""
    parabolas = []
    for predictor in site.predictors:
        [slope] = gradient(site.output, [predictor.stand_in])
        [bend] = gradient(slope, [predictor.stand_in])
        weight = apply(ps.maximum, multiply(-1, bend), 0)
        pull = add(multiply(share, slope), multiply(weight, predictor.stand_in))
        parabolas += [multiply(pull, predictor.node), multiply(multiply(-0.5, weight), apply(ps.sqr, predictor.node))]
    return parabolas


def _mapping(bound: BoundModel, block: Space, integral: GaussianIntegral, settings: list[Node]) -> Mapping:
    known, logs = charts(bound.space.variables)
    *values, log_determinant = substituted([*integral.draws, integral.log_determinant], dict(known))
    known |= dict(zip(block.nodes, values, strict=True))
    return Mapping(bound, known, [*logs, multiply(-0.5, log_determinant)], settings)
