"""Reverse accumulation along the tape."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from pytensor.gradient import pullback
from pytensor.graph.basic import Apply, Constant

from pymc_laplace.support.arrays import Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.partials import NO_DERIVATIVE, partial
from pymc_laplace.tape.elementwise import add, chain
from pymc_laplace.tape.lower.graph import lower_or_seal
from pymc_laplace.tape.lower.sealed import Sealed
from pymc_laplace.tape.moves import broadcast, origins, overlaid, reshape, scatter, sparse_map, transpose
from pymc_laplace.tape.node import Node, ancestors, dependents, full
from pymc_laplace.tape.primitives import Derivative, Primitive
from pymc_laplace.tape.reductions import cumulative_sum, matmul_adjoint, sum_to


class NoDerivativeError(Exception):
    """PyTensor cannot differentiate an Op on the tape."""


def adjoints(output: Node, inputs: Sequence[Node]) -> dict[Node, Node]:
    """The derivative of `output`'s sum with respect to each node between it and the inputs."""
    ordered = ancestors([output], inputs)
    active = dependents(ordered, inputs, smooth=True)
    pending: dict[Node, list[Node]] = defaultdict(list, {output: [full(output.shape, 1.0)]})
    items: dict[Node, dict[int, Node]] = defaultdict(dict)
    found, sources = {}, set(inputs)
    for node in reversed(ordered):
        if node in items:
            flows = _through_opaque(node, items[node], active)
        elif node in pending and node in active:
            found[node] = adjoint = add(*overlaid(pending.pop(node)))
            if node in sources or adjoint.uniform == 0:
                continue
            if node.primitive is prim.ITEM:
                items[node.args[0]][node.data] = adjoint
                continue
            flows = pulled_back(node, adjoint, active)
        else:
            continue
        for arg, flow in flows:
            pending[arg].append(flow)
    return found


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    found = adjoints(output, inputs)
    return [found.get(node) or full(node.shape, 0.0) for node in inputs]


def pulled_back(node: Node, adjoint: Node, active: set[Node]) -> Iterator[tuple[Node, Node]]:
    destinations = origins(node) if node.primitive is prim.GATHER else []
    for slot, arg in enumerate(node.args):
        if arg not in active:
            continue
        match node.primitive.derivative:
            case Derivative.ELEMENTWISE:
                yield arg, sum_to(chain(adjoint, partial(node, slot)), arg.shape)
            case Derivative.LINEAR if destinations:
                yield arg, scatter(adjoint, destinations[slot], arg.shape)
            case Derivative.LINEAR:
                yield arg, _TRANSPOSES[node.primitive](adjoint, arg.shape, node.data)
            case Derivative.BILINEAR:
                yield arg, matmul_adjoint(node, slot, adjoint)
            case _:
                raise NoDerivativeError(node.primitive.name)


_TRANSPOSES: dict[Primitive, Callable[[Node, Shape, Any], Node]] = {
    prim.RESHAPE: lambda adjoint, shape, _: reshape(adjoint, shape),
    prim.WHOLE: lambda adjoint, *_: adjoint,
    prim.TRANSPOSE: lambda adjoint, _, order: transpose(adjoint, np.argsort(order).tolist()),
    prim.BROADCAST: lambda adjoint, shape, _: sum_to(adjoint, shape),
    prim.SUM: lambda adjoint, shape, _: broadcast(adjoint, shape),
    prim.SPARSE: lambda adjoint, shape, matrix: sparse_map(matrix.T.tocsr(), adjoint, shape),
    prim.CUMSUM: lambda adjoint, _, settings: cumulative_sum(adjoint, settings[0], not settings[1]),
}
"""From the adjoint of a linear node, the shape of its one argument and its `data`, to that argument's adjoint."""


def _through_opaque(node: Node, seeds: Mapping[int, Node], active: set[Node]) -> Iterator[tuple[Node, Node]]:
    operands = node.data.operands
    slots = tuple(slot for slot, x in enumerate(operands) if isinstance(x, Node) and x in active)
    inputs, cotangents, results = _pullback(node.data.apply, tuple(seeds), slots)
    known = dict(zip([*inputs, *cotangents], [*operands, *seeds.values()], strict=True))
    for slot, result in zip(slots, results, strict=True):
        yield operands[slot], broadcast(lower_or_seal(result, known), operands[slot].shape)


@lru_cache(maxsize=64)
def _pullback(apply: Apply, outputs: tuple[int, ...], slots: tuple[int, ...]) -> tuple[list[Any], ...]:
    inputs = [x if isinstance(x, Constant) and k not in slots else x.type() for k, x in enumerate(apply.inputs)]
    made = apply.op.make_node(*inputs).outputs
    chosen = [made[slot] for slot in outputs]
    cotangents = [output.type() for output in chosen]
    try:
        if isinstance(apply.op, Sealed):
            results = apply.op.derivative(outputs, slots).make_node(*inputs, *cotangents).outputs
        else:
            results = pullback(chosen, [inputs[slot] for slot in slots], cotangents, disconnected_inputs="ignore")
    # Some sparse Ops assert that their cotangent is sparse, and some complex ones give a gradient of the wrong type.
    except (*NO_DERIVATIVE, AssertionError, TypeError) as error:
        raise NoDerivativeError(str(apply.op)) from error
    return inputs, cotangents, results
