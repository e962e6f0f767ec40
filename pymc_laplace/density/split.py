"""A model split into hyperparameters and a latent block, as the nested method needs it."""

import itertools
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from pymc.distributions.custom import CustomDistRV

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.chart import Chart
from pymc_laplace.density.density import impossible_if_nan
from pymc_laplace.density.hessian import Hessian, sum_of
from pymc_laplace.density.space import Function, Space, Variable, flatten
from pymc_laplace.linalg.base import Factor, Precision
from pymc_laplace.linalg.design import Design
from pymc_laplace.linalg.layout import choose_layout
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import (
    Block,
    Node,
    NoDerivativeError,
    NotRowwiseError,
    Program,
    Rows,
    Tangents,
    UnstructuredError,
    ancestors,
    bounds,
    consolidated,
    degrees,
    fixed_parts,
    gradient,
    is_concave,
    multiply,
    placeholder,
    summands,
)

_SWEEPS = 3
"""Those that a node usually takes, each of which also inverts the factor."""
_CALLS_OF_A_SITE = 3e5
"""What they take in each sweep, however few its rows."""


class Site:
    """A term Σₙ f(ηₙ) with k predictors for each row, which are affine in the latent block."""

    def __init__(self, rows: Rows, tangents: Tangents, fixed: Sequence[Node]) -> None:
        self.predictors = [predictor.node for predictor in rows.predictors]
        self.blocks: list[list[Block]] = [consolidated(tangents.blocks(node)) for node in self.predictors]
        if not self.blocks or not all(self.blocks):  # a predictor that does not move with the latent block after all
            raise UnstructuredError
        self.design = Design([[block.cols for block in blocks] for blocks in self.blocks], rows.output.size)
        stand_ins = [predictor.stand_in for predictor in rows.predictors]
        slopes = gradient(rows.output, stand_ins)
        bends = [bend for slope in slopes for bend in gradient(slope, stand_ins)]
        self.value = Program([*stand_ins, *fixed], [rows.output])
        self.derivatives = Program([*stand_ins, *fixed], [*slopes, *bends])


class OuterModel:
    """Some variables as the outer step sees them. Its methods take them in the coordinates of `chart`."""

    def __init__(self, bound: BoundModel, variables: Iterable[Variable]) -> None:
        self.hyper = Space(variables)
        self.chart = Chart(self.hyper, [v for v in self.hyper.variables if _is_bounded_scale(bound, v)])
        self.is_scale, self.cost = self.chart.is_scale, bound.density.cost + bound.density.overhead
        own = (bound.terms[variable.rv] for variable in self.hyper.variables)
        priors = [term for term in own if set(bound.space.behind([term])) <= set(self.hyper.variables)]
        self._prior = Function(self.hyper, [sum_of(priors)])

    def hyper_prior(self, points: Array) -> Array:
        return impossible_if_nan(self._prior(self.chart.to_model(points))[0] + self.chart.log_jacobian(points))


class SplitModel(OuterModel):
    """Terms that are neither quadratic in the latent block nor sites make `is_gaussian_beside_sites` false."""

    def __init__(self, bound: BoundModel, latent: Sequence[Variable]) -> None:
        self.latent = Space(latent)
        super().__init__(bound, (variable for variable in bound.space.variables if variable not in latent))
        self.latent_index, self.hyper_index = (bound.space.coordinates(s.variables) for s in (self.latent, self.hyper))
        self._terms = list(bound.merged_terms.values())
        custom = [rv for rv in bound.model.basic_RVs if isinstance(rv.owner.op, CustomDistRV) and rv in bound.terms]
        self._handwritten = {bound.merged_terms[factor] for factor in bound.model.potentials + custom}
        parts = dict.fromkeys([*self.hyper.nodes, *fixed_parts(self._terms, self.latent.nodes)])
        self.fixed = Program(self.hyper.nodes, list(parts))
        """What reads only the hyperparameters is computed once for each node."""
        known = degrees(ancestors(self._terms), self.latent.nodes)
        tangents = Tangents(self._terms, self.latent.nodes)
        self.sites: list[Site] = []
        rest = [
            part for term in self._terms for part in summands(term, known) if not self._add_site(part, known, tangents)
        ]
        self.is_gaussian_beside_sites = all(known.get(part, 0) <= 2 for part in rest)
        self.designs = [site.design for site in self.sites]
        self._compile(rest, tangents)

    def _add_site(self, part: Node, known: dict[Node, int], tangents: Tangents) -> bool:
        if known.get(part, 0) <= 2 or not part.size:
            return False
        try:
            self.sites.append(Site(Rows.of(part, known), tangents, self.fixed.outputs))
        except NotRowwiseError, UnstructuredError:
            return False
        return True

    def _compile(self, rest: list[Node], tangents: Tangents) -> None:
        inputs = [*self.latent.nodes, *self.fixed.outputs]
        predictors = [node for site in self.sites for node in site.predictors]
        cotangents = [placeholder(np.broadcast_to(0.0, node.shape)) for node in predictors]
        slopes = gradient(sum_of([*rest, *map(multiply, predictors, cotangents)]), self.latent.nodes)
        pulled = gradient(sum_of(list(map(multiply, predictors, cotangents))), self.latent.nodes)
        self.state = Program(inputs, [sum_of(rest), *predictors])
        self.slope, self.pull = Program([*inputs, *cotangents], slopes), Program([*inputs, *cotangents], pulled)
        self.jacobians = Program(inputs, [b.values for site in self.sites for blocks in site.blocks for b in blocks])
        self.hessian = Hessian(rest, self.latent, self.fixed.outputs, tangents)
        if self.hessian.remaining:
            raise NoDerivativeError
        parts: list[Hessian | Design] = [self.hessian, *(site.design for site in self.sites)]
        rows, cols = np.concatenate([part.rows for part in parts]), np.concatenate([part.cols for part in parts])
        self.layout = choose_layout(self.latent.size, self.hessian.extra, rows, cols, may_estimate=True)
        self.ends = np.cumsum([len(part.rows) for part in parts])
        sites = sum(40 * site.value.cost + 100 * site.design.length for site in self.sites)
        self.cost = (
            3e5 + 2 * self.hessian.cost + 4 * self.state.cost + sites + self.jacobians.cost + 1_000 * self.latent.size
        )
        self.cost += self.fixed.cost + self.layout.cost * (1 + 2 * _SWEEPS * bool(self.sites))
        self.cost *= 1 if self.is_gaussian_beside_sites else 8  # each node then needs a search for the mode
        self.overhead = _SWEEPS * _CALLS_OF_A_SITE * len(self.sites)

    def given(self, hyper: Array) -> Conditional:
        return Conditional(self, self.chart.to_model(hyper))

    @cached_property
    def is_log_concave(self) -> bool:
        """In the latent block, for any hyperparameters."""
        return self.is_gaussian_beside_sites and (not self.sites or self._are_sites_concave())

    def _are_sites_concave(self) -> bool:
        """A quadratic term may well be convex, unless it is the log density of one of PyMC's distributions."""
        known = degrees(ancestors(self._terms), self.latent.nodes)
        return all(
            (known.get(term, 0) <= 2 and term not in self._handwritten) or is_concave(term, self.latent.nodes)
            for term in self._terms
        )


