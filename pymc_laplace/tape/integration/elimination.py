"""Gaussian elimination on the tape, in rounds of pivots that do not touch one another.

With the pivot d and the multipliers l of its neighbours, a coordinate is N(-l · z, 1/d) given those that remain.
Independent groups take a round for each of their effects, and a chain of n links takes log₂ n.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pytensor.scalar as ps
from scipy import sparse

from pymc_laplace.support.arrays import Array
from pymc_laplace.tape.derivatives.tangents import UnstructuredError
from pymc_laplace.tape.elementwise import add, multiply
from pymc_laplace.tape.integration.quadratic import Lower, Products, QuadraticForm, summed
from pymc_laplace.tape.integration.table import Budget, Table, Values
from pymc_laplace.tape.lower.linalg import lower_root
from pymc_laplace.tape.moves import element_ids, places_of, reshape
from pymc_laplace.tape.node import Node

_SLACK = 2
"""A round takes coordinates with up to so many times the fewest neighbours, and so many more."""
_CALLS_IN_A_ROUND, _PRODUCTS_PER_DENSE_ENTRY = 400, 3
"""What those and a dense factor cost for each point of a usual batch, in products."""
_FEWEST_DENSE, _DENSE_SHARE = 5, 1 / 4
"""So many coordinates, once half of their triangle is filled, are quicker as one dense matrix than in rounds."""
_LARGE_CORNER = 1e30
"""It holds in single precision, and exceeds any sum of squares that could be resolved."""


class _Round(NamedTuple):
    """Each of the `multipliers` joins one of the `neighbours` to its owner among the `pivots`."""

    pivots: Array
    precisions: Values
    owners: Array
    neighbours: Array
    multipliers: Values


class GaussianIntegral:
    """Of exp(Σ terms) over the `inputs`, in which no term has a degree above 2.

    Its logarithm is `log_value` plus the `rests`, one for each term. It is NaN where the integral diverges.
    """

    def __init__(self, terms: Sequence[Node], inputs: Sequence[Node], budget: Budget) -> None:
        self._table = table = Table(budget)
        self._inputs, self._size, self._rounds = inputs, sum(node.size for node in inputs), list[_Round]()
        self._places = places_of(inputs)
        form = QuadraticForm(table, terms, inputs)
        self.rests, matrix = form.rests, form.matrix()
        matrix, is_left = matrix.taken(matrix.values.weight != 0), np.arange(self._size + 1) < self._size
        while is_left.any():
            if is_left.sum() >= _FEWEST_DENSE and len(matrix.rows) > _DENSE_SHARE * is_left.sum() ** 2:
                matrix, is_left[:] = self._eliminated_at_once(matrix, np.flatnonzero(is_left)), False
            else:
                pivots = _independent(matrix, is_left)
                matrix, is_left[pivots] = self._eliminated(matrix, pivots), False
        table.left = Budget(np.inf, np.inf)  # the rest takes no more than has been
        logs = table.applied(ps.log, Values.joined(*(each.precisions for each in self._rounds)))
        self.log_determinant = _total(table, logs)
        self.log_value = multiply(
            -0.5, add(self.log_determinant, _total(table, matrix.values), -self._size * np.log(2 * np.pi))
        )

    def _eliminated(self, matrix: Lower, pivots: Array) -> Lower:
        table, numbers = self._table, np.full(self._size + 1, -1)
        table.spend(made=_CALLS_IN_A_ROUND)
        numbers[pivots] = np.arange(len(pivots))
        owners = np.maximum(numbers[matrix.rows], numbers[matrix.cols])
        own = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        diagonal, links = (own[(matrix.rows[own] == matrix.cols[own]) == is_on] for is_on in (True, False))
        if len(diagonal) < len(pivots):
            raise UnstructuredError("a coordinate has no curvature")
        precisions, column = matrix.values.taken(diagonal), matrix.values.taken(links)
        neighbours = matrix.rows[links] + matrix.cols[links] - pivots[owners[links]]
        multipliers = table.products(column, table.applied(ps.reciprocal, precisions).taken(owners[links]))
        self._rounds.append(_Round(pivots, precisions, owners[links], neighbours, multipliers))
        one, other = _pairs(owners[links], table)
        fill = Products(neighbours[one], neighbours[other], column.taken(one).scaled(-1), multipliers.taken(other))
        return summed(table, [_as_products(matrix.taken(owners < 0)), fill])

    def _eliminated_at_once(self, matrix: Lower, pivots: Array) -> Lower:
        """By LAPACK. The corner is made so large that the whole is definite, which changes only the root's corner."""
        table, places, count = self._table, np.append(pivots, self._size), len(pivots)
        table.spend(made=_CALLS_IN_A_ROUND + _PRODUCTS_PER_DENSE_ENTRY * count**2)
        is_corner, square = matrix.cols == self._size, np.full((count + 1, count + 1), len(matrix.rows))
        rows, cols = np.searchsorted(places, matrix.rows), np.searchsorted(places, matrix.cols)
        square[rows, cols] = square[cols, rows] = np.arange(len(rows))
        square[-1, -1] = len(rows) + 1
        whole = Values.joined(matrix.values, Values.of_numbers(np.array([0, _LARGE_CORNER]))).taken(square.ravel())
        root, ids = table.entered(lower_root(reshape(table.node(whole), square.shape))), element_ids(square.shape)
        diagonal, (owners, later) = root.taken(ids.diagonal()[:-1]), np.triu_indices(count + 1, 1)
        precisions = table.products(diagonal, diagonal)
        multipliers = table.products(
            root.taken(ids[owners, later]), table.applied(ps.reciprocal, diagonal).taken(owners)
        )
        for k in range(count):
            own = np.flatnonzero(owners == k)
            self._rounds.append(
                _Round(pivots[[k]], precisions.taken([k]), 0 * own, places[later[own]], multipliers.taken(own))
            )
        last, corner, ends = root.taken(ids[:-1, -1]), matrix.taken(is_corner), np.full(count, self._size)
        return summed(table, [_as_products(corner), Products(ends, ends, last.scaled(-1), last)])

    @cached_property
    def draws(self) -> list[Node]:
        """The inputs' values given the other parameters, where the inputs themselves hold standard normal noise."""
        table, noise, sds, drawn = self._table, self._held, self._sds, Values.of_numbers(np.ones(self._size + 1))
        for pivots, _, owners, neighbours, multipliers in reversed(self._rounds):
            left = Values.joined(sds.taken(pivots), multipliers.scaled(-1))
            right = Values.joined(noise.taken(pivots), drawn.taken(neighbours))
            found = table.sums(left, right, np.append(np.arange(len(pivots)), owners), len(pivots))
            drawn.weight[pivots], drawn.entry[pivots] = found
        return self._as_inputs(drawn)

    @cached_property
    def noise(self) -> list[Node]:
        """The inverse of `draws`."""
        table, every, rounds = self._table, np.arange(self._size), self._rounds
        left = Values.joined(Values.of_numbers(np.ones(self._size)), *(each.multipliers for each in rounds))
        right = self._held.taken(np.concatenate([every, *(each.neighbours for each in rounds)]))
        owners = np.concatenate([every, *(each.pivots[each.owners] for each in rounds)])
        offsets = table.sums(left, right, owners, self._size)
        return self._as_inputs(table.products(offsets, table.applied(ps.reciprocal, self._sds)))

    @cached_property
    def _sds(self) -> Values:
        """Of each coordinate, given those that are eliminated later."""
        order = np.concatenate([each.pivots for each in self._rounds]).argsort()
        precisions = Values.joined(*(each.precisions for each in self._rounds)).taken(order)
        return self._table.applied(ps.reciprocal, self._table.applied(ps.sqrt, precisions))

    @cached_property
    def _held(self) -> Values:
        """z, as the inputs hold it."""
        own = Values.joined(*map(self._table.entered, self._inputs)).taken(np.concatenate(self._places).argsort())
        return Values.joined(own, Values.of_numbers(np.ones(1)))

    def _as_inputs(self, values: Values) -> list[Node]:
        pairs = zip(self._inputs, self._places, strict=True)
        return [reshape(self._table.node(values.taken(own)), node.shape) for node, own in pairs]


