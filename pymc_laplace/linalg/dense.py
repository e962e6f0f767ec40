"""Dense precision, factorised by LAPACK."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from pymc_laplace.arrays import Array
from pymc_laplace.linalg.base import SINGULAR, Factor


class DenseFactor(Factor):
    """F = L⁻ᵀ, where H = L Lᵀ."""

    def __init__(self, lower: Array) -> None:
        self.lower, self.size = lower, len(lower)
        self.log_det = 2 * float(np.log(lower.diagonal()).sum())

    @cached_property
    def _inverse(self) -> Array:
        return lapack.dtrtri(self.lower, lower=True)[0]

    @cached_property
    def covariance(self) -> Array:
        return self._inverse.T @ self._inverse

    @cached_property
    def variances(self) -> Array:
        return np.einsum("ij,ij->j", self._inverse, self._inverse)

    def root(self, noise: Array) -> Array:
        return self._solve(noise, transposed=True) if self._by_substitution(noise) else noise @ self._inverse

    def whiten(self, gradients: Array) -> Array:
        return (
            self._solve(gradients, transposed=False)
            if self._by_substitution(gradients)
            else gradients @ self._inverse.T
        )

    def _by_substitution(self, rows: Array) -> bool:
        return len(rows) == 1 or self.size > 500

    def _solve(self, rows: Array, transposed: bool) -> Array:
        if len(rows) == 1:
            return blas.dtrsv(self.lower, rows[0], lower=True, trans=transposed)[None]
        return blas.dtrsm(1.0, self.lower, rows.T, lower=True, trans_a=transposed).T

    def entries(self, rows: Array, cols: Array) -> Array:
        return self.covariance[rows, cols]


def cholesky(matrix: Array) -> DenseFactor | None:
    """None unless `matrix` is positive definite."""
    lower, failure = lapack.dpotrf(matrix.T, lower=True)
    return None if failure or not (lower.diagonal() ** 2 > SINGULAR * matrix.diagonal()).all() else DenseFactor(lower)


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
