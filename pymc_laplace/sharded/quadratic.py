"""A quadratic in the coefficients, which stands in for the rows that stay on the workers.

Its curvature is theirs at the mean of some draws. Its slope and height are their averages over those draws, which
mends the means to first order, as for the corrected Gaussian.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pymc_laplace.linalg.dense import cholesky, spectrum
from pymc_laplace.sharded.summary import Sums
from pymc_laplace.support.arrays import Array

_CANCELLED, _RIDGE = 1e-10, 1e-8
"""Shares of an entry: what rounding leaves where all its rows were taken out, and of a direction that is flat."""
_DENSE = 0.3
"""The share of entries from which a matrix product beats a sum over them."""


@dataclass(frozen=True)
class Quadratic:
    centre: Array
    height: float
    slope: Array
    precision: Array
    residuals: Array
    slope_residuals: Array
    """What it misses of the log likelihood and of its gradient, at the draws."""

    @classmethod
    def of(cls, points: Array, every: Sums, kept: Sums) -> Quadratic:
        """For `every` row but the `kept` ones."""
        centre, whole = points.mean(axis=0), every.precision.toarray()
        precision = whole - kept.precision.toarray()
        precision[np.abs(precision) < _CANCELLED * np.abs(whole)] = 0
        precision, offsets, slopes = _semidefinite(precision), points - centre, every.slopes - kept.slopes
        slope, pulls = slopes.mean(axis=0), offsets @ precision
        heights = every.logp - kept.logp - offsets @ slope + (offsets * pulls).sum(axis=1) / 2
        return cls(centre, heights.mean(), slope, precision, heights - heights.mean(), slopes + pulls - slope)

    def __call__(self, points: Array) -> Array:
        offsets = points - self.centre
        return self.height + ((self.slope - offsets @ self.precision / 2) * offsets).sum(axis=1)

    def graph(self, point: Any) -> Any:
        offset, (rows, cols) = point - self.centre, np.nonzero(self.precision)
        if len(rows) > _DENSE * self.precision.size:
            square = pt.sum(offset * pt.dot(self.precision, offset))
        else:
            rows, cols = rows[rows <= cols], cols[rows <= cols]
            square = pt.sum(self.precision[rows, cols] * (1 + (rows < cols)) * offset[rows] * offset[cols])
        return np.float64(self.height) + pt.sum(self.slope * offset) - square / 2


def _semidefinite(precision: Array) -> Array:
    """Far from the mode, the curvature may have the wrong sign in some direction, along which a fit would run off."""
    scale = np.sqrt(np.abs(precision).diagonal()) + (precision.diagonal() == 0)
    unit = precision / scale / scale[:, None]
    if cholesky(unit + _RIDGE * np.eye(len(unit))):
        return precision
    values, vectors = spectrum(unit)
    return (vectors * np.abs(values)) @ vectors.T * scale * scale[:, None]
