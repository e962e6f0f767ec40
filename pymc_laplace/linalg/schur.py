"""A diagonal block beside a dense Schur complement: the shape of varying intercepts and crossed effects."""

from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.dense import DenseFactor, cholesky, dense_work
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.memory import require_dense_block
from pymc_laplace.support.waiting import interruptibly

_ROUNDS, _BLOCK_ELEMENTS = 4, 2**20
_SPARSE_PRODUCT, _SPARSE_CALLS = 300, 3e7
"""In the BLAS's products: one of SciPy's sparse ones, and its calls for a factor and its covariances."""


def independent_set(size: int, rows: Array, cols: Array) -> Array:
    """A mask of mutually uncoupled coordinates. Those that are uncoupled from their predecessor are preferred,
    in long runs, since such a run is one grouping factor.
    """
    rows, cols = rows[rows != cols], cols[rows != cols]
    latest = np.full(size, -1)
    np.maximum.at(latest, cols, rows)
    degree = np.bincount(rows, minlength=size) + np.bincount(cols, minlength=size)
    run, start = np.empty(size, int), 0
    for index, neighbour in enumerate(latest.tolist()):
        start = index if neighbour >= start else start
        run[index] = start
    rank = np.lexsort((degree, run, -np.bincount(run, minlength=size)[run])).argsort()
    winner, loser = np.where(rank[rows] < rank[cols], [rows, cols], [cols, rows])
    chosen, free = np.zeros(size, bool), np.ones(size, bool)
    for _ in range(_ROUNDS):
        best = free.copy()
        best[loser[free[winner]]] = False
        chosen |= best
        free &= ~best
        free[loser[best[winner]]] = False
    return chosen


class SchurAnalysis:
    """Where the entries of an upper-triangular pattern go in [[D, B], [Bᵀ, C]]."""

    def __init__(self, rows: Array, cols: Array, is_diagonal: Array) -> None:
        self.is_diagonal = is_diagonal
        self.first, self.rest = np.flatnonzero(is_diagonal), np.flatnonzero(~is_diagonal)
        self.position = np.where(is_diagonal, np.cumsum(is_diagonal), np.cumsum(~is_diagonal)) - 1
        count, row, col = self.classify(rows, cols)
        self._d, self._c = np.flatnonzero(count == 2), np.flatnonzero(count == 0)
        self._c_at = col[self._c], row[self._c]
        between = np.flatnonzero(count == 1)
        self._b = sparse.csr_array((between, (row[between], col[between])), (len(self.first), len(self.rest)))
        self.couplings = len(between)
        self.work = float((np.diff(self._b.indptr).astype(float) ** 2).sum())
        self._is_dense = len(self.first) * len(self.rest) ** 2 < _SPARSE_PRODUCT * self.work + _SPARSE_CALLS
        self.cost = dense_work(len(self.rest)) + min(5 * self.work, len(self.first) * len(self.rest) ** 2 / 40)

    def classify(self, rows: Array, cols: Array) -> tuple[Array, Array, Array]:
        """How many ends of each entry lie in D, and its position in its block."""
        swap = self.is_diagonal[cols] & ~self.is_diagonal[rows]
        count = self.is_diagonal[rows].astype(np.int8) + self.is_diagonal[cols]
        return count, self.position[np.where(swap, cols, rows)], self.position[np.where(swap, rows, cols)]

    def eliminated(self, data: Array) -> tuple[Array, sparse.csr_array] | None:
        """√D, and B divided by it."""
        diagonal = data[self._d]
        if not (diagonal > 0).all():
            return None
        scale = np.sqrt(diagonal)
        values = data[self._b.data] / np.repeat(scale, np.diff(self._b.indptr))
        return scale, sparse.csr_array((values, self._b.indices, self._b.indptr), self._b.shape)

    def corner(self, data: Array) -> sparse.csr_array:
        """C."""
        lower = sparse.csr_array((data[self._c], self._c_at), (len(self.rest),) * 2)
        return lower + sparse.tril(lower, -1).T

    def factor(self, data: Array) -> Factor | None:
        if (parts := self.eliminated(data)) is None:
            return None
        require_dense_block(len(self.rest) ** 2 // 2, len(self.rest))
        scale, coupling = parts[0], parts[1].toarray() if self._is_dense else parts[1]
        product = interruptibly(self.cost, lambda: coupling.T @ coupling)
        complement = product if self._is_dense else product.T.tocsr().toarray()
        complement *= -1
        complement[self._c_at] += data[self._c]
        complement[self._c_at[::-1]] = complement[self._c_at]
        corner = cholesky(complement)
        return ExactSchurFactor(self, scale, coupling, corner) if corner else None


class Root(Protocol):
    """As a `Factor`, for the complement."""

    log_det: float
    log_det_se: float

    def root(self, noise: Array) -> Array: ...
    def unroot(self, deviations: Array) -> Array: ...
    def whiten(self, gradients: Array) -> Array: ...


class SchurFactor[Complement: Root](Factor):
    def __init__(self, analysis: SchurAnalysis, scale: Array, coupling: Any, corner: Complement) -> None:
        self._analysis, self._scale, self._coupling, self._corner = analysis, scale, coupling, corner
        self.size, self.log_det_se = len(analysis.position), corner.log_det_se
        self.log_det = 2 * float(np.log(scale).sum()) + corner.log_det

    def root(self, noise: Array) -> Array:
        result = np.empty_like(noise)
        result[:, self._analysis.rest] = rest = self._corner.root(noise[:, len(self._scale) :])
        result[:, self._analysis.first] = (noise[:, : len(self._scale)] - rest @ self._coupling.T) / self._scale
        return result

    def unroot(self, deviations: Array) -> Array:
        rest = deviations[:, self._analysis.rest]
        first = deviations[:, self._analysis.first] * self._scale + rest @ self._coupling.T
        return np.hstack([first, self._corner.unroot(rest)])

    def whiten(self, gradients: Array) -> Array:
        first = gradients[:, self._analysis.first] / self._scale
        return np.hstack([first, self._corner.whiten(gradients[:, self._analysis.rest] - first @ self._coupling)])


class ExactSchurFactor(SchurFactor[DenseFactor]):
    @cached_property
    def _covariances(self) -> tuple[Array, Any]:
        """The diagonal block's variances, and its covariances with the rest on the pattern of B."""
        coupling, corner = self._coupling, self._corner.covariance
        if sparse.issparse(coupling):
            product, rows = coupling.copy(), np.repeat(np.arange(coupling.shape[0]), np.diff(coupling.indptr))
            for block in blocks(coupling.shape[0], 1 + _BLOCK_ELEMENTS // len(corner)):
                own = slice(coupling.indptr[block.start], coupling.indptr[block.stop])
                product.data[own] = (coupling[block] @ corner)[rows[own] - block.start, coupling.indices[own]]
        else:
            product = coupling @ corner
        return (1 + (coupling * product).sum(axis=1)) / self._scale**2, product

    def entries(self, rows: Array, cols: Array) -> Array:
        count, row, col = self._analysis.classify(rows, cols)
        diagonal, between = self._covariances
        result = np.empty(len(rows))
        result[count == 2] = diagonal[row[count == 2]]
        result[count == 0] = self._corner.covariance[row[count == 0], col[count == 0]]
        if (is_between := count == 1).any():
            result[is_between] = between[row[is_between], col[is_between]] / -self._scale[row[is_between]]
        return result
