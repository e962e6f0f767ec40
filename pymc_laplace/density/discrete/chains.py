"""Discrete values in chains, where each term reads at most two neighbours: hidden Markov models.

Step t has the matrix Mₜ[a, b], the log density of the terms that end there if its state is b and the one before is a.
The forward algorithm is their product with log-sum-exp for a sum. That is associative, so neighbours are multiplied
in pairs, level by level, with no loop over time (Hassan, Särkkä and García-Fernández 2021, IEEE TSP 69).
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from pymc_laplace.density.discrete.factors import FactorGraph, Piece, by_owner, drawn, within
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import Node, add, constant, element_ids, gather, log_sum_exp, reshape, switch, whole


def neighbours(graph: FactorGraph) -> Array:
    """The distinct pairs of elements that are read together, as two rows."""
    size = len(graph.low)
    keys = [(r.first * size + r.last)[r.first != r.last] for r in (piece.reads for piece in graph.pieces)]
    return np.array(np.divmod(np.unique(np.concatenate([np.zeros(0, int), *keys])), max(size, 1)))


def is_chain(graph: FactorGraph) -> Array:
    """For each component, whether it is a path."""
    pairs, components, sizes = neighbours(graph), graph.components, np.bincount(graph.components)
    found = np.bincount(components[pairs[0]], minlength=len(sizes)) == sizes - 1
    found[components[np.bincount(pairs.ravel(), minlength=len(components)) > 2]] = False
    for reads in (piece.reads for piece in graph.pieces):
        found[components[reads.last[reads.has_more]]] = False
    return found


def _in_order(graph: FactorGraph, is_own: Array) -> Array:
    """Chain after chain, each from one of its ends."""
    from scipy.sparse.csgraph import dijkstra  # slow to import

    pairs, size = neighbours(graph), len(is_own)
    ends = np.flatnonzero(is_own & (np.bincount(pairs.ravel(), minlength=size) < 2))
    starts = ends[np.unique(graph.components[ends], return_index=True)[1]]
    links = sparse.csr_array((np.ones(pairs.shape[1]), pairs.astype(np.int32)), (size, size))
    order = np.lexsort((dijkstra(links, directed=False, indices=starts, min_only=True), graph.components))
    return order[is_own[order]]


class ChainSum:
    """Several chains are one, whose step from a chain's end to the next one's start ignores the earlier state."""

    def __init__(self, graph: FactorGraph, is_own: Array) -> None:
        self.elements, pieces = _in_order(graph, is_own), within(graph.pieces, is_own)
        self._graph, self._low, counts = graph, graph.low[self.elements], graph.counts[self.elements]
        self._times = np.zeros(len(is_own), int)
        self._times[self.elements] = np.arange(len(self.elements))
        states, is_odd = np.arange(counts.max()), np.arange(len(counts)) % 2 == 1
        are_pairs = [(piece.reads.first != piece.reads.last).any() for piece in pieces]
        singles, doubles = ([p for p, is_pair in zip(pieces, are_pairs, strict=True) if is_pair == k] for k in (0, 1))
        own = switch(constant(states[:, None] < counts), self._table(singles, states, states), -np.inf)
        # Even steps take one state and odd steps another, so K² configurations give every pair's table.
        steps = self._table(doubles, states.repeat(len(states)), np.tile(states, len(states)))
        ids = element_ids((len(states), len(states), len(counts)))
        self.needed = [whole(add(gather([steps], np.where(is_odd, ids, ids.swapaxes(0, 1))), own))]
        while self.needed[-1].shape[-1] > 1:
            self.needed.append(_paired(self.needed[-1]))
        self.term = reshape(log_sum_exp(gather(self.needed[-1:], states), [0]), ())

    def _table(self, pieces: list[Piece], even: Array, odd: Array) -> Node:
        graph, times = self._graph, self._times
        states = np.where(np.arange(len(self.elements)) % 2, odd[:, None], even[:, None])
        values = np.tile(graph.low, (len(states), 1))
        values[:, self.elements] += np.minimum(states, graph.counts[self.elements] - 1)
        owners = [np.maximum(times[piece.reads.first], times[piece.reads.last]) for piece in pieces]
        return by_owner(graph.tables(pieces, values), owners, states.shape)

    def draw(self, levels: Sequence[Array], rng: np.random.Generator) -> Array:
        """The last state, and then level by level the state in the middle of each pair, given those at its ends."""
        count, width = levels[0].shape[:2]
        states = np.column_stack([np.zeros(count, int), drawn(levels[-1][:, 0], rng)])
        for level in reversed(levels[:-1]):
            half, length = level.shape[-1] // 2, level.shape[-1]
            places = np.arange(count)[:, None, None] * level[0].size + np.arange(0, 2 * half, 2)
            middles = length * np.arange(width)[:, None]
            left = level.take(places + width * length * states[:, None, :half] + middles)
            right = level.take(places + 1 + length * states[:, None, 1 : half + 1] + width * middles)
            coarse, states = states, np.empty((count, length + 1), int)
            states[:, : 2 * half + 1 : 2], states[:, -1] = coarse[:, : half + 1], coarse[:, -1]
            states[:, 1 : 2 * half : 2] = drawn(left + right, rng)
        return self._low + states[:, 1:]


def _paired(level: Node) -> Node:
    """The products of neighbours. A last matrix without one is kept."""
    ids, half = element_ids(level.shape), level.shape[-1] // 2
    left, right = gather([level], ids[:, :, None, : 2 * half : 2]), gather([level], ids[None, :, :, 1::2])
    products = reshape(log_sum_exp(add(left, right), [1]), (*level.shape[:2], half))
    if level.shape[-1] % 2 == 0:
        return products
    last = gather([level], ids[..., -1:])
    return gather([products, last], np.dstack([element_ids(products.shape), element_ids(last.shape, products.size)]))
