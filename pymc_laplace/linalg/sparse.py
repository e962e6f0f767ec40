"""Sparse precision with a fixed pattern, plus a term of low rank."""

from collections import deque
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from pymc_laplace.linalg.base import SINGULAR, Factor
from pymc_laplace.linalg.crossed import CrossedAnalysis
from pymc_laplace.linalg.filling import hubs, widest_cut
from pymc_laplace.linalg.ldl import LdlAnalysis
from pymc_laplace.linalg.schur import SchurAnalysis, independent_set
from pymc_laplace.support.arrays import Array

_ALWAYS_DENSE, _NEVER_DENSE = 300, 12_000
_RECENT, _MOST_KEPT, _ENTRY_COST = 8, 6e7, 60
"""So many factors are kept, unless their cost, with that of their entries, shows that each may pass 50 MB."""
_WIDE_CUT = 0.4
"""With a cut of this share of the complement, a sparse factor does so much of a dense one's work that it is slower."""
_WORTH_ESTIMATES = 2
"""The factor by which a series must be quicker than exact algebra."""


class Pattern:
    """The upper triangle's entries, sorted by column and then by row, with the whole diagonal."""

    def __init__(self, size: int, rows: Array, cols: Array, may_estimate: bool = False) -> None:
        """`may_estimate` allows factors whose determinant and covariances have a small random error."""
        self.size, self.rows, self.cols, self._may_estimate = size, rows, cols, may_estimate
        self.diagonal = np.flatnonzero(rows == cols)
        self.recent = deque[tuple[Array, Factor | None]](maxlen=_RECENT)
        """Entries with their factors. The checks ask again for those of the last few nodes."""

    @cached_property
    def analysis(self) -> SchurAnalysis | CrossedAnalysis | LdlAnalysis:
        """QDLDL, unless what remains beside a diagonal block is small or fills in."""
        is_diagonal = independent_set(self.size, self.rows, self.cols)
        if is_diagonal.all():
            is_diagonal[-1] = False
        schur = SchurAnalysis(self.rows, self.cols, is_diagonal)
        if (rest := len(schur.rest)) <= _ALWAYS_DENSE:
            return schur
        is_hub = hubs(self.size, self.rows, self.cols)
        is_crossed = widest_cut(self.size, self.rows, self.cols, is_hub) > _WIDE_CUT * rest
        if is_crossed and self._may_estimate:
            crossed = CrossedAnalysis(schur, is_hub)
            if _WORTH_ESTIMATES * crossed.cost < schur.cost:
                return crossed
        is_full = schur.work + len(self.rows) > max(0.1 * rest**2, 100 * rest)
        if (is_crossed or is_full) and rest <= _NEVER_DENSE:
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
        return self.data[self.pattern.diagonal] + np.einsum("ai,ai->i", self.basis, self.core @ self.basis)

    def factor(self, damping: Array | None = None) -> Factor | None:
        if damping is not None:
            data = self.data.copy()
            data[self.pattern.diagonal] += damping
            return self._factor_of(data)
        if known := [factor for data, factor in self.pattern.recent if data is self.data]:
            return known[0]
        factor = self._factor_of(self.data)
        if self.pattern.analysis.cost + _ENTRY_COST * len(self.data) < _MOST_KEPT:
            self.pattern.recent.append((self.data, factor))
        return factor

    def _factor_of(self, data: Array) -> Factor | None:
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
        self.log_det_se = base.log_det_se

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
