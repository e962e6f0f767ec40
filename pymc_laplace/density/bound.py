"""A model's graphs bound to the data that it holds now."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.backends.arviz import find_observations
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors as graph_ancestors

from pymc_laplace.density.density import Density
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Function, Space, Variable, flatten
from pymc_laplace.errors import LaplaceError, quoted
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import (
    Backend,
    InexpressibleError,
    Node,
    OpError,
    Program,
    Translator,
    ancestors,
    dependents,
    placeholder,
    without_repeats,
)


class BoundModel:
    LOWERED = ("terms", "merged_terms", "constrained", "density", "_compiled")
    """What it keeps of the tape."""

    def __init__(self, graphs: ModelGraphs, known: Mapping[Any, Node] | None = None) -> None:
        """`known` gives the nodes that stand for some of PyTensor's variables."""
        self.graphs, self.model = graphs, graphs.model
        self.noise = placeholder(np.array(np.random.default_rng(0)))
        self._known: dict[Any, Any] = dict(known or {})
        self._translator = Translator(self._known, self.noise, graphs.sealed)
        self.left_to_pytensor: frozenset[Any] = frozenset()
        """The factors, and the names of the outputs, whose tape was found to differ from PyTensor."""
        self._left_out = set[Any]()
        self._variants = {self.left_to_pytensor: self}
        starts = self._evaluate(graphs.start, 1, np.random.default_rng(0))
        self.space = Space(map(self._variable, graphs.free, starts))
        self.start = flatten(starts)[0].astype(float)

    def _inherit(self, source: BoundModel) -> None:
        """For a model that is derived from another: those of that one's fields that it lacks, but for its tape."""
        fields = {name: value for name, value in vars(source).items() if name not in self.LOWERED}
        vars(self).update(fields | vars(self))

    def logp_graph(self, flat: Any) -> Any:
        """The PyTensor graph of the log density as a function of the flat vector."""
        vector = pt.dvector()  # lowering named dimensions copies a graph, which would cut it off from `flat`
        parts = {v.value: vector[span].reshape(v.shape).astype(v.value.dtype) for v, span in self.space.spans.items()}
        total = pt.add(*(term.sum() for term in self.graphs.terms.values()), 0)
        replacements = {value: _as_type_of(value, part) for value, part in parts.items()}
        [plain] = self.graphs.without_dims([graph_replace(total, replacements, strict=False)])
        return graph_replace(plain, {vector: flat}, strict=False)

    def _variable(self, rv: Any, start: Array) -> Variable:
        value = self.model.rvs_to_values[rv]
        example = np.nan_to_num(start[0, ...].astype(float), posinf=0, neginf=0)
        self._known[value] = node = placeholder(np.asarray(example, float if "float" in value.dtype else value.dtype))
        return Variable(rv.name, rv, value, self.model.rvs_to_transforms[rv], node)

    def start_at(self, point: Array) -> None:
        """Opaque Ops that are lowered from now on are first run at this point."""
        for node, values in zip(self.space.nodes, self.space.split(np.nan_to_num(point[None])), strict=True):
            node.data = values

    def lower(self, graph: Any, name: str) -> Node:
        with blaming(name):
            return self._translator.lowered(graph)

    def _sealed(self, graph: Any, name: str) -> Node:
        with blaming(name):
            return self._translator.sealed(graph)

    def _term(self, factor: Any) -> Node:
        if factor in self.left_to_pytensor:
            return self._sealed(self.graphs.fixed_terms[factor], factor.name)
        with blaming(factor.name):
            return self._translator.term(self.graphs.terms[factor], self.graphs.fixed_terms[factor])

    def corrected(self, points: Array, outlying: Array | None = None) -> BoundModel:
        """This model, or one that leaves to PyTensor the terms whose tape differs from it at `points`.

        The `outlying` points count only where the tape finds them impossible and PyTensor does not.
        """
        factors = {self.graphs.fixed_terms[x]: x for x in self.terms if x not in self.left_to_pytensor}
        outlying = points[:0] if outlying is None else outlying
        arrays = dict(zip(self.space.nodes, self.space.split(np.vstack([points, outlying])), strict=True))
        misread = self._translator.misread_terms(list(factors), arrays, len(outlying))
        return self._leaving(factors[graph] for graph in misread)

    def with_corrected_outputs(self, names: Sequence[str], space: Space, points: Array) -> BoundModel:
        """As `corrected`, for variables and Deterministics, at points that hold the coordinates of `space`."""
        graphs = dict(zip(names, self.graphs.outputs(names), strict=True))
        graphs = {name: graph for name, graph in graphs.items() if name not in self.left_to_pytensor}
        arrays = dict(zip(space.nodes, space.split(points), strict=True))
        misread = set(self._translator.misread_values(list(dict.fromkeys(graphs.values())), arrays))
        return self._leaving(name for name, graph in graphs.items() if graph in misread)

    def _leaving(self, misread: Iterable[Any]) -> BoundModel:
        left = self.left_to_pytensor.union(misread)
        if left not in self._variants:
            self._variants[left] = variant = copy.copy(self)
            variant.left_to_pytensor = left
            for lowered in self.LOWERED:
                vars(variant).pop(lowered, None)
        return self._variants[left]

    @property
    def is_inside_the_core(self) -> bool:
        """Whether the log density uses only exhaustively tested rules, none of which can raise."""
        graphs = (self.graphs.fixed_terms[factor] for factor in self.terms)
        return all(map(self._translator.is_inside_the_core, graphs))

    def behind(self, names: Sequence[str], factors: Sequence[Any] = ()) -> Space:
        """The variables that the named outputs, and the terms of some factors, read."""
        read = set(graph_ancestors([*self.graphs.outputs(names), *(self.graphs.terms[x] for x in factors)]))
        return Space(variable for variable in self.space.variables if variable.value in read)

    def _evaluate(self, graphs: Sequence[Any], count: int, rng: np.random.Generator) -> list[Array]:
        """`graphs` has one for each free variable. Those outside this model's space are skipped."""
        pairs = zip(graphs, self.graphs.free, strict=True)
        nodes = [self.lower(graph, rv.name) for graph, rv in pairs if rv not in self._left_out]
        return Program([self.noise], nodes)(np.full(count, rng))

    def start_from(self, initvals: Mapping[Any, Any], rng: np.random.Generator) -> Array:
        return flatten(self._evaluate(self.graphs.initial_point(initvals), 1, rng))[0].astype(float)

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
        terms = {factor: self._term(factor) for factor in self.graphs.terms}
        random = dependents(ancestors(terms.values()), [self.noise])
        if names := [factor.name for factor, term in terms.items() if term in random]:
            raise LaplaceError(
                f"The log density of {quoted(names)} is random. Make each `.dist()` in it a model variable."
            )
        return terms

    @property
    def likelihood(self) -> list[Any]:
        """The factors that are no prior. Potentials count among them."""
        return self.model.observed_RVs + self.model.potentials

    @property
    def joint(self) -> BoundModel:
        """The model with all its variables, of which this one may have lost the discrete ones."""
        return self

    def completed(self, points: Array, rng: np.random.Generator) -> Array:
        """Points of the `joint` model, with whatever this one lacks drawn given these."""
        return points

    @cached_property
    def merged_terms(self) -> dict[Any, Node]:
        """With the same sums as `terms`, but repeated observations merged."""
        observed = set(self.likelihood)
        return {factor: without_repeats(term) if factor in observed else term for factor, term in self.terms.items()}

    @property
    def potential_terms(self) -> list[Node]:
        return [self.terms[potential] for potential in self.model.potentials]

    def outputs(self, names: Sequence[str]) -> list[Node]:
        return [
            self._sealed(graph, name) if name in self.left_to_pytensor else self.lower(graph, name)
            for graph, name in zip(self.graphs.outputs(names), names, strict=True)
        ]

    @cached_property
    def constrained(self) -> dict[Variable, Node]:
        """Each free variable on the user's scale."""
        transformed = [variable for variable in self.space.variables if variable.transform]
        nodes = dict(zip(transformed, self.outputs([variable.name for variable in transformed]), strict=True))
        return {variable: nodes.get(variable, variable.node) for variable in self.space.variables}

    @cached_property
    def density(self) -> Density:
        return Density(self.space, list(self.merged_terms.values()))

    @cached_property
    def _compiled(self) -> dict[str, Density]:
        return {}

    def density_on(self, compile_kwargs: Mapping[str, Any]) -> Density:
        """On the back end that they name, if any."""
        if not compile_kwargs:
            return self.density
        if (key := repr(compile_kwargs)) not in self._compiled:
            self._compiled[key] = self.density.compiled(Backend(compile_kwargs))
        return self._compiled[key]

    def prior_of(self, variables: Sequence[Variable]) -> Density:
        """The prior of `variables` and of all that it depends on."""
        while True:
            wider = self.space.behind(node for v in variables for node in (self.terms[v.rv], v.node))
            if len(wider) == len(variables):
                break
            variables = wider
        return Density(Space(wider), [self.terms[variable.rv] for variable in wider])

    def log_likelihood(self, point: Array) -> float:
        terms = [self.terms[factor] for factor in self.likelihood]
        return float(Function(self.space, [sum_of(terms)])(point[None])[0][0])

    @cached_property
    def observations(self) -> dict[str, Array]:
        return find_observations(self.model)

    @cached_property
    def observation_count(self) -> int:
        """Observed values, or rows for a Multinomial."""
        counts = (
            self.joint.terms[rv].size
            if isinstance(rv.owner.op, pm.Multinomial.rv_type | pm.DirichletMultinomial.rv_type)
            else np.size(self.observations.get(rv.name, ()))
            for rv in self.model.observed_RVs
        )
        return sum(counts)


def _as_type_of(value: Any, tensor: Any) -> Any:
    """A plain tensor in the place of a value variable, which may have named dimensions."""
    if not hasattr(value.type, "dims"):
        return value.type.filter_variable(tensor)
    from pytensor.xtensor import as_xtensor  # slow to import, but loaded by any model that gets here

    return as_xtensor(pt.specify_shape(tensor, value.type.shape), dims=value.type.dims)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InexpressibleError as error:
        raise LaplaceError(f"`{name}` cannot be computed: it is not a dense array of real numbers.") from error
    except (ValueError, IndexError, LaplaceError) as error:
        advice = "" if isinstance(error, LaplaceError) else ". Check the shapes of its data and indices."
        raised = OpError if isinstance(error, OpError) else LaplaceError
        raise raised(f"`{name}` cannot be computed: {str(error).rstrip('. ')}{advice or '.'}") from error
