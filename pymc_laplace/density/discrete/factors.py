"""A model's terms as a factor graph over discrete elements, and tables of its factors at given values."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.scalar as ps
from scipy import sparse

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.discrete.windows import Windows
from pymc_laplace.density.hessian import sum_of
from pymc_laplace.density.space import Variable
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import (
    Dependence,
    Node,
    Picker,
    Reads,
    add,
    ancestors,
    apply,
    broadcast,
    constant,
    cumulative_sum,
    dependents,
    element_ids,
    gather,
    pieces,
    reshape,
    scatter,
    stack,
    stacked,
    steps_of,
    substituted,
    sum_axes,
    switch,
)

_FEW_SWITCHES = 4
"""Up to so many configurations of binary values are built one by one, so that whatever a zero switches off folds."""
_LONG = 1_000
"""From so many rows and places, a change point's running totals are sooner than a fit for each place."""


class Piece(NamedTuple):
    """The `elements` of an array that adds up to part of a factor's term, with what each of those reads."""

    factor: Any
    node: Node
    elements: Array
    reads: Reads
    steps: Array | None = None
    """Where a long change point turns each element of the whole array, as in `steps_of`."""

    def where(self, mask: Array) -> Piece:
        kept = np.flatnonzero(mask)
        return self._replace(elements=self.elements[kept], reads=self.reads.taken(kept))


class FactorGraph:
    """The elements of `variables` are numbered in turn. Those that are read together belong to one component."""

    def __init__(self, bound: BoundModel, windows: Windows, variables: Sequence[Variable]) -> None:
        from scipy.sparse.csgraph import connected_components  # slow to import

        self.variables, self._inputs = list(variables), [variable.node for variable in variables]
        self.low = np.concatenate([np.zeros(0), *(windows[variable].low for variable in variables)])
        self.counts = np.concatenate([np.zeros(0, int), *(windows[variable].counts for variable in variables)])
        self.owners = np.arange(len(variables)).repeat([variable.size for variable in variables])
        reading = dependents(ancestors(bound.terms.values()), self._inputs)
        self.factors = [factor for factor, term in bound.terms.items() if term in reading]
        parts = [(factor, node) for factor in self.factors for node in pieces(bound.terms[factor], self._inputs)]
        dependence = Dependence([node for _, node in parts], self._inputs)
        self._all = [Piece(f, x, np.arange(x.size), dependence.reads.get(x) or _unread(x.size)) for f, x in parts]
        self.pieces = list(map(self._with_steps, within(self._all, np.ones(len(self.low), bool))))
        pairs, shape = np.hstack(dependence.pairs), (len(self.low),) * 2
        self.components = connected_components(sparse.coo_array((np.ones(pairs.shape[1]), pairs), shape))[1]

    def _with_steps(self, piece: Piece) -> Piece:
        element = piece.reads.last[0]
        x, count = self._inputs[self.owners[element]], self.counts[element]
        if x.size > 1 or min(count, len(piece.elements)) < _LONG or (piece.reads.first != piece.reads.last).any():
            return piece
        values = (self.low[element] + np.arange(count)).astype(x.dtype).reshape(-1, *x.shape)
        return piece._replace(steps=steps_of(piece.node, x, values))

    def running_total(self, piece: Piece, values: Array) -> Node:
        """The sum of a piece with steps at each row of `values`, in time that is linear in both."""
        assert piece.steps is not None
        steps, shape = piece.steps[piece.elements], (len(values),)
        [before], [after] = (self._at([piece], row) for row in values[[0, -1]])
        turned, waiting = scatter(after, steps, shape), scatter(before, steps - 1, shape)
        return reshape(add(cumulative_sum(turned, 0), cumulative_sum(waiting, 0, backwards=True)), (*shape, 1))

    def remainders(self) -> dict[Any, Node]:
        """For each factor, the part of its term that reads none of the variables."""
        free = [piece.where(piece.reads.last < 0) for piece in self._all]
        free, parts = (
            [piece for piece in free if len(piece.elements)],
            {factor: list[Node]() for factor in self.factors},
        )
        for piece, node in zip(free, self._at(free, self.low), strict=True):
            parts[piece.factor].append(node)
        return {factor: own[0] if len(own) == 1 else sum_of(own) for factor, own in parts.items()}

    def tables(self, chosen: Sequence[Piece], values: Array) -> list[Node]:
        """Each piece's elements, with a row for each row of `values`."""
        if not chosen:
            return []
        if len(values) <= _FEW_SWITCHES and np.ptp(values, axis=0).max() <= 1:
            return [stack(rows) for rows in zip(*(self._at(chosen, row) for row in values), strict=True)]
        arrays, pick = dict(zip(self._inputs, map(_narrowed, self.split(values)), strict=True)), Picker()
        found = zip(chosen, stacked([piece.node for piece in chosen], arrays, len(values)), strict=True)
        offsets = np.arange(len(values))[:, None]
        return [_picked(pick, node, offsets * piece.node.size + piece.elements) for piece, node in found]

    def _at(self, chosen: Sequence[Piece], values: Array) -> list[Node]:
        known = {
            node: constant(array[0, ...]) for node, array in zip(self._inputs, self.split(values[None]), strict=True)
        }
        found, pick = substituted([piece.node for piece in chosen], known), Picker()
        return [_picked(pick, node, piece.elements) for piece, node in zip(chosen, found, strict=True)]

    def split(self, values: Array) -> Iterator[Array]:
        """Rows of all elements, as batches of the tape."""
        parts = np.hsplit(values, np.cumsum([node.size for node in self._inputs]))
        return (part.reshape(-1, *x.shape).astype(x.dtype) for part, x in zip(parts, self._inputs, strict=False))


