"""Discrete values in many small components, such as one for each row, which are summed side by side."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pymc_laplace.density.discrete.factors import FactorGraph, by_owner, drawn, within
from pymc_laplace.density.discrete.windows import digits
from pymc_laplace.support.arrays import Array
from pymc_laplace.tape import constant, log_sum_exp, reshape, switch


class RowSum:
    """Over the marked elements. `table` has a row for each configuration, and a column for each component."""

    def __init__(self, graph: FactorGraph, is_own: Array) -> None:
        self.elements, pieces = np.flatnonzero(is_own), within(graph.pieces, is_own)
        columns, counts = np.full(len(is_own), -1), graph.counts[is_own]
        columns[is_own] = self._columns = np.unique(graph.components[is_own], return_inverse=True)[1]
        running = pd.Series(counts).groupby(self._columns).cumprod()
        totals = running.groupby(self._columns).max().to_numpy()
        shape = int(totals.max()), len(totals)
        self.values = graph.low[is_own] + digits(counts, shape[0], running.to_numpy() // counts)
        every = np.tile(graph.low, (shape[0], 1))
        every[:, is_own] = self.values
        stepped = [piece for piece in pieces if piece.steps is not None and len(counts) == 1]
        plain = [piece for piece in pieces if piece.steps is None or not stepped]
        tables = [*graph.tables(plain, every), *(graph.running_total(piece, every) for piece in stepped)]
        table = by_owner(tables, [columns[p.reads.last] for p in plain] + [np.zeros(1, int)] * len(stepped), shape)
        self.table = switch(constant(np.arange(shape[0])[:, None] < totals), table, -np.inf)
        self.term = reshape(log_sum_exp(self.table, [0]), shape[1:])
        self.needed = [self.table]

    def draw(self, tables: Sequence[Array], rng: np.random.Generator) -> Array:
        """The elements' values, from a batch of the `needed` nodes."""
        chosen = drawn(tables[0], rng).take(self._columns, axis=1)
        return self.values.take(chosen * len(self.elements) + np.arange(len(self.elements)))

    def chances(self, tables: Sequence[Array]) -> Array:
        """Those of `values`, summed over the batch."""
        weights = np.exp(tables[0] - tables[0].max(axis=1, keepdims=True))
        return (weights / weights.sum(axis=1, keepdims=True)).sum(axis=0)[:, self._columns]
