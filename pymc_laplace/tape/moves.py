"""Primitives that rearrange or add up elements: reshape, transpose, broadcast, gather and sparse maps."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.kernels import as_slice
from pymc_laplace.tape.node import Node, constant, operation
from pymc_laplace.tape.primitives import Primitive

SHORT_AXIS = 24
"""Reductions over at most this many elements may be written out term by term."""


def element_ids(shape: Shape, start: int = 0) -> Array:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def stretched(shape: Shape, target: Shape) -> Array:
    """The element that each one of a broadcast array repeats."""
    return np.broadcast_to(element_ids(shape), target).ravel()


def places_of(nodes: Sequence[Node], start: int = 0) -> list[Array]:
    """Of each node's elements in a vector that holds them in PyTensor's order, one node after another."""
    starts = np.cumsum([start, *(node.size for node in nodes)])
    return [element_ids(node.shape[::-1], at).T.ravel() for node, at in zip(nodes, starts, strict=False)]


def slices_along(shape: Shape, axes: Sequence[int]) -> list[Array]:
    """The element numbers of each slice that a reduction over `axes` combines."""
    ids = np.moveaxis(element_ids(shape), axes, range(len(axes)))
    return [ids[position] for position in np.ndindex(ids.shape[: len(axes)])]


def without_units(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def reshape(x: Node, shape: Shape) -> Node:
    if x.primitive is prim.RESHAPE:
        x = x.args[0]
    if x.shape == shape:
        return x
    return operation(prim.RESHAPE, (x,), shape, x.dtype)


def pad(x: Node, ndim: int) -> Node:
    return x if x.ndim == ndim else reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    long_axes = [axis for axis in order if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshape(x, shape)
    return operation(prim.TRANSPOSE, (x,), shape, x.dtype, tuple(order), tuple(order))


def swap_last(x: Node) -> Node:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast(x: Node, shape: Shape) -> Node:
    x = pad(x.args[0] if x.primitive is prim.BROADCAST else x, len(shape))
    if x.shape == shape:
        return x
    if any(length not in (1, target) for length, target in zip(x.shape, shape, strict=True)):
        raise ValueError(f"shape {x.shape[::-1]} cannot be broadcast to {shape[::-1]}")
    return operation(prim.BROADCAST, (x,), shape, x.dtype)


def gather(sources: Sequence[Node], index: Array) -> Node:
    """Elements picked by `index` from the sources, which are numbered one after another."""
    index = np.asarray(index, order="C")
    if len(sources) == 1 and index.size == sources[0].size and isinstance(as_slice(index.ravel()), slice):
        return reshape(sources[0], index.shape)
    if len(sources) == 1 and sources[0].size == 1:
        return broadcast(reshape(sources[0], ()), index.shape)
    dtype = np.result_type(*{source.dtype for source in sources})
    return operation(prim.GATHER, tuple(sources), index.shape, dtype, index, fingerprint(index))


def fingerprint(array: Array) -> Hashable:
    return array.shape, hash(array.tobytes())


def origins(node: Node) -> list[Array]:
    """For each argument of a move, the element that each output takes from it, or -1."""
    if node.primitive is not prim.GATHER:
        return [node.kernel(element_ids(node.args[0].shape)[None])[0, ...]]
    if len(node.args) == 1:
        return [node.data]
    starts = np.cumsum([0, *(arg.size for arg in node.args)])
    shifted = (node.data - start for start in starts)
    return [
        np.where((index >= 0) & (index < arg.size), index, -1) for arg, index in zip(node.args, shifted, strict=False)
    ]


def scatter(x: Node, destination: Array, shape: Shape) -> Node:
    """Add each element of `x` to its destination in an array of zeros; -1 discards it."""
    sources = np.flatnonzero(destination >= 0)
    targets, size = destination.ravel()[sources], math.prod(shape)
    index = np.full(size, x.size)
    index[targets] = sources
    filled = np.count_nonzero(index < x.size)
    if filled == len(sources):
        return gather([x] if filled == size else [x, constant(0.0)], index.reshape(shape))
    return sparse_map(sparse.csr_array((np.ones(len(sources)), (targets, sources)), (size, x.size)), x, shape)


def overlaid(terms: Sequence[Node]) -> list[Node]:
    """Terms with the same sum, in which scatters to different places have become one gather."""
    padded = [x for x in terms if x.primitive is prim.GATHER and len(x.args) == 2 and x.args[1].uniform == 0]
    if len(padded) < 2:
        return list(terms)
    others, sources, index = [x for x in terms if x not in padded], list[Node](), np.full(padded[0].shape, -1)
    for term in padded:
        is_own = term.data < term.args[0].size
        if term.shape != index.shape or (index[is_own] >= 0).any():
            others.append(term)
        else:
            index[is_own] = sum(source.size for source in sources) + term.data[is_own]
            sources.append(term.args[0])
    zero = sum(source.size for source in sources)
    return [gather(sources + [constant(0.0)] * bool(index.min() < 0), np.where(index < 0, zero, index)), *others]


def sparse_map(matrix: sparse.csr_array, x: Node, shape: Shape) -> Node:
    """A constant sparse matrix times the flattened `x`."""
    return operation(prim.SPARSE, (x,), shape, data=matrix, key=object())


def reduce_axes(primitive: Primitive, x: Node, axes: Sequence[int], dtype: object = float) -> Node:
    """A reduction that keeps its axes, with length 1."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not axes:
        return x
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    return operation(primitive, (x,), shape, dtype, axes, axes)


def whole(x: Node) -> Node:
    """The Hessian of a term that reads this is taken by products, with no attempt to find its structure."""
    return operation(prim.WHOLE, (x,), x.shape)