def _is_bounded_scale(bound: BoundModel, variable: Variable) -> bool:
    """As under `Uniform(0, 100)`. A parameter that ends at 1 is a share or a correlation."""
    low, high = bounds(bound.constrained[variable])
    return variable.transform_name == "interval" and low == 0 and high > 1


class Conditional:
    """The latent block at one value of the hyperparameters. Site arrays have their rows on the last axis."""

    def __init__(self, model: SplitModel, hyper: Array) -> None:
        self._model, self._fixed, self.size = model, model.fixed(*model.hyper.split(hyper[None])), model.latent.size
        self.designs = model.designs
        self.is_quadratic = model.is_gaussian_beside_sites
        self._curvature: tuple[Array, Array] | None = None
        values = iter(model.jacobians(*self._inputs(np.zeros((1, self.size)))))
        self.jacobians = [[[next(values)[0] for _ in blocks] for blocks in site.blocks] for site in model.sites]

    def _inputs(self, points: Array) -> list[Array]:
        return [*self._model.latent.split(points), *self._fixed]

    def state(self, points: Array) -> tuple[Array, list[Array]]:
        """The terms that are not sites, and each site's predictors with shape (k, points, rows)."""
        rest, *predictors = self._model.state(*self._inputs(points))
        remaining = iter(predictors)
        return rest, [np.array(list(itertools.islice(remaining, design.width))) for design in self.designs]

    def site_value(self, site: int, predictors: Array) -> Array:
        return self._model.sites[site].value(*predictors, *self._fixed)[0]

    def site_derivatives(self, site: int, predictors: Array) -> tuple[Array, Array]:
        """Slopes (k, rows) and negative curvatures (k, k, rows) at predictors (k, rows)."""
        values = np.concatenate(self._model.sites[site].derivatives.safely(*predictors[:, None], *self._fixed))
        width = len(predictors)
        return values[:width], -values[width:].reshape(width, width, -1)

    def slope(self, point: Array, row_slopes: Sequence[Array], with_rest: bool = True) -> Array:
        """The gradient of Σ row_slopes · predictors, and of the terms that are not sites."""
        program = self._model.slope if with_rest else self._model.pull
        return flatten(program.safely(*self._inputs(point[None]), *(row[None] for own in row_slopes for row in own)))[0]

    def precision(self, point: Array, weights: Sequence[Array]) -> Precision:
        """That of the terms that are not sites, plus Jᵀ W J for each site."""
        if self._curvature is None or not self.is_quadratic:
            self._curvature = self._model.hessian(self._inputs(point[None]))
        rest, sums = self._curvature
        sites = (d.gram(j, w) for d, j, w in zip(self.designs, self.jacobians, weights, strict=True))
        return self._model.layout.assemble(np.concatenate([-rest, *sites]), sums)

    def covariances(self, factor: Factor) -> list[Array]:
        """For each site, the latent covariance at the entries of its design."""
        assert self._curvature is not None
        return np.split(self._model.layout.covariances(factor, self._curvature[1]), self._model.ends)[1:-1]
