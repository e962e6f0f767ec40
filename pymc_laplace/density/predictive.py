"""A Deterministic, or an observed variable's expected value, as a tape at new data. The model is only read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.moments.means import mean
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors as graph_ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy import sparse

from pymc_laplace.arrays import Array
from pymc_laplace.density.graphs import ModelGraphs
from pymc_laplace.errors import quoted
from pymc_laplace.tape import (
    Node,
    Program,
    ancestors,
    constant,
    degree_of,
    dependents,
    flip,
    from_pytensor,
    lower_any,
    placeholder,
)
from pymc_laplace.tape import primitives as prim

_FEW = 1_000


@dataclass(frozen=True)
class Quantity:
    """`output` as a function of `inputs`, whose posterior draws are `draws`, in the tape's axis order."""

    output: Node
    inputs: list[Node]
    draws: list[Array]

    def _features(self) -> tuple[list[Node], dict[Node, int]]:
        """The inputs and the nonlinear nodes no larger than they, such as scale times effects; and degrees in those."""
        features, largest = list(self.inputs), max(_FEW, sum(node.size for node in self.inputs))
        known, link = dict.fromkeys(features, 1), self._link()
        for node in ancestors([self.output]):
            if node not in known and any(arg in known for arg in node.args):
                known[node] = degree_of(node, known)
                is_small = node.size <= largest and (node.size < self.output.size or node not in link)
                if known[node] > 1 and node.dtype == float and node.primitive is not prim.OPAQUE and is_small:
                    known[node] = 1
                    features.append(node)
        return features, known

    def _link(self) -> set[Node]:
        """The nodes between the output and the sums of random terms below it."""
        ordered = ancestors([self.output])
        varying = dependents(ordered, self.inputs)
        sums = [
            n
            for n in ordered
            if n.primitive is prim.MATMUL or (n.primitive in (prim.ADD, prim.SUB) and varying.issuperset(n.args))
        ]
        return set(ancestors([self.output], sums))

    def predictor(self) -> "Quantity | None":
        """The one node of which the output is an elementwise function, if it is affine in the features."""
        features, known = self._features()
        found, pending = set(), [self.output]
        while pending:
            node = pending.pop()
            if known.get(node) == 1:
                found.add(node)
            elif node.primitive.is_elementwise or node.primitive is prim.BROADCAST:
                pending += [arg for arg in node.args if arg in known]
            else:
                return None
        if len(found) != 1:
            return None
        used = [node for node in ancestors(found, features) if node in features]
        return Quantity(found.pop(), used, Program(self.inputs, used)(*self.draws))


def quantity(graphs: ModelGraphs, name: str, data: Mapping[str, Any], posterior: Mapping[str, Array]) -> Quantity:
    model = graphs.model
    target, others = model[name], [rv for rv in model.basic_RVs if rv is not model[name] or rv in model.free_RVs]
    behind = set(graph_ancestors([target], others))
    free = {rv: rv.type() for rv in model.free_RVs if rv in behind}
    if absent := [rv.name for rv in free if rv.name not in posterior]:
        raise ValueError(
            f"`{name}` needs draws of {quoted(absent)}, which `idata` lacks. Fit with them in `var_names`."
        )
    observed = {
        rv: rv.type.filter_variable(model.rvs_to_values[rv])
        for rv in model.observed_RVs
        if rv in behind and rv is not target
    }
    graph = graphs.without_dims([free.get(target) or graph_replace(target, free | observed, strict=False)])[0]
    if target in model.observed_RVs:
        graph = _expected_value(graph, name, resize=bool(data))
    draws = [np.ascontiguousarray(flip(posterior[rv.name])) for rv in free]
    inputs = [placeholder(values[0, ...]) for values in draws]
    known = dict(zip(free.values(), inputs, strict=True)) | _new_data(model, data, list(free))
    try:
        output = lower_any(graph, known)
    except (ValueError, IndexError) as error:
        used = [variable.name for variable in model.data_vars if variable in behind]
        shapes = ", ".join(
            f"`{key}` {np.shape(data[key]) if key in data else model[key].get_value().shape}" for key in used
        )
        raise ValueError(f"`{name}` cannot be computed from data of shapes {shapes}: {error}") from error
    return Quantity(output, inputs, draws)


def _expected_value(graph: Any, name: str, resize: bool) -> Any:
    """For a Categorical, the probability of each category."""
    rv = next(filter(_is_random, graph_ancestors([graph])))
    try:
        if type(rv.owner.op).__name__ == "CategoricalRV":
            return rv.owner.inputs[-1]
        expected = mean(_without_size(rv) if resize else rv)
        return expected if rv is graph else graph_replace(graph, {rv: rv.type.filter_variable(expected)})
    except NotImplementedError as error:
        raise ValueError(f"PyMC knows no expected value of `{name}`. Predict a Deterministic instead.") from error


def _is_random(variable: Any) -> bool:
    return bool(variable.owner) and isinstance(variable.owner.op, RandomVariable | SymbolicRandomVariable)


def _without_size(rv: Any) -> Any:
    """The stated size is usually that of the old observations, so let the parameters decide; in components too."""
    op, node = rv.owner.op, rv.owner
    if isinstance(op, RandomVariable):
        return op(*op.dist_params(node), size=None, rng=node.inputs[0], return_next_rng=True)[1]
    return op.rebuild_rv(*(_without_size(x) if _is_random(x) else x for x in op.dist_params(node)), size=None)


def _new_data(model: Any, data: Mapping[str, Any], free: Sequence[Any]) -> dict[Any, Any]:
    known = {}
    lengths: dict[str, int] = {}
    for name, given in data.items():
        value = _checked(name, given, model[name].get_value(borrow=True))
        known[model[name]] = from_pytensor(model[name], value)
        for dim, length in zip(model.named_vars_to_dims.get(name, ()), value.shape, strict=False):
            if dim and lengths.setdefault(dim, length) != length:
                raise ValueError(
                    f"`data` gives the dimension {dim!r} two lengths, {lengths[dim]} and {length} (in `{name}`)."
                )
    for dim, length in lengths.items():
        bound = [rv.name for rv in free if dim in model.named_vars_to_dims.get(rv.name, ())]
        if bound and length != (fitted := int(lower_any(model.dim_lengths[dim], {}).value)):
            raise ValueError(
                f"`data` has length {length} along {dim!r}, but {quoted(bound)} were fitted with {fitted}."
            )
        known[model.dim_lengths[dim]] = constant(length)
    return known


def _checked(name: str, given: Any, old: Any) -> Any:
    if sparse.issparse(given):
        return given
    try:
        value = np.asarray(given) if np.asarray(given).dtype.kind in "biuf" else np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`data` for `{name}` must be numbers: {error}") from None
    if value.ndim != old.ndim or not value.size:
        raise ValueError(f"`data` for `{name}` has shape {value.shape}, but the model's has shape {old.shape}.")
    if not np.isfinite(value).all():
        place = np.argwhere(~np.isfinite(value))[0].tolist()
        raise ValueError(f"`data` for `{name}` holds NaN or infinity at position {place}. Drop or fill in those rows.")
    if old.dtype.kind == "f":
        return value.astype(float, copy=False)
    return value.astype(int) if (value % 1 == 0).all() else value