def _as_products(matrix: Lower) -> Products:
    return Products(*matrix, Values.of_numbers(np.ones(len(matrix.rows))))


def _independent(matrix: Lower, is_left: Array) -> Array:
    """Coordinates with few neighbours, and none among themselves. Alike groups get alike choices."""
    is_link = (matrix.rows != matrix.cols) & is_left[matrix.rows]
    ends = matrix.rows[is_link], matrix.cols[is_link]
    both = np.concatenate(ends), np.concatenate(ends[::-1])
    links = sparse.csr_array((np.ones(len(both[0]), bool), both), (len(is_left),) * 2)
    counts = np.diff(links.indptr)
    candidates = np.flatnonzero(is_left & (counts <= _SLACK * (counts[is_left].min() + 1)))
    is_free, starts, neighbours = is_left.copy(), links.indptr.tolist(), links.indices
    for each in candidates[np.argsort(counts[candidates], kind="stable")].tolist():
        if is_free[each]:
            is_free[neighbours[starts[each] : starts[each + 1]]] = False
    return candidates[is_free[candidates]]


def _pairs(owners: Array, table: Table) -> tuple[Array, Array]:
    """Each pair of places with one owner, once, and each place with itself. The owners are in order."""
    counts = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    table.spend(counts.sum())
    later = np.arange(len(owners)).repeat(counts)
    return later, later - np.arange(len(later)) + (np.cumsum(counts) - counts)[later]


def _total(table: Table, values: Values) -> Node:
    count = len(values.entry)
    return reshape(table.node(table.sums(values, Values.of_numbers(np.ones(count)), np.zeros(count, int), 1)), ())
