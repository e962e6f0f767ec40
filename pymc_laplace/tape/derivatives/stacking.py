"""Nodes built again for many values of some inputs at once, along a new first axis."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.rebuilding import substituted
from pymc_laplace.tape.elementwise import apply, cast
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reduce_axes, reshape, sparse_map, transpose
from pymc_laplace.tape.node import Node, ancestors, constant
from pymc_laplace.tape.reach import picked
from pymc_laplace.tape.reductions import cumulative_sum, frozen, matmul


def stacked(outputs: Sequence[Node], values: Mapping[Node, Array], count: int) -> list[Node]:
    """`values` has `count` arrays for each input."""
    known = {node: constant(array) for node, array in values.items()}
    for node in ancestors(outputs, values):
        reads = node.args[0].args if node.primitive is prim.ITEM else node.args
        if node.primitive is not prim.OPAQUE and not known.keys().isdisjoint(reads):
            built = _item(node, known, count) if node.primitive is prim.ITEM else _stacked(node, known, count)
            known[node] = broadcast(built, (count, *node.shape))
    return [known.get(node) or broadcast(node, (count, *node.shape)) for node in outputs]


def stack(parts: Sequence[Node]) -> Node:
    """Nodes of one shape, along a new first axis."""
    return gather(parts, element_ids((len(parts), *parts[0].shape)))


def _stacked(node: Node, known: Mapping[Node, Node], count: int) -> Node:
    args, shape = [known.get(arg) or reshape(arg, (1, *arg.shape)) for arg in node.args], (count, *node.shape)
    if node.primitive.is_elementwise:
        return apply(node.data, *args)
    match node.primitive:
        case prim.RESHAPE:
            return _reshaped(args[0], shape)
        case prim.BROADCAST:
            return args[0]
        case prim.TRANSPOSE:
            return transpose(args[0], (0, *(axis + 1 for axis in node.data)))
        case prim.GATHER:
            return _gathered(node, args, count)
        case prim.CAST:
            return cast(args[0], node.dtype)
        case prim.FROZEN:
            return frozen(args[0])
        case prim.CUMSUM:
            return cumulative_sum(args[0], node.data[0] + 1, node.data[1])
        case prim.MATMUL:
            return matmul(*args)
        case prim.SPARSE:
            return sparse_map(sparse.csr_array(sparse.kron(sparse.eye_array(count), node.data)), args[0], shape)
    return reduce_axes(node.primitive, args[0], [axis + 1 for axis in node.data], node.dtype)


def _reshaped(x: Node, shape: tuple[int, ...]) -> Node:
    """A broadcast stays outside, so that later work is done at the smallest size."""
    if x.primitive is not prim.BROADCAST:
        return reshape(x, shape)
    return picked(x.args[0], np.broadcast_to(element_ids(x.args[0].shape), x.shape).reshape(shape))


def _gathered(node: Node, args: list[Node], count: int) -> Node:
    starts = np.cumsum([0, *(arg.size for arg in args)])
    ids = [
        np.broadcast_to(element_ids(x.shape, at), (count, *x.shape[1:])) for x, at in zip(args, starts, strict=False)
    ]
    return gather(args, np.hstack([own.reshape(count, -1) for own in ids]).take(node.data, axis=1))


def _item(item: Node, known: Mapping[Node, Node], count: int) -> Node:
    call = item.args[0]
    source, *indices = (known.get(arg, arg) for arg in call.args)
    if (reach := call.data.reach) and all(index.is_constant for index in indices):
        args = [call.args[index.slot] for index in reach.indices]
        places = reach.places([known[arg].value if arg in known else arg.data for arg in args])
        offsets = np.arange(count).reshape(-1, *[1] * item.ndim) * call.args[0].size * (call.args[0] in known)
        return picked(source, np.where(places < 0, -1, places + offsets))

    def one(index: int) -> Node:
        parts = {x: gather([known[x]], element_ids(x.shape, index * x.size)) if x in known else x for x in call.args}
        return substituted([item], parts)[0]

    return stack([one(index) for index in range(count)])
