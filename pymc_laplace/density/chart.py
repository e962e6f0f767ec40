"""Coordinates for the hyperparameters in which their density has a mode.

PyMC's packed Cholesky factor is a funnel: a row's entries shrink with its sd. So each row is charted by its log sd
and the Fisher transforms of its partial correlations. Other coordinates stay as they are.
"""

import math

import numpy as np

from pymc_laplace.density.space import Space
from pymc_laplace.support.arrays import Array


class Chart:
    """Points are rows, or one vector. `is_scale` marks the coordinates that are logarithms of a scale."""

    def __init__(self, space: Space) -> None:
        self.is_scale, self._rows = np.zeros(space.size, bool), list[slice]()
        for variable, span in space.spans.items():
            self.is_scale[span] = variable.transform_name == "log"
            if variable.transform_name == "cholesky-cov-packed":
                lengths = range(1, math.isqrt(2 * variable.size) + 1)
                self._rows += [slice(span.start + math.comb(n, 2), span.start + math.comb(n + 1, 2)) for n in lengths]
        self.is_scale[[row.stop - 1 for row in self._rows]] = True
        self.is_plain = np.ones(space.size, bool)
        """Marks the coordinates that are the model's own."""
        for row in self._rows:
            self.is_plain[row] = False

    def to_model(self, points: Array) -> Array:
        values = points.copy()
        for row in self._rows:
            norms = _log_norms(points[..., row])
            values[..., row] = np.exp(norms) * np.tanh(points[..., row])
            values[..., row.stop - 1] = norms[..., -1]
        return values

    def log_jacobian(self, points: Array) -> Array:
        """That of `to_model`."""
        parts = (_log_norms(points[..., row])[..., :-1].sum(axis=-1) for row in self._rows)
        return sum(parts, np.zeros(points.shape[:-1]))

    def from_model(self, values: Array) -> Array:
        points = values.copy()
        for row in self._rows:
            norm = np.exp(values[..., row.stop - 1])
            for column in reversed(range(row.start, row.stop - 1)):
                points[..., column] = np.arcsinh(values[..., column] / norm)
                norm = np.hypot(norm, values[..., column])
            points[..., row.stop - 1] = np.log(norm)
        return points


def _log_norms(row: Array) -> Array:
    """From a charted row, the log length of the Cholesky row's entries from each one onwards."""
    log_cosh = np.logaddexp(row[..., :-1], -row[..., :-1]) - np.log(2)
    return np.concatenate([row[..., -1:], -log_cosh], axis=-1).cumsum(axis=-1)
