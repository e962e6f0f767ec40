"""A sum of terms as a function of the flat vector."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pymc_laplace.density.hessian import Hessian, dense_places, partition, sum_of
from pymc_laplace.density.space import Function, Space, Variable, flatten
from pymc_laplace.linalg.base import Precision
from pymc_laplace.linalg.layout import Layout, choose_layout
from pymc_laplace.support import differences
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import (
    Compiler,
    Node,
    NoDerivativeError,
    Program,
    Remembering,
    RowSlicer,
    adjoints,
    ancestors,
    constant,
    is_check,
    is_concave,
    is_log_sum_exp,
    multiply,
    split_by_zeros,
)
from pymc_laplace.tape import primitives as prim

_FEWEST_ROWS, _ROWS_PER_PARAMETER = 2_000, 60
_MOST_DIFFERENCED = 25
"""With more parameters, differences cost too much to stand in for a gradient."""
_OFF_KINKS, _TWIN, _STEADY = 0.01, 1e-9, 1e-3
"""Between two points beside the start, 1e-11 apart, a sound gradient changes by far less than this share."""


class _Gradient(NamedTuple):
    """`rough` has the terms without an exact gradient, and the `unsteady` ones, whose gradient is of no use."""

    function: Function
    rough: Density | None
    unsteady: list[Node]


class Density:
    """The log density, its gradient and its negative Hessian. Points are rows; impossible ones give -inf."""

    def __init__(self, space: Space, terms: Sequence[Node], compiler: Compiler = Program) -> None:
        self.space, self.terms, self.size, self._compiler = space, list(terms), space.size, compiler
        self.split_terms = list(map(split_by_zeros, terms))
        self._total = sum_of(self.split_terms)
        self._logp = Function(space, [self._total], compiler=compiler)
        self.cost, self.overhead = self._logp.program.cost + 10 * self.size, self._logp.program.overhead
        self._held: list[Node] = []
        self._steps: Array | None = None
        self.highest: Array | None = None
        """The best point at which the gradient was taken: where to look for a fault if a search fails."""
        self._highest_logp = -np.inf

    def compiled(self, compiler: Compiler) -> Density:
        """Its twin on a back end."""
        twin = Density(self.space, self.terms, compiler)
        twin.has_mixture = self.has_mixture
        return twin

    def holding(self, variables: Sequence[Variable]) -> Density:
        """For points that come in groups, each with one value of these variables.

        Where that saves factorisations it is a twin, which costs less and has no slopes along them.
        """
        program, held = self._logp.program, [variable.node for variable in variables]
        if not isinstance(program, Remembering) or not set(program.held) <= set(held):
            return self
        twin = Density(self.space, self.terms)
        twin._logp, twin._held, twin.cost = self._logp, held, self.cost - program.cost + program.rest.cost
        return twin

    def logp(self, points: Array) -> Array:
        return impossible_if_nan(self._logp(points)[0])

    def logp_grad(self, points: Array) -> tuple[Array, Array]:
        function, rough, _ = self._gradient
        values = function.flat(points)
        logp, slopes = values[:, 0], values[:, 1:]
        if function.program.is_absorbing:
            logp = self.logp(points)
        elif np.isnan(slopes[np.isfinite(logp)]).any():
            function.program.absorb()
            slopes = function.flat(points)[:, 1:]
        if rough:
            own = self.space.coordinates(self.space.behind(rough.terms))
            slopes[:, own] += differences.central(rough.logp, points, self._steps_near(points[0]), own)
        logp = impossible_if_nan(logp)
        if logp.max(initial=-np.inf) > self._highest_logp:
            self.highest, self._highest_logp = points[logp.argmax()].copy(), logp.max()
        return logp, slopes

    @property
    def is_differenced(self) -> bool:
        """Whether a term has no gradient, which then takes two evaluations for each parameter."""
        return self._gradient.rough is not None

    def precision(self, point: Array) -> Precision:
        hessian, rough, layout = self._curvature
        values, sums = hessian(self.space.split(point[None]))
        if rough:
            own = self.space.coordinates(self.space.behind(rough.terms))
            self._steps = steps = differences.steps_for(self.logp, point)
            if rough.is_differenced:
                block = differences.second(rough.logp, point, steps, own)
            else:
                block = differences.central(lambda points: rough.logp_grad(points)[1][:, own], point[None], steps, own)
            values = np.concatenate([values, block.ravel() / 2])
        return layout.assemble(-values, sums)

    @cached_property
    def is_log_concave(self) -> bool:
        """True only where the graph proves it."""
        return is_concave(sum_of(self.terms), self.space.nodes)

    @cached_property
    def has_mixture(self) -> bool:
        """Whether the density rises with a log-sum-exp over rows. With the one in a softmax, it falls."""
        sums = [node for node in ancestors([self._total]) if node.size > 2 and is_log_sum_exp(node)]
        try:
            found = adjoints(self._total, self.space.nodes) if sums else {}
        except NoDerivativeError:
            return True
        slopes = Program(self.space.nodes, [found[node] for node in sums if node in found])
        return any(not slope.sum() < 1 / 2 for slope in slopes(*(node.data for node in self.space.nodes)))

    def sketch(self, rng: np.random.Generator) -> Density | None:
        """On tall data, the density from a sample of the rows, scaled up; None where that would save little."""
        kept = max(_FEWEST_ROWS, _ROWS_PER_PARAMETER * self.size)
        if not any(term.ndim and term.shape[-1] > 4 * kept for term in self.terms):
            return None
        sketch = Density(self.space, [_thinned(term, kept, rng) for term in self.terms])
        return sketch if sketch.cost < self.cost / 3 else None

    def _steps_near(self, point: Array) -> Array:
        if self._steps is None:
            self._steps = differences.steps_for(self.logp, point)
        return self._steps

    @cached_property
    def _gradient(self) -> _Gradient:
        found: list[list[Node]] = []

        def is_differentiable(terms: Sequence[Node]) -> bool:
            try:
                found.append(self._slopes(terms))
            except NoDerivativeError:
                return False
            return True

        smooth, rough = partition(self.split_terms, is_differentiable)
        slopes = self._slopes(smooth) if rough else found[0]
        function = Function(self.space, [self._total, *slopes], compiler=self._compiler)
        if not (unsteady := self._unsteady(smooth, function)):
            return _Gradient(function, Density(self.space, rough) if rough else None, [])
        slopes = self._slopes([term for term in smooth if term not in unsteady])
        return _Gradient(
            Function(self.space, [self._total, *slopes], compiler=self._compiler),
            Density(self.space, rough + unsteady),
            unsteady,
        )

    def _slopes(self, terms: Sequence[Node]) -> list[Node]:
        found = adjoints(sum_of(terms), [node for node in self.space.nodes if node not in self._held])
        return [found.get(node) or constant(np.zeros(node.shape)) for node in self.space.nodes]

    def _unsteady(self, terms: Sequence[Node], function: Function) -> list[Node]:
        """The terms with Ops of PyTensor's, if the gradient is rounding error, as `eigh`'s is at equal eigenvalues."""
        if self.size > _MOST_DIFFERENCED or not (opaque := list(filter(_has_opaque_op, terms))):
            return []
        point = flatten([node.data for node in self.space.nodes])[0].astype(float)
        offsets = np.random.default_rng(0).uniform(0, _OFF_KINKS, self.size) * ~self.space.is_discrete
        one, twin = function.flat(point + np.outer([1, 1 + _TWIN], offsets))[:, 1:]
        return opaque if np.linalg.norm(twin - one) > _STEADY * (1 + np.linalg.norm(one)) else []

    @cached_property
    def _curvature(self) -> tuple[Hessian, Density | None, Layout]:
        unsteady = self._gradient.unsteady if any(map(_has_opaque_op, self.terms)) else []
        pairs = list(zip(self.terms, self.split_terms, strict=True))
        hessian = Hessian([term for term, split in pairs if split not in unsteady], self.space, compiler=self._compiler)
        remaining = [*hessian.remaining, *(term for term, split in pairs if split in unsteady)]
        rows, cols = dense_places(self.space.coordinates(self.space.behind(remaining)))
        layout = choose_layout(self.size, hessian.extra, np.append(hessian.rows, rows), np.append(hessian.cols, cols))
        return hessian, Density(self.space, remaining) if remaining else None, layout


def _has_opaque_op(term: Node) -> bool:
    return any(node.primitive is prim.OPAQUE for node in ancestors([term]))


def _thinned(term: Node, kept: int, rng: np.random.Generator) -> Node:
    if not term.ndim or term.shape[-1] <= kept:
        return term
    while is_check(term) and term.args[1].shape == term.shape:  # a check would still read every row
        term = term.args[1]
    rows = np.sort(rng.choice(term.shape[-1], kept, replace=False))
    return multiply(term.shape[-1] / kept, RowSlicer(rows)(term))


def impossible_if_nan(logp: Array) -> Array:
    """An overflow to +inf is no density either."""
    return np.where(logp < np.inf, logp, -np.inf)
