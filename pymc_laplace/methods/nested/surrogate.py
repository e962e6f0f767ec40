"""The hyperparameters' log posterior, interpolated between nodes.

It is the exact prior, plus a smooth trend for the marginal likelihood (a spline in each hyperparameter and a
product for each pair), plus a radial basis interpolant of what those miss.
"""

from collections.abc import Callable

import numpy as np
import scipy  # its submodules load on first use

from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.support.arrays import Array

_KNOT_QUANTILES = np.array([0.0, 0.04, 0.15, 0.35, 0.65, 0.85, 0.96, 1.0])
_RIDGE = 1e-5
DEEP = 7.5
"""A fall in log density beyond which the mass is negligible."""
_NEAR_ZERO, _LOW_KNEE = -2.0, 0.05


class Surrogate:
    """`holes` are places where the density is zero."""

    def __init__(self, peak: Peak, nodes: list[HyperNode], holes: list[Array]) -> None:
        self._model, self._centre, self.size = peak.marginal.model, peak.centre, len(peak.centre)
        self._whitener, self._sd = np.linalg.inv(peak.root), np.linalg.norm(peak.root, axis=1)
        hyper = np.array([node.hyper for node in nodes] + holes)
        logp = np.array([node.logp for node in nodes] + [-np.inf] * len(holes))
        self._top = logp.max()
        has_plateau = (hyper - peak.centre)[logp > self._top - DEEP].min(axis=0) < _NEAR_ZERO
        self._knee = np.where(has_plateau, 1.0, _LOW_KNEE)
        self._white, self.places, self._logp = self._whiten(hyper), self.warp(hyper), self._flattened(logp)
        self._fit_trend(hyper[: len(nodes)], logp[: len(nodes)])
        self._rest = self._interpolant(hyper, self._logp - self._trend(hyper), 1)
        self.cost = 15.0 * len(hyper)

    def _flattened(self, logp: Array) -> Array:
        """A cliff would make the interpolant ring, so depths that cannot matter are compressed."""
        floor = self._top - 10 - self.size
        return np.where(logp > floor, logp, floor - 2 * np.log1p(np.fmin(np.abs(floor - logp), 100) / 2))

    def _whiten(self, hyper: Array) -> Array:
        return (hyper - self._centre) @ self._whitener.T

    def _bend(self, hyper: Array) -> Array:
        """Near zero a likelihood is smooth in a scale itself, and flat in its logarithm.

        A scale that the data keep away from zero is smoother in its logarithm, so its knee lies far below the peak.
        """
        offset, knee = hyper - self._centre, self._knee
        bent = np.hypot(1, knee) * (np.arcsinh(np.exp(np.minimum(offset, 300)) / knee) - np.arcsinh(1 / knee))
        return np.where(self._model.is_scale, bent, offset)

    def warp(self, hyper: Array) -> Array:
        return self._bend(hyper) @ self._whitener.T

    def on_both_scales(self, hyper: Array) -> Array:
        """The hyperparameters, and beside them the scales themselves."""
        return np.hstack([hyper, np.exp(np.minimum(hyper[:, self._model.is_scale], 300))])

    def _splines(self, scores: Array) -> Array:
        """A cubic spline basis for each hyperparameter, side by side."""
        gaps = scores[..., None] - self._knots.T[:, 1:-1]
        return (np.abs(gaps) * gaps**2).reshape(len(scores), -1)

    def _fit_trend(self, hyper: Array, logp: Array) -> None:
        scores, pairs = self._bend(hyper) / self._sd, np.triu_indices(self.size)
        self._knots = np.array([np.quantile(np.unique(column.round(1)), _KNOT_QUANTILES) for column in scores.T]).T
        splines = self._splines(scores)
        features = np.column_stack([np.ones(len(scores)), scores, scores[:, pairs[0]] * scores[:, pairs[1]], splines])
        weights = 1 / (1 + ((self._top - logp) / (2 + self.size / 2)) ** 3)
        likelihood = np.nan_to_num(logp - self._top - self._model.hyper_prior(hyper), posinf=0)
        penalty = np.where(np.arange(features.shape[1]) < features.shape[1] - splines.shape[1], _RIDGE, 0.01)
        weighted = features.T * weights**2
        fitted = np.linalg.solve(weighted @ features + np.diag(penalty), weighted @ likelihood)
        self._constant, self._linear, products, self._wiggles = np.split(
            fitted, np.cumsum([1, self.size, len(pairs[0])])
        )
        self._quadratic = np.zeros((self.size, self.size))
        self._quadratic[pairs] = products

    def _trend(self, hyper: Array) -> Array:
        """Beyond the range of the nodes, the likelihood only falls."""
        raw = self._bend(hyper) / self._sd
        scores = np.clip(raw, self._knots[0], self._knots[-1])
        likelihood = self._constant + ((self._linear + scores @ self._quadratic) * scores - np.abs(raw - scores)).sum(
            axis=1
        )
        likelihood += self._splines(scores) @ self._wiggles
        return self._flattened(self._top + likelihood + self._model.hyper_prior(hyper))

    def _interpolant(self, hyper: Array, values: Array, degree: int) -> Callable[[Array], Array]:
        fitted = scipy.interpolate.RBFInterpolator(
            self.warp(hyper), values, kernel="cubic", degree=degree, smoothing=1e-4
        )
        return lambda points: fitted(self.warp(points))

    def interpolator(self, nodes: list[HyperNode], values: Array) -> Callable[[Array], Array]:
        degree = 2 if len(nodes) >= (self.size + 1) * (self.size + 2) else 1
        return self._interpolant(np.array([node.hyper for node in nodes]), values, degree)

    def nearest(self, nodes: list[HyperNode], hyper: Array) -> Array:
        places = self._whiten(np.array([node.hyper for node in nodes]))
        return scipy.spatial.distance.cdist(self._whiten(hyper), places, "sqeuclidean").argmin(axis=1)

    def logp(self, points: Array) -> Array:
        """Far from all nodes, it may not rise much above the nearest one, and then it falls."""
        distances = scipy.spatial.distance.cdist(self._whiten(points), self._white, "sqeuclidean")
        closest = distances.argmin(axis=1)
        gap, reach = np.sqrt(distances[np.arange(len(points)), closest]), 1.5 + np.sqrt(self.size)
        ceiling = np.minimum(self._logp[closest] + 1 + 3 * np.minimum(gap, reach), self._top + 1 + self.size / 8)
        value = np.minimum(self._trend(points) + self._rest(points), ceiling) - reach * np.maximum(gap - reach, 0)
        return np.where(np.isnan(value), -np.inf, value)
