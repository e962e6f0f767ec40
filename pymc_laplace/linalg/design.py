"""The Jacobian J of a site's predictors: Jᵀ W J, and the predictors' covariances."""

import itertools
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from pymc_laplace.linalg.gram import Gram
from pymc_laplace.support.arrays import Array

type Values = Sequence[Sequence[Array]]
"""For each predictor, the slopes of each of its blocks."""


class Design:
    """`cols[a][b]` holds the columns of block b of predictor a. There are `width` predictors and `length` rows."""

    def __init__(self, cols: Values, length: int) -> None:
        self.width, self.length, self.block_cols = len(cols), length, cols
        blocks = [(a, b) for a, own in enumerate(cols) for b in range(len(own))]
        self._pairs = list(itertools.combinations_with_replacement(blocks, 2))
        self._grams = [Gram(cols[a][i], cols[b][j], (length,)) for (a, i), (b, j) in self._pairs]
        self.rows = np.concatenate([gram.rows for gram in self._grams])
        self.cols = np.concatenate([gram.cols for gram in self._grams])
        self._ends = np.cumsum([len(gram.rows) for gram in self._grams])[:-1]

    def gram(self, values: Values, weights: Array) -> Array:
        """The entries of M, where Jᵀ W J = M + Mᵀ and `weights` has shape (k, k, rows)."""
        return np.concatenate(
            [
                gram(values[a][i], values[b][j], weights[a, b]) * (0.5 if (a, i) == (b, j) else 1)
                for gram, ((a, i), (b, j)) in zip(self._grams, self._pairs, strict=True)
            ]
        )

    def covariances(self, values: Values, entries: Array) -> tuple[Array, Values]:
        """The predictors' covariance (k, k, rows), and each block's covariance with them (k, block's width, rows).

        `entries` holds the latent covariance at `rows` and `cols`.
        """
        by_block = [[np.zeros((self.width, len(cols), self.length)) for cols in own] for own in self.block_cols]
        for gram, table, ((a, i), (b, j)) in zip(self._grams, np.split(entries, self._ends), self._pairs, strict=True):
            by_block[a][i][b] += gram.covariance(table, values[b][j], with_left=True)
            if (a, i) != (b, j):
                by_block[b][j][a] += gram.covariance(table, values[a][i], with_left=False)
        result = np.zeros((self.width, self.width, self.length))
        for a, own in enumerate(by_block):
            for slopes, covariance in zip(values[a], own, strict=True):
                result[a] += np.einsum("wn,kwn->kn", np.broadcast_to(slopes, covariance.shape[1:]), covariance)
        return result, by_block

    @cached_property
    def factors(self) -> list[list[tuple[int, int]]]:
        """For k = 1, the grouping factors: lists of (block, line) whose columns split the rows in the same way."""
        found: list[tuple[Array, Array, list[tuple[int, int]]]] = []
        for block, cols in enumerate(self.block_cols[0] if self.width == 1 else []):
            for line, column in enumerate(cols if cols.shape[1] > 1 else []):
                labels, used = pd.factorize(column)
                same = [f for f in found if np.array_equal(f[0], labels) and len(used) < len(column)]
                if same and not np.isin(used, same[0][1]).any():
                    same[0][2].append((block, line))
                else:
                    found.append((labels, used, [(block, line)]))
        return [members for _, _, members in found]
