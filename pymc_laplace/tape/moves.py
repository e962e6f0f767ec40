"""Primitives that rearrange or add up elements: reshape, transpose, broadcast, gather and sparse maps."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
from scipy import sparse

from pymc_laplace.arrays import Array, Shape
from pymc_laplace.tape.node import Node, constant, operation

MOVES = frozenset({"reshape", "transpose", "broadcast", "gather"})
SHORT_AXIS = 24
"""Reductions over at most this many elements may be written out term by term."""


def element_ids(shape: Shape, start: int = 0) -> Array:
    return np.arange(start, start + math.prod(shape)).reshape(shape)


def slices_along(shape: Shape, axes: Sequence[int]) -> list[Array]:
    """The element numbers of each slice that a reduction over `axes` combines."""
    ids = np.moveaxis(element_ids(shape), axes, range(len(axes)))
    return [ids[position] for position in np.ndindex(ids.shape[: len(axes)])]


def without_units(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def reshape(x: Node, shape: Shape) -> Node:
    if x.kind == "reshape":
        x = x.args[0]
    if x.shape == shape:
        return x
    return operation("reshape", lambda array: array.reshape(len(array), *shape), (x,), shape, x.dtype)


def pad(x: Node, ndim: int) -> Node:
    return x if x.ndim == ndim else reshape(x, (1,) * (ndim - x.ndim) + x.shape)


def transpose(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    long_axes = [axis for axis in order if x.shape[axis] != 1]
    if long_axes == sorted(long_axes):
        return reshape(x, shape)
    axes = (0, *(axis + 1 for axis in order))
    arrange = np.asarray if x.is_constant else np.ascontiguousarray  # views are slow, but data too large to copy
    return operation(
        "transpose", lambda array: arrange(array.transpose(axes)), (x,), shape, x.dtype, tuple(order), axes
    )


def swap_last(x: Node) -> Node:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def broadcast(x: Node, shape: Shape) -> Node:
    x = pad(x.args[0] if x.kind == "broadcast" else x, len(shape))
    if x.shape == shape:
        return x
    if any(length not in (1, target) for length, target in zip(x.shape, shape, strict=True)):
        raise ValueError(f"shape {x.shape[::-1]} cannot be broadcast to {shape[::-1]}")
    return operation("broadcast", lambda array: np.broadcast_to(array, (len(array), *shape)), (x,), shape, x.dtype)


def gather(sources: Sequence[Node], index: Array) -> Node:
    """Elements picked by `index` from the sources, which are numbered one after another."""
    index = np.asarray(index, order="C")
    run = _as_slice(index.ravel())
    if len(sources) == 1 and isinstance(run, slice) and index.size == sources[0].size:
        return reshape(sources[0], index.shape)
    if len(sources) == 1 and sources[0].size == 1:
        return broadcast(reshape(sources[0], ()), index.shape)
    dtype = np.result_type(*{source.dtype for source in sources})
    kernel = partial(_gather, run, index.shape)
    return operation("gather", kernel, tuple(sources), index.shape, dtype, index, fingerprint(index))


def fingerprint(array: Array) -> Hashable:
    return array.shape, hash(array.tobytes())


def _as_slice(index: Array) -> Array | slice:
    if len(index) and index[-1] - index[0] == len(index) - 1 and (np.diff(index) == 1).all():
        return slice(index[0], index[-1] + 1)
    return index


def _gather(index: Array | slice, shape: Shape, *arrays: Array) -> Array:
    flat = side_by_side(arrays)
    picked = flat[:, index] if isinstance(index, slice) else flat.take(index, axis=1)
    return picked.reshape(len(flat), *shape)


def side_by_side(arrays: Sequence[Array]) -> Array:
    """Batched arrays, flattened and joined."""
    batch = max(map(len, arrays))
    flat = [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays]
    if len(flat) == 1:
        return flat[0]
    return np.concatenate([part if len(part) == batch else part.repeat(batch, 0) for part in flat], axis=1)


def origins(node: Node) -> list[Array]:
    """For each argument of a move, the element that each output takes from it, or -1."""
    if node.kind != "gather":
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


def sparse_map(matrix: sparse.csr_array, x: Node, shape: Shape) -> Node:
    """A constant sparse matrix times the flattened `x`."""

    def kernel(array: Array) -> Array:
        return np.ascontiguousarray((matrix @ array.reshape(len(array), -1).T).T).reshape(len(array), *shape)

    return operation("sparse", kernel, (x,), shape, data=matrix, key=object())


def reduce_axes(kind: str, reducer: Callable[..., Array], x: Node, axes: Sequence[int], dtype: object) -> Node:
    """A reduction that keeps its axes, with length 1."""
    axes = tuple(sorted(axis for axis in axes if x.shape[axis] != 1))
    if not axes:
        return x
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    kernel = partial(reducer, axis=tuple(axis + 1 for axis in axes), keepdims=True)
    return operation(kind, kernel, (x,), shape, dtype, axes, reducer)
