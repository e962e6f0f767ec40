"""Shares and rates whose priors are conjugate to their counts, integrated out in closed form.

Given the other parameters, such a variable is Beta, Dirichlet or Gamma again. In its unconstrained value x, the
log density f then has a slope that is linear in that distribution's parameters. So the slopes at two fixed values of x
give those as nodes, however the counts are indexed, and the integral is exp f(0) times a known function of them.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.scalar as ps
from pytensor.compile.ops import ViewOp
from pytensor.graph.traversal import ancestors as graph_ancestors
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.collapsed import Collapsed
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.rounding import Rounding
from pymc_laplace.density.space import Function, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, add, apply, constant, gradient, multiply, substituted, sum_axes, switch

type Slope = Callable[[float], Node]
"""That of f, where all elements of x have the given value."""

_FAR = 10.0
"""There one parameter's part of the slope is 20,000 times the other's, so a small one keeps its digits."""
_LARGEST = 1e14
"""Beyond this sum of the parameters the integral is all rounding error. Draws that come near it fail their audit."""
_MOVES = (Subtensor, AdvancedSubtensor, DimShuffle, Reshape, SpecifyShape, ViewOp)


class _Family(ABC):
    """Each has two parameters. Their arrays have a batch axis, and then PyTensor's order."""

    prior: ClassVar[Any]
    transform: ClassVar[str]
    counts: ClassVar[tuple[Any, ...]]

    def __init__(self, slope: Slope) -> None:
        self.parameters = self._parameters(slope)

    @abstractmethod
    def _parameters(self, slope: Slope) -> tuple[Node, Node]: ...

    @property
    @abstractmethod
    def log_integral(self) -> Node:
        """Of exp(f(x) - f(0)). Its elements are to be summed."""

    @abstractmethod
    def drawn(self, first: Array, second: Array, log_gamma: Callable[[Array], Array]) -> tuple[Array, Array]:
        """x, from the logarithms of gamma variates of given shapes; and the elements of f(x) - f(0)."""


class _Beta(_Family):
    """f is a ln σ(x) + b ln σ(-x)."""

    prior, transform, counts = pm.Beta, "logodds", (pm.Binomial, pm.Bernoulli)

    def _parameters(self, slope: Slope) -> tuple[Node, Node]:
        small, large = special.expit([-_FAR, _FAR]) / np.tanh(_FAR / 2)
        low, high = slope(-_FAR), slope(_FAR)
        return _combined(large, low, -small, high), _combined(small, low, -large, high)

    @property
    def log_integral(self) -> Node:
        both = add(*self.parameters)
        return add(*map(_log_gamma, self.parameters), _combined(np.log(2), both, -1, _log_gamma(both)))

    def drawn(self, first: Array, second: Array, log_gamma: Callable[[Array], Array]) -> tuple[Array, Array]:
        x = log_gamma(first) - log_gamma(second)
        return x, first * special.log_expit(x) + second * special.log_expit(-x) + (first + second) * np.log(2)


class _Gamma(_Family):
    """f is a x - b eˣ."""

    prior, transform, counts = pm.Gamma, "log", (pm.Poisson,)

    def _parameters(self, slope: Slope) -> tuple[Node, Node]:
        share, low, high = 1 / (2 * np.sinh(_FAR)), slope(-_FAR), slope(_FAR)
        return _combined(share * np.exp(_FAR), low, -share / np.exp(_FAR), high), _combined(share, low, -share, high)

    @property
    def log_integral(self) -> Node:
        shape, rate = self.parameters
        return add(_log_gamma(shape), rate, multiply(-1, shape, apply(ps.log, rate)))

    def drawn(self, first: Array, second: Array, log_gamma: Callable[[Array], Array]) -> tuple[Array, Array]:
        x = log_gamma(first) - np.log(second)
        return x, first * x - second * np.expm1(x)


class _Dirichlet(_Family):
    """f is Σ aₖ ln pₖ, with p the softmax of x and -Σ x. The parameters are all a but the last, and the last."""

    prior, transform, counts = pm.Dirichlet, "simplex", (pm.Multinomial, pm.Categorical)

    def _parameters(self, slope: Slope) -> tuple[Node, Node]:
        excess = slope(0)
        count = excess.shape[0] + 1
        gap = (math.e - 1) / ((count - 1) * math.e + 1)  # between the other shares and the last, at x = 1 / count
        whole = multiply(1 / (gap * (count - 1)), sum_axes(_combined(1, excess, -1, slope(1 / count)), [0]))
        last = _combined(1 / count, whole, -1 / count, sum_axes(excess, [0]))
        return add(excess, last), last

    @property
    def log_integral(self) -> Node:
        others, last = self.parameters
        whole, log_count = add(sum_axes(others, [0]), last), np.log(others.shape[0] + 1)
        own = add(sum_axes(_log_gamma(others), [0]), _log_gamma(last), -log_count)
        return add(own, _combined(log_count, whole, -1, _log_gamma(whole)))

    def drawn(self, first: Array, second: Array, log_gamma: Callable[[Array], Array]) -> tuple[Array, Array]:
        logs = log_gamma(shapes := np.concatenate([first, second], axis=-1))
        x = (logs - logs.mean(axis=-1, keepdims=True))[..., :-1]
        return x, shapes * (special.log_softmax(logs, axis=-1) + np.log(shapes.shape[-1]))


