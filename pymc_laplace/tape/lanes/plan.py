"""The steps that fill the table. A node stays a polynomial in the rows until something needs it as rows of its own."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_laplace.support.arrays import Array, Shape
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.moves import element_ids, origins, places_of, stretched
from pymc_laplace.tape.node import Node, ancestors

ONE = 0
"""The row that holds 1 in every lane."""
_SHORT_PRODUCT, _FEW_PRODUCTS = 6, 500
"""The BLAS gains nothing on inner axes this short, or on so few products in all."""
_MOST_REREAD = 12
"""A product of two varying matrices is written out unless it reads each element more often than this."""


class Monomial(NamedTuple):
    """For each element of a node: weight · table[left] · table[right]."""

    weight: Array
    left: Array
    right: Array

    def taken(self, index: Array) -> Monomial:
        return Monomial(*(part.take(index) for part in self))

    def scaled(self, factor: Array | float) -> Monomial:
        """Zero wins over an infinite weight, as in a branch that is not taken."""
        return self._replace(weight=np.where(factor == 0, 0, self.weight * factor))


type Polynomial = list[Monomial]


class Sums(NamedTuple):
    """Each row of `block` is the sum of the products that it `owns`. Those are in order."""

    block: range
    products: Monomial
    owners: Array


class Product(NamedTuple):
    """A constant matrix times the rows of `source`."""

    block: range
    matrix: Array
    source: range


class KernelCall(NamedTuple):
    """A node's own kernel. Constant arguments have no block, and an opaque node has one for each item in use."""

    node: Node
    sources: list[range | None]
    results: dict[Node, range]


type Step = Sums | Product | KernelCall


