"""Draws on the user's scale, taken back to flat vectors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pytensor.graph.replace import graph_replace

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Function, Space, Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import flip, placeholder


def unconstrained(bound: BoundModel, space: Space, draws: Sequence[Array]) -> Array:
    """`draws` has an array for each of the variables of `space`, which include all that their transforms read."""
    inputs = [
        replace(variable, value=variable.rv.type(), node=placeholder(flip(values[:1])[0, ...]))
        for variable, values in zip(space.variables, draws, strict=True)
    ]
    return _forward_map(bound, inputs).flat(np.hstack([values.reshape(len(values), -1) for values in draws]))


def _forward_map(bound: BoundModel, inputs: list[Variable]) -> Function:
    """The transforms, as a function of variables whose `value` and `node` are on the user's scale."""
    graphs = [v.transform.forward(v.value, *v.rv.owner.inputs) if v.transform else v.value for v in inputs]
    graphs = bound.graphs.without_dims(graph_replace(graphs, {v.rv: v.value for v in inputs}, strict=False))
    rebound = BoundModel(bound.graphs, {v.value: v.node for v in inputs})
    return Function(Space(inputs), [rebound.lower(graph, v.name) for graph, v in zip(graphs, inputs, strict=True)])
