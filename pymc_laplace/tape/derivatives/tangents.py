"""Sparse Jacobians of the tape's nodes, built forwards as more nodes."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.blocks import Block, compact_origin, merged, realign, slim
from pymc_laplace.tape.derivatives.partials import partial
from pymc_laplace.tape.elementwise import add, chain, multiply
from pymc_laplace.tape.moves import (
    broadcast,
    element_ids,
    gather,
    origins,
    pad,
    places_of,
    reshape,
    slices_along,
    without_units,
)
from pymc_laplace.tape.node import Node, ancestors, constant, dependents, full
from pymc_laplace.tape.reductions import matmul, sum_axes

type Bundle = tuple[Block, ...]
type Tangent = dict[Bundle, Node]
"""A Jacobian as a sum of bundles, each scaled elementwise. The scale is kept apart to spare copies of data."""

_LONG_SUM, _LONGER_FOR_EACH = 32, 8
"""Elements that all read more parameters than this become columns of their own, so that they fill in no dense block."""
_NARROW, _FEW_TERMS = 8, 6
"""A Jacobian wider than this is not copied to be moved, nor to be summed over as few terms as a softmax has."""
_MOST_ELEMENTS, _MOST_INDICES = 3e8, 3e7
"""The largest Jacobian that is stored, 2.4 GB; and the largest index into one, of which several copies are made."""
_WIDEST_PER_PARAMETER, _ALWAYS_NARROW = 4, 64
"""A Jacobian this much wider than the parameters are many repeats its columns: Hessian-vector products cost less."""


class UnstructuredError(Exception):
    """A Jacobian has no compact form."""


class Tangents:
    """Jacobians with respect to `inputs`, whose elements are numbered in PyTensor's order, one input after another."""

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
        self.active = dependents(ancestors(outputs), inputs, smooth=True)
        self.size = sum(node.size for node in inputs)
        self.sums, self.extra = list[tuple[Bundle, Shape]](), 0
        """Arrays of long sums, whose elements stand in as `extra` columns after the parameters."""
        self._known: dict[Node, Tangent] = {}
        for node, places in zip(inputs, places_of(inputs), strict=True):
            cols = places.reshape(1, *node.shape)
            self._known[node] = _unscaled([Block(full((1,) * cols.ndim, 1.0), cols)])
        self._varying = dependents(ancestors(outputs), inputs)

    def __getitem__(self, node: Node) -> Tangent:
        if node not in self._known:
            ordered = ancestors([node], self._known)
            self.active |= dependents(ordered, self.active.intersection(ordered), smooth=True)
            for needed in ancestors(
                [node], [other for other in ordered if other in self._known or other not in self.active]
            ):
                if needed not in self._known:
                    self._known[needed] = self._derive(needed) if needed in self.active and needed.size else {}
        return self._known[node]

    def blocks(self, node: Node) -> Bundle:
        return _flatten(self[node])

    def _derive(self, node: Node) -> Tangent:
        if node.primitive.is_elementwise:
            return self._elementwise(node)
        if node.primitive.is_move:
            return self._move(node)
        if (
            node.primitive is prim.SUM
            and node.args[0].size <= _FEW_TERMS * node.size
            and _is_wide(self._known[node.args[0]])
        ):
            # Term by term, as in a softmax, so that a design matrix is never copied.
            terms = (origin.reshape(node.shape) for origin in slices_along(node.args[0].shape, node.data))
            return _gathered(part for origin in terms for part in self._moved(node.args[0], origin))
        match node.primitive:
            case prim.SUM:
                blocks = [_summed(block, node.data, node.args[0].shape) for block in self.blocks(node.args[0])]
            case prim.MATMUL:
                blocks = [_multiplied(block, node, slot) for slot in (0, 1) for block in self.blocks(node.args[slot])]
            case prim.SPARSE | prim.CUMSUM:
                index, weights = as_weighted_sum(node)
                spread = (
                    block.moved(node.args[0].shape, index).scaled(constant(weights))
                    for block in self.blocks(node.args[0])
                )
                blocks = [_summed(b, [0], index.shape).reshaped((1, *node.shape), node.shape) for b in spread]
            case _:
                raise UnstructuredError(node.primitive.name)
        return self._condensed(merged(blocks), node)

    def _condensed(self, blocks: Bundle, node: Node) -> Tangent:
        width = sum(block.width for block in blocks)
        if sum(block.width for block in blocks if block.is_shared) > _LONG_SUM + _LONGER_FOR_EACH * (node.size - 1):
            cols = element_ids((1, *node.shape), self.size + self.extra)
            self.sums.append((blocks, node.shape))
            self.extra += node.size
            return _unscaled([Block(full((1,) * cols.ndim, 1.0), cols)])
        computed = sum(block.values.size for block in blocks if not block.values.is_constant)
        if width > _WIDEST_PER_PARAMETER * self.size + _ALWAYS_NARROW or computed > _MOST_ELEMENTS:
            raise UnstructuredError(node.primitive.name)
        return _unscaled(blocks)

    def _elementwise(self, node: Node) -> Tangent:
        scaled = [
            (bundle, chain(scale, partial(node, slot)))
            for slot, arg in enumerate(node.args)
            for bundle, scale in self._known[arg].items()
        ]
        tangent = _gathered(scaled)
        if node.primitive not in (prim.ADD, prim.SUB):
            return tangent
        # The terms of a linear predictor become one bundle, so that they share one weight.
        fixed = {bundle: scale for bundle, scale in tangent.items() if self._varying.isdisjoint(_sources(scale))}
        if len(fixed) < 2:
            return tangent
        return _unscaled(_flatten(fixed)) | {bundle: scale for bundle, scale in tangent.items() if bundle not in fixed}

    def _move(self, node: Node) -> Tangent:
        source = node.args[0]
        if node.primitive is prim.BROADCAST:
            return self._known[source]
        if node.primitive is prim.RESHAPE and without_units(source.shape) == without_units(node.shape):
            return reshaped(self._known[source], source.shape, node.shape)
        pairs = zip(node.args, origins(node), strict=True)
        return _gathered(part for arg, origin in pairs for part in self._moved(arg, origin))

    def _moved(self, source: Node, origin: Array) -> Iterable[tuple[Bundle, Node]]:
        tangent = self._known[source]
        if not tangent or origin.max() < 0:
            return
        if source.size < origin.size and not _is_wide(tangent):
            tangent = _unscaled(_flatten(tangent))
        for bundle, scale in tangent.items():
            index = compact_origin(pad(scale, source.ndim).shape, source.shape, origin)
            moved_scale = chain(gather([scale], index), constant(origin >= 0))
            yield tuple(block.moved(source.shape, origin) for block in bundle), _narrowed(moved_scale)