class Plan:
    """`inputs` and `outputs` are blocks that hold those nodes one after another, each in PyTensor's order."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        self.steps, self.blocks = list[Step](), [range(1)]
        self.inputs, self._known = self._new_block(sum(node.size for node in inputs)), dict[Node, Polynomial]()
        self._known |= zip(inputs, map(_rows, places_of(inputs, self.inputs.start)), strict=True)
        needed = [node for node in ancestors(outputs, inputs) if node not in self._known]
        self._uses = Counter([*outputs, *(arg for node in needed for arg in set(node.args))])
        self._items = [node for node in needed if node.primitive is prim.ITEM]
        for node in needed:
            if node.kernel and node not in self._known:
                found = self._polynomial(node)
                self._known[node] = [self._linear(found)] if found and self._uses[node] > 1 else found
        parts = [self._linear(self._of(node)).taken(element_ids(node.shape).T.ravel()) for node in outputs]
        self.outputs = self._stored([_joined(parts)])

    def _new_block(self, size: int) -> range:
        self.blocks.append(range(self.blocks[-1].stop, self.blocks[-1].stop + size))
        return self.blocks[-1]

    def _of(self, node: Node) -> Polynomial:
        return _numbers(node.value) if node.is_constant else self._known[node]

    def _polynomial(self, node: Node) -> Polynomial:
        args = node.args
        match node.primitive:
            case prim.ADD | prim.SUB | prim.NEG:
                pairs = zip(args, node.primitive.slopes, strict=True)
                return [part.scaled(slope) for arg, slope in pairs for part in self._spread(arg, node.shape)]
            case prim.MUL | prim.SQR:
                return self._times(self._spread(args[0], node.shape), self._spread(args[-1], node.shape))
            case prim.SWITCH if args[0].dtype == bool:
                return self._switch(*(self._spread(arg, node.shape) for arg in args))
            case prim.CAST | prim.WHOLE if node.dtype == float:
                return self._of(args[0])
            case prim.GATHER if len(args) > 1:
                return [_joined([self._single(self._of(arg)) for arg in args]).taken(node.data.ravel())]
            case prim.GATHER | prim.RESHAPE | prim.TRANSPOSE | prim.BROADCAST:
                return self._taken(self._of(args[0]), origins(node)[0])
            case prim.SUM:
                return _rows(self._summed(self._of(args[0]), stretched(node.shape, args[0].shape), node.size))
            case prim.SPARSE:
                entries = node.data.tocoo()
                parts = [part.scaled(entries.data) for part in self._taken(self._of(args[0]), entries.col)]
                return _rows(self._summed(parts, entries.row, node.size))
            case prim.CUMSUM:
                return self._running_sum(node)
            case prim.MATMUL:
                return self._matrix_product(node)
        return self._call(node)

    def _spread(self, node: Node, shape: Shape) -> Polynomial:
        return self._of(node) if node.shape == shape else self._taken(self._of(node), stretched(node.shape, shape))

    def _taken(self, polynomial: Polynomial, index: Array) -> Polynomial:
        """What would be computed more than once is stored first."""
        parts = [self._linear(polynomial)] if index.size > len(polynomial[0].weight) else polynomial
        return [part.taken(index.ravel()) for part in parts]

    def _single(self, polynomial: Polynomial) -> Monomial:
        return polynomial[0] if len(polynomial) == 1 else self._linear(polynomial)

    def _linear(self, polynomial: Polynomial) -> Monomial:
        """As multiples of single rows."""
        return polynomial[0] if _is_linear(polynomial) else _rows(self._stored(polynomial))[0]

    def _times(self, left: Polynomial, right: Polynomial) -> Polynomial:
        for one, other in ((left, right), (right, left)):
            if _is_linear(one) and not one[0].left.any():
                return [part.scaled(one[0].weight) for part in other]
        first = self._linear(left)
        second = first if right is left else self._linear(right)
        return [Monomial(first.weight * second.weight, first.left, second.left)]

    def _switch(self, condition: Polynomial, chosen: Polynomial, otherwise: Polynomial) -> Polynomial:
        """The loop takes zero times anything for zero."""
        truth = self._linear(condition)
        ones = np.ones(len(truth.weight))
        opposite = [*_numbers(ones), truth.scaled(-1.0)] if truth.left.any() else _numbers(ones - truth.weight)
        branches = [pair for pair in (([truth], chosen), (opposite, otherwise)) if not _is_zero(pair[1])]
        return [part for mask, branch in branches for part in self._times([self._linear(mask)], branch)] or chosen

    def _stored(self, polynomial: Polynomial) -> range:
        """Consecutive rows that hold the elements."""
        (weight, left, _), size = polynomial[0], len(polynomial[0].weight)
        if size and _is_linear(polynomial) and (weight == 1).all() and (left == left[0] + np.arange(size)).all():
            block = range(left[0], left[0] + size)
            if any(block.start in own and block[-1] in own for own in reversed(self.blocks)):
                return block
        return self._summed(polynomial, np.arange(size), size)

    def _summed(self, polynomial: Polynomial, owners: Array, size: int) -> range:
        products, owners = _joined(polynomial), np.tile(owners.ravel(), len(polynomial))
        kept = np.flatnonzero(products.weight)
        empty = np.flatnonzero(np.bincount(owners[kept], minlength=size) == 0)
        products = _joined([products.taken(kept), *_numbers(np.zeros(len(empty)))])
        order = (owners := np.append(owners[kept], empty)).argsort(kind="stable")
        self.steps.append(Sums(self._new_block(size), products.taken(order), owners[order]))
        return self.blocks[-1]

    def _running_sum(self, node: Node) -> Polynomial:
        """Each slice adds the one before it, which the loop has just written."""
        axis, backwards = node.data
        order = np.moveaxis(element_ids(node.shape), axis, 0)[:: -1 if backwards else 1]
        places, terms = np.arange(node.size) - order[0].size, self._taken(self._of(node.args[0]), order)
        before = _rows(self.blocks[-1].stop + places)[0].scaled(places >= 0)
        return self._taken(_rows(self._summed([*terms, before], np.arange(node.size), node.size)), order.argsort(None))

    def _matrix_product(self, node: Node) -> Polynomial:
        (left, right), inner = node.args, node.args[0].shape[-1]
        is_small = inner <= _SHORT_PRODUCT or node.size * inner <= _FEW_PRODUCTS
        for data, other, axes in ((left, right, (-2, -1)), (right, left, (-1, -2))):
            if data.is_constant and data.size == data.shape[-2] * data.shape[-1] and not is_small:
                matrix = np.moveaxis(data.value, axes, (0, 1)).reshape(-1, inner)
                source = self._stored(self._taken(self._of(other), np.moveaxis(element_ids(other.shape), axes[0], 0)))
                self.steps.append(Product(self._new_block(node.size), matrix, source))
                order = np.moveaxis(element_ids(node.shape), axes[0], 0)
                return self._taken(_rows(self.blocks[-1]), order.argsort(None))
        if not is_small and node.size * inner > _MOST_REREAD * max(left.size, right.size, node.size):
            return self._call(node)
        shape = (*node.shape[:-1], inner, node.shape[-1])
        first = self._taken(self._of(left), stretched((*left.shape, 1), shape))
        second = self._taken(self._of(right), stretched((*right.shape[:-2], 1, *right.shape[-2:]), shape))
        owners = stretched((*node.shape[:-1], 1, node.shape[-1]), shape)
        return _rows(self._summed(self._times(first, second), owners, node.size))

    def _call(self, node: Node) -> Polynomial:
        sources = [None if arg.is_constant else self._stored(self._of(arg)) for arg in node.args]
        results = [item for item in self._items if item.args[0] is node] if node.primitive is prim.OPAQUE else [node]
        self.steps.append(call := KernelCall(node, sources, {x: self._new_block(x.size) for x in results}))
        self._known |= {result: _rows(block) for result, block in call.results.items()}
        return self._known.get(node, [])


def _rows(numbers: Array | range) -> Polynomial:
    left = np.arange(numbers.start, numbers.stop) if isinstance(numbers, range) else numbers.ravel()
    return [Monomial(np.ones(len(left)), left, np.full(len(left), ONE))]


def _numbers(values: Array) -> Polynomial:
    return [Monomial(values.astype(float).ravel(), *[np.full(values.size, ONE)] * 2)]


def _joined(parts: Sequence[Monomial]) -> Monomial:
    return Monomial(*map(np.concatenate, zip(*parts, strict=True)))


def _is_linear(polynomial: Polynomial) -> bool:
    return len(polynomial) == 1 and not polynomial[0].right.any()


def _is_zero(polynomial: Polynomial) -> bool:
    return not any(part.weight.any() for part in polynomial)
