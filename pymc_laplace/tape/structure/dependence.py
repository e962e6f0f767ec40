"""Which elements of some inputs each element of a term reads."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import is_check, multiply, switch
from pymc_laplace.tape.moves import element_ids, origins, reshape
from pymc_laplace.tape.node import Node, ancestors, dependents
from pymc_laplace.tape.structure.constraints import constraints

_WRAPPERS = (prim.SUM, prim.RESHAPE, prim.TRANSPOSE)
_NONE = np.iinfo(np.int64).max


def pieces(term: Node, inputs: Collection[Node]) -> Iterator[Node]:
    """Arrays whose elements add up to the term's, with the sums and the checks undone that join `inputs`' elements."""
    return _pieces(term, dependents(ancestors([term]), inputs))


def _pieces(node: Node, reading: set[Node]) -> Iterator[Node]:
    if not _hides_a_sum(node, reading):
        yield node
    elif is_check(node):  # in a sum, one impossible element is as good as all
        yield from (switch(condition, 0, -np.inf) for condition in constraints(node))
        yield from _weighted(node, node.args[1], 1.0, reading)
    elif node.primitive is prim.MATMUL:
        yield multiply(*(reshape(arg, (arg.size,)) for arg in node.args))
    elif node.primitive is prim.MUL:
        factor, inside = sorted(node.args, key=reading.__contains__)
        yield from (multiply(reshape(factor, ()), piece) for piece in _pieces(inside, reading))
    elif node.primitive.slopes:
        for arg, slope in zip(node.args, node.primitive.slopes, strict=True):
            yield from _weighted(node, arg, slope, reading)
    else:
        yield from _pieces(node.args[0], reading)


def _weighted(node: Node, arg: Node, weight: float, reading: set[Node]) -> Iterator[Node]:
    return (multiply(weight * node.size / arg.size, piece) for piece in _pieces(arg, reading))


def _hides_a_sum(node: Node, reading: set[Node]) -> bool:
    pending = [node]
    while pending:
        if (node := pending.pop()) not in reading or not node.size:
            continue
        if node.primitive is prim.SUM or is_check(node) or (node.primitive is prim.MATMUL and node.size == 1):
            return True
        is_scaled = node.primitive is prim.MUL and any(arg.size == 1 and arg not in reading for arg in node.args)
        pending += node.args if is_scaled or node.primitive.slopes or node.primitive in _WRAPPERS else ()
    return False


class Reads(NamedTuple):
    """For each element: the first and last input element that it reads, and whether it reads others too.

    `last` is -1 where it reads none.
    """

    first: Array
    last: Array
    has_more: Array

    def taken(self, index: Array) -> Reads:
        return Reads(*(part.take(index) for part in self))


type Link = tuple[Reads, Array]
"""What some elements read, and the elements that each of them feeds."""


class Dependence:
    """The inputs' elements are numbered one after another, or with `is_shared` each input's from 0.

    `pairs` join all those that any one element reads.
    """

    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node], is_shared: bool = False) -> None:
        self.reads, self.pairs, start = dict[Node, Reads](), [np.zeros((2, 0), int)], 0
        for node in inputs:
            ids, start = np.arange(start, start + node.size), 0 if is_shared else start + node.size
            self.reads[node] = Reads(ids, ids, np.zeros(node.size, bool))
        for node in ancestors(outputs, inputs):
            args = node.args[0].args if node.primitive is prim.ITEM else node.args
            if node.primitive is not prim.OPAQUE and node not in self.reads and not self.reads.keys().isdisjoint(args):
                self.reads[node] = self._joined(list(self._links(node)), node.size)

    def _links(self, node: Node) -> Iterator[Link]:
        args = [arg for arg in node.args if arg in self.reads]
        if is_check(node) and self.reads.keys().isdisjoint(constraints(node)):  # its other conditions always hold
            args = [arg for arg in args if arg is not node.args[0]]
        if node.primitive.is_move:
            for arg, origin in zip(node.args, origins(node), strict=True):
                targets = np.flatnonzero(origin >= 0)
                yield from [(self.reads[arg].taken(origin.take(targets)), targets)] if arg in args else []
        elif node.primitive is prim.SPARSE:
            entries = node.data.tocoo()
            yield self.reads[args[0]].taken(entries.col), entries.row
        elif node.primitive is prim.MATMUL:
            yield from (self._of_product(node, slot) for slot, arg in enumerate(node.args) if arg in args)
        elif node.primitive is prim.ITEM:
            yield from self._of_call(node, node.args[0])
        elif node.primitive is prim.CUMSUM:
            shape = tuple(1 if axis == node.data[0] else length for axis, length in enumerate(node.shape))
            yield self._through(args[0], shape, node.shape)
        else:
            yield from (self._through(arg, tuple(map(min, arg.shape, node.shape)), node.shape) for arg in args)

    def _through(self, arg: Node, narrow: Shape, shape: Shape) -> Link:
        """Reduced to the `narrow` shape, and then broadcast."""
        reads = self.reads[arg]
        if math.prod(narrow) != arg.size:
            reads = self._joined(
                [(reads, _stretched(narrow[max(0, len(narrow) - arg.ndim) :], arg.shape))], math.prod(narrow)
            )
        narrow = narrow[max(0, len(narrow) - len(shape)) :]
        return reads.taken(_stretched(narrow, shape)), np.arange(math.prod(shape))

    def _of_product(self, node: Node, slot: int) -> Link:
        """A zero in the data carries nothing, as among dummy variables."""
        own, other = node.args[slot], node.args[1 - slot]
        if not other.is_constant or other.value.all():
            inner = own.ndim - 1 - slot
            return self._through(own, (*own.shape[:inner], 1, *own.shape[inner + 1 :]), node.shape)
        left, right = (arg.shape for arg in node.args)
        shapes = (*left, 1), (*right[:-2], 1, *right[-2:])
        shape = np.broadcast_shapes(*shapes)
        used = np.nonzero(np.broadcast_to(other.value.reshape(shapes[1 - slot]), shape))
        sources, targets = (
            np.broadcast_to(element_ids(s), shape)[used] for s in (shapes[slot], (*shape[:-2], 1, shape[-1]))
        )
        return self.reads[own].taken(sources), targets

    def _of_call(self, item: Node, call: Node) -> Iterator[Link]:
        """An Op is taken to mix all elements, except those of different members of a stack."""
        apply, reach, everything = call.data.apply, call.data.reach, np.arange(item.size)
        if not reach:
            depth = apply.op.batch_ndim(apply) if isinstance(apply.op, Blockwise) else 0
            depth = item.ndim if isinstance(apply.op, Elemwise) else depth
            args = (arg for arg in call.args if arg in self.reads)
            yield from (self._through(arg, arg.shape[arg.ndim - depth :], item.shape) for arg in args)
            return
        places = reach.base.ravel()
        for index in reach.indices:
            if (arg := call.args[index.slot]) in self.reads:
                yield self.reads[arg].taken(index.elements.ravel()), everything
            if call.args[0] in self.reads:
                places = np.add.outer(index.stride * np.arange(index.length), places).ravel()
        if call.args[0] in self.reads:
            yield self.reads[call.args[0]].taken(places), np.resize(everything, len(places))

    def _joined(self, links: list[Link], size: int) -> Reads:
        first, last, has_more = np.full(size, _NONE), np.full(size, -1), np.zeros(size, bool)
        for reads, targets in links:
            np.minimum.at(first, targets, reads.first)
            np.maximum.at(last, targets, reads.last)
        for reads, targets in links:
            low, high, is_read = first[targets], last[targets], reads.last >= 0
            is_between = ((reads.first > low) & (reads.first < high)) | ((reads.last > low) & (reads.last < high))
            has_more[targets[reads.has_more | (is_between & is_read)]] = True
            is_new = is_read & (reads.first != low)
            self.pairs.append(np.array([low[is_new], reads.first[is_new]]))
        return Reads(first, last, has_more)


def _stretched(shape: Shape, target: Shape) -> Array:
    return np.broadcast_to(element_ids(shape), target).ravel()
