"""What the methods need from a precision matrix H."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from pymc_laplace.support.arrays import Array

SINGULAR = 1e-14
"""A pivot below this share of its diagonal entry is rounding error."""


class Factor(ABC):
    """A root F of the covariance: F Fᵀ = H⁻¹."""

    size: int
    log_det: float
    """ln det H."""
    log_det_se = 0.0
    """Its standard error, where it had to be estimated."""

    @abstractmethod
    def root(self, noise: Array) -> Array:
        """F times each row: standard normal rows become draws from N(0, H⁻¹)."""

    @abstractmethod
    def unroot(self, deviations: Array) -> Array:
        """F⁻¹ times each row: the noise that `root` maps to it."""

    @abstractmethod
    def whiten(self, gradients: Array) -> Array:
        """Fᵀ times each row."""

    @abstractmethod
    def entries(self, rows: Array, cols: Array) -> Array:
        """Entries of H⁻¹ at places where H has one."""

    def solve(self, gradients: Array) -> Array:
        return self.root(self.whiten(np.atleast_2d(gradients))).reshape(gradients.shape)

    @cached_property
    def variances(self) -> Array:
        index = np.arange(self.size)
        return self.entries(index, index)


class Precision(Protocol):
    """A symmetric matrix that may or may not be positive definite."""

    def diagonal(self) -> Array: ...

    def factor(self, damping: Array | None = None) -> Factor | None:
        """The factor of H + diag(damping), or None unless that is positive definite."""

    def times(self, vector: Array) -> Array: ...

    def dense(self) -> Array: ...

    def parts(self) -> tuple[sparse.coo_array, Array, Array]:
        """S, U and K such that H = S + Uᵀ K U, with S sparse and U a few rows."""