def _combined(weight: float, node: Node, other_weight: float, other: Node) -> Node:
    return add(multiply(weight, node), multiply(other_weight, other))


def _log_gamma(node: Node) -> Node:
    return apply(ps.gammaln, node)


def _family_of(variable: Variable) -> type[_Family] | None:
    families: tuple[type[_Family], ...] = (_Beta, _Gamma, _Dirichlet)
    own = (x for x in families if isinstance(variable.rv.owner.op, x.prior.rv_type))
    return next((family for family in own if variable.transform_name == family.transform), None)


def conjugate_block(bound: BoundModel) -> list[Variable]:
    """Largest first, those that share no count. Empty unless the largest variable is one, or if any is discrete."""
    block, taken = list[Variable](), set[Any]()
    for variable in sorted(bound.space.variables, key=lambda v: -v.size) if bound.joint is bound else []:
        if variable.size and (family := _family_of(variable)):
            readers = {x for x, term in bound.terms.items() if variable in bound.space.behind([term])} - {variable.rv}
            if taken.isdisjoint(readers) and all(_is_count(bound, x, variable.rv, family) for x in readers):
                block, taken = [*block, variable], taken | readers
        if not block:
            break
    return [variable for variable in bound.space.variables if variable in block]


def _is_count(bound: BoundModel, factor: Any, rv: Any, family: type[_Family]) -> bool:
    """Whether it is an outcome of the family's, whose last parameter has elements of `rv`: if rates, times others."""
    if factor not in bound.model.observed_RVs or not any(isinstance(factor.owner.op, x.rv_type) for x in family.counts):
        return False
    *others, parameter = factor.owner.op.dist_params(factor.owner)
    while parameter is not rv:
        apply_ = parameter.owner
        reading = [x for x in apply_.inputs if rv in graph_ancestors([x])] if apply_ else []
        scalar = getattr(apply_ and apply_.op, "scalar_op", None)
        is_linear = isinstance(scalar, ps.Identity) or (family is _Gamma and isinstance(scalar, ps.Mul))
        if len(reading) != 1 or not (is_linear or (isinstance(apply_.op, _MOVES) and reading[0] is apply_.inputs[0])):
            return False
        [parameter] = reading
    return rv not in graph_ancestors(others)


class _Integral:
    def __init__(self, terms: Sequence[Node], block: Sequence[Variable]) -> None:
        def at(nodes: Sequence[Node], value: float) -> list[Node]:
            return substituted(nodes, {v.node: constant(np.full(v.node.shape, value)) for v in block})

        def family(variable: Variable, slope: Node) -> _Family:
            kind = _family_of(variable)
            assert kind
            return kind(lambda value: at([slope], value)[0])

        self.families = list(map(family, block, gradient(sum_of(terms), [variable.node for variable in block])))
        is_computable = apply(ps.lt, sum_of([x for each in self.families for x in each.parameters]), _LARGEST)
        self.log_value = switch(is_computable, sum_of([each.log_integral for each in self.families]), -np.inf)
        self.rests = at(terms, 0)


class ConjugateCollapsed(Collapsed[_Integral]):
    def __init__(self, joint: BoundModel, block: Sequence[Variable]) -> None:
        super().__init__(joint, block, lambda terms, _: _Integral(terms, block))

    @cached_property
    def _parameters(self) -> Function:
        integral = self._integral
        return Function(self.space, [integral.log_value, *(x for each in integral.families for x in each.parameters)])

    def errors(self, points: Array, rng: np.random.Generator) -> Array:
        """The conditional density shares the integral's rounding error, so comparing them does not show that."""
        return super().errors(points, rng) + Rounding(self.density)(points)

    def _block_given(self, points: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        def log_gamma(shapes: Array) -> Array:
            """A small shape's variate would underflow, so it is made from that of a shape greater by 1."""
            if rng is None:
                return np.log(shapes)
            return np.log(rng.gamma(np.fmax(shapes, 0) + 1)) - rng.standard_exponential(shapes.shape) / shapes

        log_integral, *parameters = self._parameters(points)
        triples = zip(self._integral.families, parameters[::2], parameters[1::2], strict=True)
        drawn = zip(*(family.drawn(first, second, log_gamma) for family, first, second in triples), strict=True)
        values, logs = (np.hstack([array.reshape(len(points), -1) for array in arrays]) for arrays in drawn)
        return values, logs.sum(axis=1) - log_integral
