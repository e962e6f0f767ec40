"""A Deterministic, or an observed variable's expected value, as a tape at new data. The model is only read."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors as graph_ancestors
from pytensor.tensor.random.type import RandomType

from pymc_laplace.density.expectation import expected_value
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.density.quantity import Quantity
from pymc_laplace.density.substitution import before_rounding, indices_from, with_data
from pymc_laplace.errors import LaplaceError
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, Translator, constant, flip, from_pytensor, lower_any, placeholder


class Lowered(NamedTuple):
    """`known` has the nodes of the variables in `graph`."""

    quantity: Quantity
    graph: Any
    known: dict[Any, Any]


class Predictand:
    """The graph of what is predicted, with stand-ins for the free variables."""

    def __init__(self, graphs: ModelGraphs, name: str, is_prior: bool = False) -> None:
        """With `is_prior`, the free variable of that name is drawn, given its parents."""
        model = self.model = graphs.model
        self.name, target = name, model[name]
        stand_ins = {rv: rv.type() for rv in model.free_RVs if not (is_prior and rv is target)}
        observed = {
            rv: rv.type.filter_variable(model.rvs_to_values[rv]) for rv in model.observed_RVs if rv is not target
        }
        graph = stand_ins[target] if target in stand_ins else graph_replace(target, stand_ins | observed, strict=False)
        self.graph = graphs.without_dims([_unwrapped(graph)])[0]
        if target in model.observed_RVs:
            try:
                self.graph = pt.atleast_Nd(expected_value(self.graph), n=target.ndim)
            except NotImplementedError as error:
                raise ValueError(f"`{name}` has no known expected value. Predict a Deterministic instead.") from error
        behind = set(graph_ancestors([self.graph]))
        if not is_prior and any(isinstance(variable.type, RandomType) for variable in behind):
            raise ValueError(f"`{name}` is random even given the parameters. Use `pm.sample_posterior_predictive`.")
        self.free = {rv: stand_in for rv, stand_in in stand_ins.items() if stand_in in behind}
        self.data = [variable for variable in model.data_vars if variable in behind]

    def quantity(self, posterior: Mapping[str, Array], data: Mapping[str, Any], lengths: Mapping[str, int]) -> Quantity:
        """At new values of some of the data, and new lengths of their dims."""
        return self.lowered(posterior, data, lengths).quantity

    def lowered(
        self,
        posterior: Mapping[str, Array],
        data: Mapping[str, Any],
        lengths: Mapping[str, int],
        noise: Node | None = None,
    ) -> Lowered:
        """A prior needs `noise`."""
        draws = [np.ascontiguousarray(flip(posterior[rv.name]), _dtype(rv)) for rv in self.free]
        inputs = [placeholder(values[0, ...]) for values in draws]
        graph, values = with_data(self.graph, {v: data[v.name] for v in self.data if v.name in data})
        parameters = dict(zip(self.free.values(), inputs, strict=True))
        known = parameters | {variable: from_pytensor(variable, value) for variable, value in values.items()}
        known |= {self.model.dim_lengths[dim]: constant(length) for dim, length in lengths.items()}
        try:
            output = Translator(known, noise).lowered(graph) if noise else lower_any(graph, known)
        except (ValueError, IndexError, LaplaceError) as error:
            shapes = ", ".join(f"`{v.name}` {data.get(v.name, v.get_value(borrow=True)).shape}" for v in self.data)
            sizes = shapes or ", ".join(f"{dim!r} ({length},)" for dim, length in lengths.items())
            raise ValueError(f"`{self.name}` cannot be computed from data of shapes {sizes}: {error}") from error
        for variable in values:
            oddities = _index_oddities(graph, variable, known)
            if oddities and (new := oddities - _index_oddities(self.graph, self.model[variable.name], parameters)):
                raise ValueError(
                    f"`data` for `{variable.name}` gives a {min(new)} index, which the fitted data did not. An index "
                    "must point at a group, and new ones go in `coords`; pandas codes an unknown category as -1."
                )
        return Lowered(Quantity(output, inputs, draws), graph, known)


def _dtype(rv: Any) -> Any:
    return float if rv.dtype.startswith("float") else rv.dtype


def _unwrapped(graph: Any) -> Any:
    """Newer releases of `pymc.dims` censor inside an Op of its own, which `without_dims` would leave whole."""
    if not graph.owner or type(graph.owner.op).__name__ != "DimCensoredRV":
        return graph
    base, lower, upper = graph.owner.inputs[:3]
    return base.clip(lower, upper)


def _index_oddities(graph: Any, data: Any, known: dict[Any, Any]) -> set[str]:
    """What PyTensor would accept in silence of the indices that come from some data."""

    def values(variable: Any) -> Array:
        node = lower_any(variable, known)
        return node.value if node.is_constant else np.zeros(0)

    oddities = set()
    for index in indices_from(graph, data):
        if (values(index) < 0).any():
            oddities.add("negative")
        if any((values(source) % 1).any() for source in before_rounding(index)):
            oddities.add("fractional")
    return oddities