def within(chosen: Sequence[Piece], is_own: Array) -> list[Piece]:
    """Their elements that read the marked discrete elements."""
    is_own = np.append(is_own, False)
    return [own for piece in chosen if len((own := piece.where(is_own[piece.reads.last])).elements)]


def by_owner(tables: Sequence[Node], owners: Sequence[Array], shape: tuple[int, int]) -> Node:
    """The sum of the tables' columns for each owner. What is NaN or overflows is impossible."""
    is_even = [len(own) % shape[1] == 0 and np.ptp(np.bincount(own, minlength=shape[1])) == 0 for own in owners]
    parts = [_even_sum(table, own, shape) for table, own, even in zip(tables, owners, is_even, strict=True) if even]
    if rest := [(table, own) for table, own, even in zip(tables, owners, is_even, strict=True) if not even]:
        places = np.concatenate([(shape[1] * np.arange(shape[0])[:, None] + own).ravel() for _, own in rest])
        parts.append(scatter(gather([table for table, _ in rest], np.arange(len(places))), places, shape))
    total = broadcast(add(*sorted(parts, key=lambda part: not part.is_constant)), shape)
    return switch(apply(ps.lt, total, np.inf), total, -np.inf)


def _even_sum(table: Node, owners: Array, shape: tuple[int, int]) -> Node:
    """With as many columns for each owner, the sum stays one that the nested method reads row by row."""
    order = element_ids(table.shape)[:, owners.argsort(kind="stable").reshape(shape[1], -1).T]
    return reshape(sum_axes(gather([table], order), [1]), shape)


def _unread(size: int) -> Reads:
    return Reads(np.full(size, -1), np.full(size, -1), np.zeros(size, bool))


def _picked(pick: Picker, node: Node, index: Array) -> Node:
    return reshape(node if index.size == node.size else pick(node, index.ravel()), index.shape)


def _narrowed(values: Array) -> Array:
    """Values that are the same for all elements are stored once, so the tape works with them once."""
    first = values.reshape(len(values), -1)[:, :1].reshape(-1, *[1] * (values.ndim - 1))
    return np.broadcast_to(first, values.shape) if values.size and (values == first).all() else values


def drawn(log_weights: Array, rng: np.random.Generator) -> Array:
    """An index along the second axis, with chances in proportion to the exponentials."""
    totals = np.exp(log_weights - log_weights.max(axis=1, keepdims=True), dtype=np.float32)
    if totals.shape[1] > totals[:, 0].size:
        totals = totals.cumsum(axis=1, dtype=float)
    else:  # which is much faster along a short axis
        for index in range(1, totals.shape[1]):
            totals[:, index] += totals[:, index - 1]
    levels = (1 - rng.random(totals[:, -1:].shape, np.float32)) * totals[:, -1:]
    return (totals[:, :-1] < levels).sum(axis=1, dtype=np.min_scalar_type(totals.shape[1])).astype(int)
