"""Dense precision, factorised by LAPACK."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from pymc_laplace.linalg.base import SINGULAR, Factor
from pymc_laplace.support.arrays import Array, blocks
from pymc_laplace.support.waiting import interruptibly

_BLOCK = 96
_ENTRY_COST, _PRODUCTS_PER_UNIT = 10, 80
"""Rough allowances for the passes over a matrix, and for LAPACK's n³ / 6 products."""


_EIGH_COST = 10
"""In Cholesky factorisations."""


class DenseFactor(Factor):
    """F = L⁻ᵀ, where H = L Lᵀ.

    NumPy and SciPy each bring a pool of BLAS threads, and alternating between the two is many times slower than
    either. So all large products go through NumPy, whose lack of a triangular solve a block substitution fills.
    """

    def __init__(self, lower: Array) -> None:
        self.lower, self.size = lower, len(lower)
        self.log_det = 2 * float(np.log(lower.diagonal()).sum())

    @cached_property
    def _blocks(self) -> list[tuple[slice, Array]]:
        return [(span, lapack.dtrtri(self.lower[span, span], lower=True)[0]) for span in blocks(self.size, _BLOCK)]

    @cached_property
    def inverse(self) -> Array:
        """L⁻¹."""
        inverse = np.zeros_like(self.lower)
        for span, corner in self._blocks:
            inverse[span, span] = corner
            inverse[span, : span.start] = -corner @ (
                self.lower[span, : span.start] @ inverse[: span.start, : span.start]
            )
        return inverse

    @cached_property
    def covariance(self) -> Array:
        inverse = self.inverse
        return interruptibly(dense_work(self.size), lambda: inverse.T @ inverse)

    @cached_property
    def variances(self) -> Array:
        return np.einsum("ij,ij->j", self.inverse, self.inverse)

    def root(self, noise: Array) -> Array:
        if 0 < self.size <= _BLOCK:
            return noise @ self._blocks[0][1]
        result = np.empty_like(noise)
        for span, corner in reversed(self._blocks):
            result[:, span] = (noise[:, span] - result[:, span.stop :] @ self.lower[span.stop :, span]) @ corner
        return result

    def unroot(self, deviations: Array) -> Array:
        return deviations @ self.lower

    def whiten(self, gradients: Array) -> Array:
        if 0 < self.size <= _BLOCK:
            return gradients @ self._blocks[0][1].T
        result = np.empty_like(gradients)
        for span, corner in self._blocks:
            result[:, span] = (
                gradients[:, span] - result[:, : span.start] @ self.lower[span, : span.start].T
            ) @ corner.T
        return result

    def entries(self, rows: Array, cols: Array) -> Array:
        return self.covariance[rows, cols]


def lower_inverse(lower: Array) -> Array:
    return lapack.dtrtri(lower, lower=True)[0] if len(lower) <= _BLOCK else DenseFactor(lower).inverse


def cholesky(matrix: Array) -> DenseFactor | None:
    """None unless the symmetric `matrix` is positive definite."""
    try:
        by_columns = matrix.T if matrix.flags.c_contiguous else matrix
        lower = interruptibly(dense_work(len(matrix)), lambda: np.linalg.cholesky(by_columns))
    except np.linalg.LinAlgError:
        return None
    return DenseFactor(lower) if (lower.diagonal() ** 2 > SINGULAR * matrix.diagonal()).all() else None


def spectrum(matrix: Array) -> tuple[Array, Array]:
    """`np.linalg.eigh`, for a matrix that may be large."""
    return interruptibly(_EIGH_COST * dense_work(len(matrix)), lambda: np.linalg.eigh(matrix))


@dataclass(frozen=True)
class DensePrecision:
    matrix: Array

    def diagonal(self) -> Array:
        return self.matrix.diagonal()

    def factor(self, damping: Array | None = None) -> DenseFactor | None:
        return cholesky(self.matrix if damping is None else self.matrix + np.diag(damping))

    def times(self, vector: Array) -> Array:
        return self.matrix @ vector

    def dense(self) -> Array:
        return self.matrix

    def parts(self) -> tuple[sparse.coo_array, Array, Array]:
        return sparse.coo_array(self.matrix), np.zeros((0, len(self.matrix))), np.zeros((0, 0))


def dense_work(size: int) -> float:
    """Of assembling and factorising a matrix, in about nanoseconds."""
    return size**2 * (_ENTRY_COST + size / _PRODUCTS_PER_UNIT)
