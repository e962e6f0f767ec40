"""A smooth trend for a log likelihood: a cubic spline in each hyperparameter, and a product for each pair."""

import numpy as np

from pymc_laplace.support.arrays import Array

_KNOT_QUANTILES = np.array([0.0, 0.04, 0.15, 0.35, 0.65, 0.85, 0.96, 1.0])
"""About 0.7 sd apart, for a Gaussian. The outer two bound the range."""
_RIDGE, _SPLINE_RIDGE = 1e-5, 0.01
"""The first only keeps the equations regular. The second holds the splines back until nodes call for them."""
_FALL_POWER = 3
"""A node's weight halves a little beyond a typical draw's fall, and then drops with this power of it."""


class Trend:
    """Fitted to `values` at standard `scores`. The further a node's density has fallen, the less it counts."""

    def __init__(self, scores: Array, values: Array, falls: Array) -> None:
        size = scores.shape[1]
        self._knots = np.array([np.quantile(np.unique(column.round(1)), _KNOT_QUANTILES) for column in scores.T]).T
        pairs, splines = np.triu_indices(size), self._splines(scores)
        polynomial = np.column_stack([np.ones(len(scores)), scores, scores[:, pairs[0]] * scores[:, pairs[1]]])
        features = np.hstack([polynomial, splines])
        weights = 1 / (1 + (falls / (2 + size / 2)) ** _FALL_POWER)
        penalty = np.repeat([_RIDGE, _SPLINE_RIDGE], [polynomial.shape[1], splines.shape[1]])
        weighted = features.T * weights**2
        fitted = np.linalg.solve(weighted @ features + np.diag(penalty), weighted @ values)
        self._constant, self._linear, products, self._wiggles = np.split(fitted, np.cumsum([1, size, len(pairs[0])]))
        self._quadratic = np.zeros((size, size))
        self._quadratic[pairs] = products
        self.misfit = float(np.sum((weights * (features @ fitted - values)) ** 2) + penalty @ fitted**2)

    def _splines(self, scores: Array) -> Array:
        gaps = scores[..., None] - self._knots.T[:, 1:-1]
        return (np.abs(gaps) * gaps**2).reshape(len(scores), -1)

    def __call__(self, scores: Array) -> Array:
        """Beyond the range of the nodes, it only falls."""
        inside = np.clip(scores, self._knots[0], self._knots[-1])
        polynomial = self._constant + ((self._linear + inside @ self._quadratic) * inside).sum(axis=1)
        return polynomial + self._splines(inside) @ self._wiggles - np.abs(scores - inside).sum(axis=1)
