"""Nodes that are affine in a block x, as sparse matrices whose coefficients may read the other parameters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array, distinct
from pymc_laplace.tape import primitives as prim
from pymc_laplace.tape.derivatives.tangents import UnstructuredError, as_weighted_sum, product_shapes
from pymc_laplace.tape.elementwise import subtract
from pymc_laplace.tape.integration.table import ONE, Table, Values
from pymc_laplace.tape.moves import origins, places_of, stretched
from pymc_laplace.tape.node import Node, ancestors


class Affine(NamedTuple):
    """Element i is Σₖ matrix[i, k] · table[entries[k]] · z[places[k]], where z = (x, 1)."""

    matrix: sparse.csr_array
    entries: Array
    places: Array

    def taken(self, index: Array) -> Affine:
        return self._replace(matrix=self.matrix[index])


class _Link(NamedTuple):
    """Each of the `targets` gains a factor times one of the `sources`, which are elements of `arg`."""

    arg: Node
    sources: Array
    targets: Array
    factors: Values


class Affines:
    """`varying` has the nodes that read the `inputs`."""

    def __init__(self, table: Table, inputs: Sequence[Node], varying: set[Node]) -> None:
        self._table, self._varying, self.size = table, varying, sum(node.size for node in inputs)
        self._known = dict[Node, Affine]()
        for node, places in zip(inputs, places_of(inputs), strict=True):
            self._known[node] = self._of(np.arange(node.size), Values.of_numbers(np.ones(node.size)), places, node.size)

    def __getitem__(self, node: Node) -> Affine:
        if node not in self._varying:
            places = np.full(node.size, self.size)
            return self._of(np.arange(node.size), self._table.values(node), places, node.size)
        for needed in ancestors([node], self._known):
            if needed in self._varying and needed not in self._known:
                self._known[needed] = self._derived(needed)
        return self._known[node]

    def _of(self, rows: Array, values: Values, places: Array, count: int) -> Affine:
        self._table.spend(len(rows))
        columns, first = distinct(values.entry * (self.size + 1) + places)
        matrix = sparse.csr_array((values.weight, (rows, columns)), (count, len(first)))
        matrix.eliminate_zeros()
        return Affine(matrix, values.entry[first], places[first])

    def _derived(self, node: Node) -> Affine:
        if node.primitive.is_move and len(node.args) == 1:
            return self[node.args[0]].taken(origins(node)[0].ravel())
        parts = [self._linked(link, node.size) for link in self._links(node)]
        if len(parts) == 1:
            return parts[0]
        terms = [_terms(part) for part in parts]
        rows, places = (np.concatenate([own[k] for own in terms]) for k in (0, 2))
        return self._of(rows, Values.joined(*(own[1] for own in terms)), places, node.size)

    def _links(self, node: Node) -> Iterator[_Link]:
        args, every, table = node.args, np.arange(node.size), self._table
        own = int(args[0] not in self._varying)

        def elementwise(arg: Node, factors: Values) -> _Link:
            return _Link(arg, stretched(arg.shape, node.shape), every, factors)

        def added(arg: Node, sources: Array, targets: Array, weights: Array | float = 1.0) -> _Link:
            return _Link(arg, sources.ravel(), targets, Values.of_numbers(np.broadcast_to(weights, sources.shape)))

        match node.primitive:
            case prim.ADD | prim.SUB | prim.NEG:
                for arg, slope in zip(args, node.primitive.slopes, strict=True):
                    yield added(arg, stretched(arg.shape, node.shape), every, slope)
            case prim.GATHER:
                for arg, origin in zip(args, map(np.ravel, origins(node)), strict=True):
                    yield added(arg, origin[origin >= 0], every[origin >= 0])
            case prim.SUM:
                yield added(args[0], np.arange(args[0].size), stretched(node.shape, args[0].shape))
            case prim.SPARSE:
                entries = node.data.tocoo()
                yield added(args[0], entries.col, entries.row, entries.data)
            case prim.CUMSUM:
                table.spend(node.size * node.shape[node.data[0]])
                index, weights = as_weighted_sum(node)
                yield added(args[0], index, np.tile(every, len(index)), weights)
            case prim.MUL:
                yield elementwise(args[own], table.spread(args[1 - own], node.shape))
            case prim.SWITCH if args[0].dtype == bool and own:
                yield elementwise(args[1], table.spread(args[0], node.shape))
                yield elementwise(args[2], table.spread(subtract(1, args[0]), node.shape))
            case prim.MATMUL:
                *factors, targets = product_elements(node, table)
                yield _Link(args[own], factors[own], targets, table.values(args[1 - own]).taken(factors[1 - own]))
            case _:
                raise UnstructuredError(node.primitive.name)

    def _linked(self, link: _Link, count: int) -> Affine:
        kept, affine = link.factors.weight != 0, self[link.arg]
        sources, targets, factors = link.sources[kept], link.targets[kept], link.factors.taken(kept)
        self._table.spend(np.diff(affine.matrix.indptr)[sources].sum())
        if (factors.entry == ONE).all():
            weights = sparse.csr_array((factors.weight, (targets, sources)), (count, link.arg.size))
            return affine._replace(matrix=weights @ affine.matrix)
        rows, values, places = _terms(affine.taken(sources))
        # A sum over the sources becomes one entry. Otherwise the terms would multiply with every product of matrices.
        owners, first = distinct(targets[rows] * (self.size + 1) + places) if len(targets) > count else _each(len(rows))
        sums = self._table.sums(values, factors.taken(rows), owners, len(first))
        return self._of(targets[rows[first]], sums, places[first], count)


def product_elements(node: Node, table: Table) -> tuple[Array, Array, Array]:
    """For each product within a product of matrices: its elements of both factors, and of the result."""
    table.spend(node.size * node.args[0].shape[-1])
    left, right, shape = product_shapes(node)
    return stretched(left, shape), stretched(right, shape), stretched((*node.shape[:-1], 1, node.shape[-1]), shape)


def _each(count: int) -> tuple[Array, Array]:
    return np.arange(count), np.arange(count)


def _terms(affine: Affine) -> tuple[Array, Values, Array]:
    """Each one's element, coefficient and place."""
    terms = affine.matrix.tocoo()
    return terms.row.astype(int), Values(terms.data, affine.entries[terms.col]), affine.places[terms.col]
