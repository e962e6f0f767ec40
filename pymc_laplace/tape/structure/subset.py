"""A subset of a node's rows, computed without the others wherever the operations allow."""

from collections.abc import Collection

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import apply, cast
from pymc_laplace.tape.moves import broadcast, element_ids, gather, reduce_axes, reshape, sparse_map, transpose
from pymc_laplace.tape.node import Node, constant
from pymc_laplace.tape.reductions import frozen, matmul


class RowSlicer:
    """Rows are the last axis on the tape, and PyTensor's first."""

    def __init__(self, rows: Array | slice, given: Collection[Node] = ()) -> None:
        """The nodes in `given` are indexed, not recomputed."""
        self._rows, self._given = rows, given
        self._known: dict[tuple[Node, int], Node] = {}

    def __call__(self, node: Node, axis: int = -1) -> Node:
        if node.ndim == 0 or node.shape[axis] == 1:
            return node
        key = node, axis % node.ndim
        if key not in self._known:
            self._known[key] = self._slice(*key)
        return self._known[key]

    def pick(self, array: Array) -> Array:
        return array if array.shape[-1] == 1 else self._pick(array, array.ndim - 1)

    def _pick(self, array: Array, axis: int) -> Array:
        return array[(slice(None),) * axis + (self._rows,)]

    def _slice(self, node: Node, axis: int) -> Node:
        if node.is_constant:
            return constant(self._pick(node.value, axis))
        shape = self._pick(np.broadcast_to(0, node.shape), axis).shape
        if node in self._given:
            return gather([node], self._pick(element_ids(node.shape), axis))
        if node.primitive.is_elementwise:
            return apply(node.data, *(self(arg, axis) for arg in node.args))
        match node.primitive:
            case prim.GATHER if axis == node.ndim - 1:
                return self._slice_gather(node, shape)
            case prim.GATHER:
                return gather(node.args, self._pick(node.data, axis))
            case prim.BROADCAST:
                return broadcast(self(node.args[0], axis), shape)
            case prim.TRANSPOSE:
                return transpose(self(node.args[0], node.data[axis]), node.data)
            case prim.RESHAPE if (inner := _same_axis(node, axis)) is not None:
                return reshape(self(node.args[0], inner), shape)
            case prim.MATMUL:
                sides = zip(node.args, (node.ndim - 1, node.ndim - 2), strict=True)
                return matmul(*(arg if axis == contracted else self(arg, axis) for arg, contracted in sides))
            case prim.SUM | prim.PEAK:
                return reduce_axes(node.primitive, self(node.args[0], axis), node.data)
            case prim.FROZEN:
                return frozen(self(node.args[0], axis))
            case prim.CAST:
                return cast(self(node.args[0], axis), node.dtype)
        ids = self._pick(element_ids(node.shape), axis)
        return (
            sparse_map(node.data[ids.ravel()], node.args[0], shape)
            if node.primitive is prim.SPARSE
            else gather([node], ids)
        )

    def _slice_gather(self, node: Node, shape: Shape) -> Node:
        """A source from which each row takes only its own elements is sliced too."""
        length, sources, index = node.shape[-1], list[Node](), np.zeros(shape, int)
        rows = np.arange(*self._rows.indices(length)) if isinstance(self._rows, slice) else self._rows
        remaining = self.pick(node.data)
        for source in node.args:
            picked, remaining = remaining, remaining - source.size
            is_used = (picked >= 0) & (remaining < 0)
            if source.shape[-1:] == (length,) and (picked % length == rows)[is_used].all():
                source, picked = self(source), picked // length * len(rows) + np.arange(len(rows))
            index[is_used] = sum(earlier.size for earlier in sources) + picked[is_used]
            sources.append(source)
        return gather(sources, index)


def _same_axis(node: Node, axis: int) -> int | None:
    """The argument's axis that a reshape leaves whole as `axis`."""
    source, before = node.args[0].shape, np.prod(node.shape[:axis])
    return next((k for k, n in enumerate(source) if n == node.shape[axis] and np.prod(source[:k]) == before), None)


def elements_of(node: Node, numbers: Array) -> Node:
    """Those with these flat numbers, as a vector. Each axis is first cut down to the slices that hold any."""
    places = list(np.unravel_index(numbers, node.shape or (1,)))
    for axis, length in enumerate(node.shape):
        used, places[axis] = np.unique(places[axis], return_inverse=True)
        node = RowSlicer(used)(node, axis) if len(used) < length else node
    return gather([node], np.ravel_multi_index(places, node.shape or (1,)))
