"""From tape nodes back to a PyTensor graph, inside which the axes stay in the tape's order."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.tensor.elemwise import Elemwise

from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.lower.opaque import InexpressibleError
from pymc_laplace.tape.node import Node, ancestors
from pymc_laplace.tape.primitives import IntegerOp


def raised(outputs: Sequence[Node], inputs: Mapping[Node, Any]) -> list[Any]:
    """The `inputs` and the results have PyTensor's order of axes."""
    known = {node: pt.specify_shape(pt.as_tensor(graph).T, node.shape) for node, graph in inputs.items()}
    for node in ancestors(outputs, inputs):
        if node not in known:
            graph = _call(node, known) if node.primitive is prim.OPAQUE else _step(node, [known[x] for x in node.args])
            known[node] = graph if node.primitive is prim.OPAQUE else pt.specify_shape(graph, node.shape)
    return [known[node].T for node in outputs]


def _call(node: Node, known: Mapping[Node, Any]) -> list[Any]:
    apply = node.data.apply
    operands = [known[x].T if isinstance(x, Node) else x for x in node.data.operands]
    try:
        return apply.op.make_node(*(x.astype(v.dtype) for x, v in zip(operands, apply.inputs, strict=True))).outputs
    except (TypeError, AttributeError, ValueError) as error:
        raise InexpressibleError from error


def _step(node: Node, args: list[Any]) -> Any:
    if node.primitive.is_elementwise:
        return Elemwise(node.data.op if isinstance(node.data, IntegerOp) else node.data)(*args).astype(node.dtype.name)
    match node.primitive:
        case prim.CONSTANT:
            return pt.constant(np.array(node.value), dtype=node.dtype.name)
        case prim.ITEM if node.data < len(args[0]):
            return args[0][node.data].T
        case prim.RESHAPE | prim.WHOLE:
            return args[0].reshape(node.shape)
        case prim.TRANSPOSE:
            return args[0].transpose(node.data)
        case prim.BROADCAST:
            return pt.broadcast_to(args[0], node.shape)
        case prim.GATHER:
            return pt.concatenate([arg.ravel() for arg in args])[node.data.ravel()].reshape(node.shape)
        case prim.CAST:
            return args[0].astype(node.dtype.name)
        case prim.MATMUL:
            return args[0] @ args[1]
        case prim.GRAM:
            (gram, share), widths = node.data, (node.args[0].shape[0], node.args[1].shape[0], 1)
            left, right, weights = map(partial(gram.arranged, broadcast_to=pt.broadcast_to), args, widths)
            return share * ((left * weights) @ right.mT).ravel()
        case prim.SPARSE:
            entries = node.data.tocoo()
            return (
                pt.zeros(node.size, "float64")[entries.row]
                .inc(entries.data * args[0].ravel()[entries.col])
                .reshape(node.shape)
            )
        case prim.CUMSUM:
            axis, backwards = node.data
            return pt.flip(pt.flip(args[0], axis).cumsum(axis), axis) if backwards else args[0].cumsum(axis)
        case prim.SUM | prim.ALL | prim.ANY | prim.PEAK:
            reduced = _REDUCTIONS[node.primitive](args[0], axis=node.data, keepdims=True)
            return disconnected_grad(reduced) if node.primitive is prim.PEAK else reduced
        case prim.FROZEN:
            return disconnected_grad(pt.switch(pt.isinf(args[0]) | pt.isnan(args[0]), 0, args[0]))
    raise InexpressibleError


_REDUCTIONS = {prim.SUM: pt.sum, prim.ALL: pt.all, prim.ANY: pt.any, prim.PEAK: pt.max}
