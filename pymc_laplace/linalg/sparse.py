"""Sparse precision with a fixed pattern, plus a term of low rank."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_laplace.linalg.base import SINGULAR, Factor
from pymc_laplace.linalg.ldl import LdlAnalysis
from pymc_laplace.linalg.schur import SchurAnalysis, independent_set
from pymc_laplace.support.arrays import Array

_ALWAYS_DENSE, _NEVER_DENSE = 300, 12_000


class Pattern:
    """The upper triangle's entries, sorted by column and then by row, with the whole diagonal."""

    def __init__(self, size: int, rows: Array, cols: Array) -> None:
        self.size, self.rows, self.cols = size, rows, cols
        self.diagonal = np.flatnonzero(rows == cols)

    @cached_property
    def analysis(self) -> SchurAnalysis | LdlAnalysis:
        """LAPACK where what remains beside a diagonal block is small or fills in; QDLDL otherwise."""
        is_diagonal = independent_set(self.size, self.rows, self.cols)
        if is_diagonal.all():
            is_diagonal[-1] = False
        schur = SchurAnalysis(self.rows, self.cols, is_diagonal)
        rest = len(schur.rest)
        fills_in = schur.work + len(self.rows) > max(0.1 * rest**2, 100 * rest)
        if rest <= _ALWAYS_DENSE or (fills_in and rest <= _NEVER_DENSE):
            return schur
        return LdlAnalysis(self.size, self.rows, self.cols)


@dataclass(frozen=True)
class SparsePrecision:
    """H = S + Uᵀ K U, with `data` the entries of S, `basis` U and `core` K, which may be indefinite."""

    pattern: Pattern
    data: Array
    basis: Array
    core: Array

    def diagonal(self) -> Array:
        return self.data[self.pattern.diagonal] + np.einsum("ai,ab,bi->i", self.basis, self.core, self.basis)

    def factor(self, damping: Array | None = None) -> Factor | None:
        data = self.data
        if damping is not None:
            data = data.copy()
            data[self.pattern.diagonal] += damping
        base = self.pattern.analysis.factor(data)
        return _updated(base, self.basis, self.core) if base and len(self.basis) else base

    @cached_property
    def _matrix(self) -> sparse.csr_array:
        upper = sparse.csr_array((self.data, (self.pattern.rows, self.pattern.cols)), (self.pattern.size,) * 2)
        return upper + sparse.triu(upper, 1).T

    def times(self, vector: Array) -> Array:
        return self._matrix @ vector + self.basis.T @ (self.core @ (self.basis @ vector))

    def dense(self) -> Array:
        return self._matrix.toarray() + self.basis.T @ self.core @ self.basis

    def parts(self) -> tuple[sparse.coo_array, Array, Array]:
        return self._matrix.tocoo(), self.basis, self.core


def _updated(base: Factor, basis: Array, core: Array) -> Factor | None:
    if not np.isfinite(core).all():
        return None
    orthogonal, triangle = np.linalg.qr(base.whiten(basis).T)
    stretch, rotation = np.linalg.eigh(np.eye(len(triangle)) + triangle @ core @ triangle.T)
    return LowRankFactor(base, (orthogonal @ rotation).T, stretch) if stretch[0] > 100 * SINGULAR else None


class LowRankFactor(Factor):
    """Woodbury's identity as a root: after whitening by `base`, H differs from I along a few `directions`."""

    def __init__(self, base: Factor, directions: Array, stretch: Array) -> None:
        self._base, self._directions, self._stretch = base, directions, stretch
        self.size, self.log_det = base.size, base.log_det + float(np.log(stretch).sum())

    def _shrink(self, rows: Array, power: float = -0.5) -> Array:
        return rows + (rows @ self._directions.T * (self._stretch**power - 1)) @ self._directions

    def root(self, noise: Array) -> Array:
        return self._base.root(self._shrink(noise))

    def unroot(self, deviations: Array) -> Array:
        return self._shrink(self._base.unroot(deviations), power=0.5)

    def whiten(self, gradients: Array) -> Array:
        return self._shrink(self._base.whiten(gradients))

    def entries(self, rows: Array, cols: Array) -> Array:
        directions = self._base.root(self._directions)
        return self._base.entries(rows, cols) + (1 / self._stretch - 1) @ (directions[:, rows] * directions[:, cols])
