"""Terms that are quadratic in a block x, as their value at zero and the matrix M of -½ zᵀ M z, with z = (x, 1)."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array, distinct
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.gradient import adjoints, gradient
from pymc_laplace.tape.derivatives.rebuilding import substituted
from pymc_laplace.tape.elementwise import add, multiply
from pymc_laplace.tape.integration.affine import Affine, Affines, product_elements
from pymc_laplace.tape.integration.table import Table, Values
from pymc_laplace.tape.moves import broadcast, places_of, stretched
from pymc_laplace.tape.node import Node, ancestors, full
from pymc_laplace.tape.reductions import total
from pymc_laplace.tape.structure.degree import degrees

_BY_SCIPY = 20
"""A sparse product makes so many multiplications in the time that the table takes for one."""


class Lower(NamedTuple):
    """The entries of a symmetric matrix with `rows` ≥ `cols`."""

    rows: Array
    cols: Array
    values: Values

    def taken(self, index: Array) -> Lower:
        return Lower(self.rows[index], self.cols[index], self.values.taken(index))


class Products(NamedTuple):
    """Each adds to one entry of a symmetric matrix, and so to its mirror image too."""

    rows: Array
    cols: Array
    left: Values
    right: Values


def summed(table: Table, parts: Sequence[Products]) -> Lower:
    rows, cols = (np.concatenate([part[k] for part in parts]).astype(int) for k in (0, 1))
    rows, cols = np.maximum(rows, cols), np.minimum(rows, cols)
    owners, first = distinct(rows * (rows.max(initial=0) + 1) + cols)
    left, right = Values.joined(*(part.left for part in parts)), Values.joined(*(part.right for part in parts))
    return Lower(rows[first], cols[first], table.sums(left, right, owners, len(first)))


class Square(NamedTuple):
    """A product of the form Σ weights · affine²."""

    node: Node
    affine: Affine
    weights: Values


class QuadraticForm:
    """`products` are the nodes that multiply two affine ones."""

    def __init__(self, table: Table, terms: Sequence[Node], inputs: Sequence[Node]) -> None:
        self._table, self._terms, self._inputs = table, terms, inputs
        self._degrees = known = degrees(ancestors(terms), inputs)
        self.products = [x for x, degree in known.items() if degree == 2 and all(known.get(y) == 1 for y in x.args)]
        self._affines, self._at_zero = Affines(table, inputs, set(known)), {x: full(x.shape, 0.0) for x in inputs}

    @cached_property
    def _linear_terms(self) -> list[Node]:
        return substituted(self._terms, {node: full(node.shape, 0.0) for node in self.products})

    @cached_property
    def rests(self) -> list[Node]:
        """What is left of each term, which keeps all its guards."""
        return substituted(self._linear_terms, self._at_zero)

    @cached_property
    def _weights(self) -> dict[Node, Values]:
        found = adjoints(add(*map(total, self._terms)), self.products)
        used = [node for node in self.products if node in found and node.size]
        weights = substituted([broadcast(found[node], node.shape) for node in used], self._at_zero)
        return dict(zip(used, map(self._table.values, weights), strict=True))

    def matrix(self, without: Node | None = None) -> Lower:
        """M, but for one of the products."""
        table, slopes = self._table, gradient(add(*map(total, self._linear_terms)), self._inputs)
        parts = list(_linear(table, substituted(slopes, self._at_zero), self._affines.size))
        for node in (node for node in self._weights if node is not without):
            left, right, own = _factors(node, table)
            first, second = self._affines[node.args[0]].taken(left), self._affines[node.args[-1]].taken(right)
            parts.append(_weighted_products(table, first, second, self._weights[node].taken(own)))
        return summed(table, parts)

    def squares(self) -> Iterator[Square]:
        """A factor of whole rows, such as 1 / σ, goes into their weights."""
        for node in (node for node in self._weights if node.primitive is prim.SQR):
            [root], weights = node.args, self._weights[node]
            while root.primitive is prim.MUL:
                factor, inner = sorted(root.args, key=self._degrees.__contains__)
                if inner.shape != root.shape:
                    break
                squares = self._table.spread(multiply(factor, factor), root.shape)
                root, weights = inner, self._table.products(weights, squares)
            yield Square(node, self._affines[root], weights)


def _linear(table: Table, slopes: Sequence[Node], size: int) -> Iterator[Products]:
    for node, places in zip(slopes, places_of(slopes), strict=True):
        yield Products(np.full(node.size, size), places, table.values(node), Values.of_numbers(-np.ones(node.size)))


def _factors(node: Node, table: Table) -> tuple[Array, ...]:
    if node.primitive is prim.MATMUL:
        return product_elements(node, table)
    return tuple(stretched(each.shape, node.shape) for each in (node.args[0], node.args[-1], node))


def _weighted_products(table: Table, left: Affine, right: Affine, weights: Values) -> Products:
    """Σ weights · left · right. The sum over all elements that share their entries is one of plain numbers."""
    table.spend(np.diff(left.matrix.indptr) @ np.diff(right.matrix.indptr).astype(float) / _BY_SCIPY)
    terms = left.matrix.tocoo()
    columns, first = distinct(weights.entry[terms.row] * len(left.entries) + terms.col)
    own, ones = terms.col[first], np.ones(len(first))
    weighted = table.products(Values(ones, left.entries[own]), Values(ones, weights.entry[terms.row[first]]))
    data = terms.data * weights.weight[terms.row]
    folded = (sparse.csr_array((data, (columns, terms.row)), (len(first), terms.shape[0])) @ right.matrix).tocoo()
    rows, cols = left.places[own[folded.row]], right.places[folded.col]
    others = Values(-folded.data * (1 + (rows == cols)), right.entries[folded.col])
    return Products(rows, cols, weighted.taken(folded.row), others)
