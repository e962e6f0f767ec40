"""Arithmetic on single elements of nodes, many at a time. What is computed alike is computed once.

So the rows of a regression fold into their sufficient statistics, and groups with equal designs share one factor.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pymc_laplace.support.arrays import Array, distinct
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.elementwise import apply, cast, multiply
from pymc_laplace.tape.moves import gather, origins, sparse_map, stretched
from pymc_laplace.tape.node import Node, constant

ONE = 0
"""The entry that holds 1."""


class TooDearError(Exception):
    """The arithmetic would exceed its budget."""


class Budget(NamedTuple):
    """Of products: those that may be handled in all, and those that may end up on the tape."""

    handled: float
    made: float


class Values(NamedTuple):
    """Each is its `weight` times an `entry` of the table."""

    weight: Array
    entry: Array

    @classmethod
    def joined(cls, *parts: Values) -> Values:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def of_numbers(cls, numbers: Array) -> Values:
        return cls(numbers.astype(float).ravel(), np.full(numbers.size, ONE))

    def taken(self, index: Array | list[int]) -> Values:
        return Values(self.weight[index], self.entry[index])

    def scaled(self, factor: Array | float) -> Values:
        return Values(self.weight * factor, self.entry)


class Table:
    """Its entries are the elements of some nodes, numbered one after another."""

    def __init__(self, budget: Budget) -> None:
        self._nodes, self._starts, self._known = [constant(np.ones(1))], [0, 1], dict[Node, Values]()
        self.left = budget

    def spend(self, handled: float = 0, made: float = 0) -> None:
        self.left = Budget(self.left.handled - handled, self.left.made - made)
        if min(self.left) < 0:
            raise TooDearError

    def entered(self, node: Node) -> Values:
        self._nodes.append(cast(node, float))
        self._starts.append(self._starts[-1] + node.size)
        return Values(np.ones(node.size), np.arange(*self._starts[-2:]))

    def values(self, node: Node) -> Values:
        """Moves and products are seen through, since they are what repeats an element."""
        if node not in self._known:
            self._known[node] = self._values(node)
        return self._known[node]

    def spread(self, node: Node, shape: tuple[int, ...]) -> Values:
        return self.values(node).taken(stretched(node.shape, shape))

    def _values(self, node: Node) -> Values:
        if node.is_constant:
            return Values.of_numbers(node.value)
        if node.primitive.is_move:
            index = node.data if node.primitive is prim.GATHER else origins(node)[0]
            return Values.joined(*map(self.values, node.args)).taken(index.ravel())
        if node.primitive is prim.NEG:
            return self.values(node.args[0]).scaled(-1)
        if node.primitive is prim.MUL:
            return self.products(*(self.spread(arg, node.shape) for arg in node.args))
        return self.entered(node)

    def node(self, values: Values) -> Node:
        return multiply(constant(values.weight), self._gathered(values.entry))

    def _gathered(self, entries: Array) -> Node:
        starts = np.array(self._starts)
        owners = np.searchsorted(starts, entries, side="right") - 1
        sizes = np.diff(starts) * (np.bincount(owners, minlength=len(self._nodes)) > 0)
        shifts = np.cumsum(sizes) - sizes - starts[:-1]
        return gather([self._nodes[k] for k in np.flatnonzero(sizes)] or self._nodes[:1], entries + shifts[owners])

    def applied(self, op: Any, values: Values) -> Values:
        """A scalar Op of each."""
        number, first = distinct(_hashed(values.entry, values.weight))
        return self.entered(apply(op, self.node(values.taken(first)))).taken(number)

    def products(self, left: Values, right: Values) -> Values:
        return self.sums(left, right, np.arange(len(left.entry)), len(left.entry))

    def sums(self, left: Values, right: Values, owners: Array, count: int) -> Values:
        """For each of `count` owners, the sum of its products of `left` and `right`."""
        self.spend(len(owners))
        low, high, weights = np.minimum(left.entry, right.entry), np.maximum(left.entry, right.entry), left.weight
        pair, first = distinct(low * self._starts[-1] + high)
        low, high = low[first], high[first]
        terms = sparse.csr_array((weights * right.weight, (owners, pair)), (count, len(first)))
        terms.eliminate_zeros()
        # A lone product keeps its weight outside, so that its multiples share an entry.
        result, lengths = Values.of_numbers(np.minimum(np.diff(terms.indptr), 1)), np.diff(terms.indptr)
        lone = np.flatnonzero(lengths == 1)
        place = terms.indptr[lone]
        result.weight[lone], terms.data[place], result.entry[lone] = terms.data[place], 1, high[terms.indices[place]]
        is_new = lengths > 1
        is_new[lone] = low[terms.indices[place]] != ONE
        if is_new.any():
            result.entry[is_new] = self._made(terms[is_new], low, high)
        return result

    def _made(self, terms: sparse.csr_array, left: Array, right: Array) -> Array:
        """The entries for these rows of weights on products."""
        number, first = distinct(np.add.reduceat(_hashed(terms.indices, terms.data), terms.indptr[:-1]))
        terms = terms[first]
        self.spend(made=terms.nnz)
        columns, used = pd.factorize(terms.indices)
        products = multiply(self._gathered(left[used]), self._gathered(right[used]))
        if terms.nnz == len(first):
            return self.entered(products).entry[columns][number]
        matrix = sparse.csr_array((terms.data, columns, terms.indptr), (len(first), len(used)))
        return self.entered(sparse_map(matrix, products, (len(first),))).entry[number]


def _hashed(numbers: Array, weights: Array) -> Array:
    """To 64 bits. Among a million, two collide by chance once in 10⁷ tables."""
    return pd.util.hash_array(pd.util.hash_array(numbers.astype(np.int64) + 1) ^ weights.view(np.uint64))
