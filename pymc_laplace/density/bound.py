"""A model's graphs bound to the data that it holds now."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.backends.arviz import find_observations
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import graph_replace

from pymc_laplace.arrays import Array
from pymc_laplace.density.density import Density
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Function, Space, Variable, flatten
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.tape.lower import lower_any
from pymc_laplace.tape.node import Node, ancestors, dependents, placeholder
from pymc_laplace.tape.program import Program


class BoundModel:
    def __init__(self, graphs: ModelGraphs, known: Mapping[Any, Node] | None = None) -> None:
        """`known` gives the nodes that stand for some of PyTensor's variables."""
        self.graphs, self.model = graphs, graphs.model
        self.noise = placeholder(np.array(np.random.default_rng(0)))
        self._known: dict[Any, Any] = dict(known or {})
        shared = {*graphs.shared, *(x for x in self.model.data_vars if isinstance(x, SharedVariable))}
        self._data = [(data, data.get_value(borrow=True)) for data in shared]
        starts = self._evaluate(graphs.start, 1, np.random.default_rng(0))
        self.space = Space(map(self._variable, graphs.free, starts))
        self.start = flatten(starts)[0]

    def is_current(self) -> bool:
        """Whether the model still has the variables and the data that were lowered. Setting data replaces its array."""
        return self.graphs.is_current() and all(data.get_value(borrow=True) is value for data, value in self._data)

    def logp_graph(self, flat: Any) -> Any:
        """The PyTensor graph of the log density as a function of the flat vector."""
        parts = {v.value: flat[span].reshape(v.shape).astype(v.value.dtype) for v, span in self.space.spans.items()}
        total = pt.add(*(term.sum() for term in self.graphs.terms.values()), 0)
        replacements = {value: value.type.filter_variable(part) for value, part in parts.items()}
        return self.graphs.without_dims([graph_replace(total, replacements, strict=False)])[0]

    def _variable(self, rv: Any, start: Array) -> Variable:
        value = self.model.rvs_to_values[rv]
        self._known[value] = node = placeholder(np.nan_to_num(start[0, ...].astype(float), posinf=0, neginf=0))
        return Variable(rv.name, rv, value, self.model.rvs_to_transforms[rv], node)

    def lower(self, graph: Any, name: str) -> Node:
        try:
            return lower_any(graph, self._known, self.noise)
        except (ValueError, IndexError, LaplaceError) as error:
            advice = "" if isinstance(error, LaplaceError) else ". Check the shapes of its data and indices."
            raise LaplaceError(f"`{name}` cannot be computed: {str(error).rstrip('. ')}{advice or '.'}") from error

    def _evaluate(self, graphs: Sequence[Any], count: int, rng: np.random.Generator) -> list[Array]:
        nodes = [self.lower(graph, rv.name) for graph, rv in zip(graphs, self.graphs.free, strict=True)]
        return Program([self.noise], nodes)(np.full(count, rng))

    def start_from(self, initvals: Mapping[Any, Any], rng: np.random.Generator) -> Array:
        return flatten(self._evaluate(self.graphs.initial_point(initvals), 1, rng))[0]

    def prior_points(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from the prior. Coordinates that cannot be drawn are NaN."""
        try:
            points = flatten(self._evaluate(self.graphs.prior_draw, count, rng))
        except Exception:  # a user's own sampler may raise anything, and the points are only extra starts
            return np.full((count, self.space.size), np.nan)
        return np.broadcast_to(
            np.where(np.ptp(np.nan_to_num(points), axis=0) > 0, points, np.nan), (count, self.space.size)
        )

    @cached_property
    def terms(self) -> dict[Any, Node]:
        """The elementwise log density of each variable and Potential."""
        terms = {factor: self.lower(graph, factor.name) for factor, graph in self.graphs.terms.items()}
        random = dependents(ancestors(terms.values()), [self.noise])
        if names := [factor.name for factor, term in terms.items() if term in random]:
            raise LaplaceError(
                f"The log density of {quoted(names)} is random. Make each `.dist()` in it a model variable."
            )
        return terms

    @property
    def potential_terms(self) -> list[Node]:
        return [self.terms[potential] for potential in self.model.potentials]

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return [self.lower(graph, name) for graph, name in zip(self.graphs.outputs(names), names, strict=True)]

    @cached_property
    def constrained(self) -> dict[Variable, Node]:
        """Each free variable on the user's scale."""
        transformed = [variable for variable in self.space.variables if variable.transform]
        nodes = dict(zip(transformed, self.outputs([variable.name for variable in transformed]), strict=True))
        return {variable: nodes.get(variable, variable.node) for variable in self.space.variables}

    @cached_property
    def density(self) -> Density:
        return Density(self.space, list(self.terms.values()))

    def prior_of(self, variables: Sequence[Variable]) -> Density:
        """The prior of `variables` and of all that it depends on."""
        while True:
            wider = self.space.behind(node for v in variables for node in (self.terms[v.rv], v.node))
            if len(wider) == len(variables):
                break
            variables = wider
        return Density(Space(wider), [self.terms[variable.rv] for variable in wider])

    def log_likelihood(self, point: Array) -> float:
        """Potentials count as likelihood."""
        terms = [self.terms[factor] for factor in self.model.observed_RVs + self.model.potentials]
        return float(Function(self.space, [sum_of(terms)])(point[None])[0][0])

    @cached_property
    def observations(self) -> dict[str, Array]:
        return find_observations(self.model)

    @cached_property
    def observation_count(self) -> int:
        """Observed values, or rows for a Multinomial."""
        counts = (
            self.terms[rv].size
            if "Multinomial" in type(rv.owner.op).__name__
            else np.size(self.observations.get(rv.name, ()))
            for rv in self.model.observed_RVs
        )
        return sum(counts)

    @cached_property
    def row_count(self) -> int:
        """`observation_count`; where only Potentials hold the data, the length of their longest array."""
        nodes = ancestors(self.potential_terms)
        return self.observation_count or max((node.size for node in nodes if not node.is_constant), default=0)
