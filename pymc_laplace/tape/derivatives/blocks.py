"""Blocks of a sparse Jacobian, and how rearranging an array rearranges them."""

import math
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import add, chain
from pymc_laplace.tape.moves import broadcast, element_ids, fingerprint, pad, reshape, transpose
from pymc_laplace.tape.node import Node, constant, operation

_WORTH_FOLDING = 2**14
"""A larger block that varies is left alone, since it may be data times a gain for each column."""
_WORTH_COPYING, _NARROW = 2**18, 16
"""A block that fits in cache (2 MB), or has few columns, is cheaper to copy than to multiply on its own."""


@dataclass(frozen=True, eq=False)
class Block:
    """Element `i` of an array depends on the parameters `cols[:, i]` with the slopes `values[:, i]`.

    Both have length 1 along the axes on which they do not vary.
    """

    values: Node
    cols: Array

    @cached_property
    def key(self) -> Hashable:
        return self.values.key, fingerprint(self.cols)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Block) and self.key == other.key

    @property
    def width(self) -> int:
        return len(self.cols)

    @property
    def is_shared(self) -> bool:
        """Whether all elements depend on the same parameters, as the rows of a design matrix do."""
        return self.cols.size == self.width

    def scaled(self, scale: Node) -> Block:
        return Block(slim(chain(self.values, pad(scale, self.values.ndim))), self.cols)

    def moved(self, source: Shape, origin: Array) -> Block:
        """The block of an array that takes its elements from `origin`."""
        index = compact_origin(self.cols.shape[1:], source, origin)
        values = take_positions(self.values, compact_origin(self.values.shape[1:], source, origin))
        return Block(values, self.cols.reshape(self.width, -1).take(index, axis=1))

    def reshaped(self, source: Shape, target: Shape) -> Block:
        """The block after axes of length 1 were added or dropped."""
        values = reshape(self.values, (self.width, *realign(self.values.shape[1:], source, target)))
        return Block(values, self.cols.reshape(self.width, *realign(self.cols.shape[1:], source, target)))

    def absorbed(self, axes: Sequence[int], shape: Shape) -> Block:
        """The block of the sum over `axes`: each summand adds to the width."""
        order = (0, *(axis + 1 for axis in axes), *(axis + 1 for axis in range(len(shape)) if axis not in axes))
        width = self.width * math.prod(shape[axis] for axis in axes)

        def shapes(own: Shape) -> tuple[Shape, Shape]:
            spread = (self.width, *(shape[axis] if axis in axes else n for axis, n in enumerate(own[1:])))
            return spread, (width, *(1 if axis in axes else n for axis, n in enumerate(own[1:])))

        (values_in, values_out), (cols_in, cols_out) = shapes(self.values.shape), shapes(self.cols.shape)
        values = reshape(transpose(broadcast(self.values, values_in), order), values_out)
        return Block(values, np.broadcast_to(self.cols, cols_in).transpose(order).reshape(cols_out))


def slim(values: Node) -> Node:
    """Values without broadcasting, except along the width."""
    if values.uniform is not None:
        return broadcast(constant(values.uniform), (values.shape[0], *(1,) * (values.ndim - 1)))
    if values.primitive is prim.BROADCAST:
        return broadcast(values.args[0], (values.shape[0], *values.args[0].shape[1:]))
    return values


def realign(own: Shape, source: Shape, target: Shape) -> Shape:
    lengths = (length for length, full in zip(own, source, strict=True) if full != 1)
    return tuple(1 if full == 1 else next(lengths) for full in target)


def compact_origin(own: Shape, source: Shape, origin: Array) -> Array:
    """`origin` as an index into an array that broadcasts to `source`, collapsed along axes where it is constant."""
    if math.prod(own) == 1:
        return np.zeros((1,) * origin.ndim, int)
    index = (
        origin if own == source else np.where(origin < 0, -1, np.broadcast_to(element_ids(own), source).take(origin))
    )
    for axis in range(index.ndim):
        common = index.max(axis, keepdims=True)
        if ((index == common) | (index < 0)).all():
            index = common
    return np.maximum(index, 0)


def take_positions(values: Node, index: Array) -> Node:
    shape = (values.shape[0], *index.shape)
    if math.prod(shape) == values.size and np.array_equal(index.ravel(), np.arange(index.size)):
        return reshape(values, shape)
    return operation(prim.POSITIONS, (values,), shape, data=index, key=fingerprint(index))


def merged(blocks: Iterable[Block]) -> tuple[Block, ...]:
    """The blocks, with those on the same columns added up."""
    by_columns: dict[Hashable, Block] = {}
    for block in blocks:
        other = by_columns.get(key := fingerprint(block.cols))
        by_columns[key] = Block(slim(add(other.values, block.values)), block.cols) if other else block
    return tuple(by_columns.values())


def consolidated(blocks: Sequence[Block]) -> list[Block]:
    """The blocks, with the shared ones joined into one matrix unless that would copy a large one."""
    small = [b for b in blocks if b.is_shared and (b.width <= _NARROW or b.values.size <= _WORTH_COPYING)]
    small = [b for b in small if b.values.is_constant or b.values.size <= _WORTH_FOLDING]
    if len(small) < 2:
        return list(blocks)
    shape = np.broadcast_shapes(*{block.values.shape[1:] for block in small})
    cols = np.concatenate([block.cols for block in small])
    values = operation(prim.STACK, tuple(block.values for block in small), (len(cols), *shape))
    return [Block(values, cols), *(block for block in blocks if block not in set(small))]