def reshaped(tangent: Tangent, source: Shape, target: Shape) -> Tangent:
    """The tangent after axes of length 1 were added or dropped."""
    return {
        tuple(block.reshaped(source, target) for block in bundle): reshape(
            scale, realign(pad(scale, len(source)).shape, source, target)
        )
        for bundle, scale in tangent.items()
    }


def as_weighted_sum(node: Node) -> tuple[Array, Array]:
    """A sparse map or a cumulative sum as Σ weights · x[index] over a new first axis."""
    if node.primitive is prim.CUMSUM:
        axis, backwards = node.data
        length, ids = node.shape[axis], element_ids(node.shape)
        if length * node.size > _MOST_INDICES:
            raise UnstructuredError(node.primitive.name)
        index = np.broadcast_to(np.expand_dims(np.moveaxis(ids, axis, 0), axis + 1), (length, *node.shape))
        shape = (length, *(length if other == axis else 1 for other in range(node.ndim)))
        return index, (np.tri(length) if backwards else np.tri(length).T).reshape(shape)
    counts = np.diff(node.data.indptr)
    slots = np.arange(max(counts.max(), 1))[:, None]
    if slots.size * node.size > _MOST_INDICES:
        raise UnstructuredError(node.primitive.name)
    # Padding repeats a row's last entry with no weight, which adds nothing to the Hessian's pattern.
    entries = np.maximum(node.data.indptr[:-1] + np.minimum(slots, counts - 1), 0)
    index, weights = node.data.indices[entries].astype(int), node.data.data[entries] * (slots < counts)
    return index.reshape(-1, *node.shape), weights.reshape(-1, *node.shape)


def _is_wide(tangent: Tangent) -> bool:
    return sum(block.width for bundle in tangent for block in bundle) > _NARROW


def _sources(scale: Node) -> list[Node]:
    return [node for node in ancestors([scale]) if node.primitive is prim.INPUT]


def _narrowed(scale: Node) -> Node:
    return constant(scale.uniform) if scale.uniform is not None else scale


def _unscaled(blocks: Iterable[Block]) -> Tangent:
    bundle = tuple(blocks)
    return {bundle: constant(1.0)} if bundle else {}


def _gathered(parts: Iterable[tuple[Bundle, Node]]) -> Tangent:
    tangent: Tangent = {}
    for bundle, scale in parts:
        if scale.uniform != 0:
            tangent[bundle] = _narrowed(add(tangent[bundle], scale) if bundle in tangent else scale)
    return tangent


def _flatten(tangent: Tangent) -> Bundle:
    return merged(
        block if scale.uniform == 1 else block.scaled(scale) for bundle, scale in tangent.items() for block in bundle
    )


def _summed(block: Block, axes: Sequence[int], shape: Shape) -> Block:
    varying = [axis for axis in axes if block.cols.shape[axis + 1] > 1]
    plain = [axis for axis in axes if axis not in varying]
    repeats = math.prod(shape[axis] for axis in plain if block.values.shape[axis + 1] == 1)
    values = multiply(repeats, sum_axes(block.values, [axis + 1 for axis in plain]))
    return Block(slim(values), block.cols).absorbed(varying, shape) if varying else Block(slim(values), block.cols)


def product_shapes(node: Node) -> tuple[Shape, Shape, Shape]:
    """The shapes of both factors and of their elementwise product, when a matrix product is written as a sum."""
    left, right = (arg.shape for arg in node.args)
    return (*left, 1), (*right[:-2], 1, *right[-2:]), (*node.shape[:-1], left[-1], node.shape[-1])


def _multiplied(block: Block, node: Node, slot: int) -> Block:
    own, other = node.args[slot], node.args[1 - slot]
    inner = own.ndim - slot
    if block.cols.shape[inner] == 1:
        shape = tuple(own.shape[inner - 1] if axis == inner else n for axis, n in enumerate(block.values.shape))
        values = broadcast(block.values, shape)
        return Block(matmul(other, values) if slot else matmul(values, other), block.cols)
    shapes = product_shapes(node)
    spread = block.reshaped(own.shape, shapes[slot]).scaled(reshape(other, shapes[1 - slot]))
    summed = (*node.shape[:-1], 1, node.shape[-1])
    return spread.absorbed([node.ndim - 1], shapes[2]).reshaped(summed, node.shape)
