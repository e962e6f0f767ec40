"""The hyperparameters' log posterior, interpolated between nodes.

It is the exact prior, plus a smooth trend for the marginal likelihood (`trend`), plus a radial basis interpolant of
what those miss. Both are fitted in coordinates in which the likelihood is simple (`Warp`).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pymc_laplace.methods.nested.marginal import HyperNode
from pymc_laplace.methods.nested.peak import Peak
from pymc_laplace.methods.nested.radial import Interpolant, distances
from pymc_laplace.methods.nested.trend import Trend
from pymc_laplace.support.arrays import LARGEST_EXPONENT, Array, blocks

DEEP = 7.5
"""A fall in log density beyond which the mass is negligible: about the exempt mass, under an exponential tail."""
_NEAR_ZERO = -2.0
"""A scale whose logarithm can fall by so much, to a seventh, counts as having a plateau towards zero."""
_LOW_KNEE, _HIGH_KNEE = 0.05, 10.0
"""Far enough below and above the peak for the bulk to be on a log scale and on a linear one."""
_FLOOR, _DEEPEST = 10.0, 100.0
"""Falls beyond the first, plus 1 for each dimension, are compressed, and holes count as the second more."""
_STEEPEST_RISE, _REACH = 3.0, 1.5
"""A Gaussian's slope 3 sds out; and how far from all nodes, beyond a typical draw's length, the fit is trusted."""
_CACHE_ELEMENTS, _FEWEST_IN_BLOCK = 2**16, 200
"""Distances are taken in blocks that stay in cache, yet repay their calls."""
_COST_PER_NODE = 15.0
"""A rough allowance for one point's distance to a node and its basis function."""


@dataclass(frozen=True)
class Warp:
    """Each scale's `power` is linear below its knee, and logarithmic above. At the peak the slope is 1.

    Near zero a likelihood is smooth in a scale itself, and flat in its logarithm. Where variances trade off, its
    ridge is straight in their squares. A scale that the data keep away from zero is smoother in its logarithm.
    """

    peak: Peak
    knees: Array
    power: int = 1

    def offsets(self, hyper: Array) -> Array:
        offset, knees = hyper - self.peak.centre, self.knees
        raised = np.exp(np.minimum(self.power * offset, LARGEST_EXPONENT))
        bent = np.hypot(1, knees) * (np.arcsinh(raised / knees) - np.arcsinh(1 / knees)) / self.power
        return np.where(self.peak.marginal.model.is_scale, bent, offset)

    def __call__(self, hyper: Array) -> Array:
        return self.offsets(hyper) @ self.peak.whitener.T


class Surrogate:
    """`holes` are places where the density is zero."""

    def __init__(self, peak: Peak, nodes: list[HyperNode], holes: list[Array]) -> None:
        self._peak, self._model, self.size = peak, peak.marginal.model, len(peak.centre)
        known, heights = np.array([node.hyper for node in nodes]), np.array([node.logp for node in nodes])
        hyper, self._top = np.vstack([known, *holes]), heights.max()
        has_plateau = (known - peak.centre)[heights > self._top - DEEP].min(axis=0) < _NEAR_ZERO
        self._by_scales = Warp(peak, np.where(has_plateau, 1.0, _LOW_KNEE))
        may_trade_off = self._model.is_scale.sum() > 1
        warps = [self._by_scales, *[Warp(peak, np.full(self.size, _HIGH_KNEE), 2)] * int(may_trade_off)]
        priors = self._model.hyper_prior(hyper)
        self._priors = np.where(np.arange(len(hyper)) < len(known), priors, np.inf)
        likelihood = np.nan_to_num(heights - self._top - priors[: len(known)], posinf=0)
        fitted = [(Trend(warp.offsets(known) / peak.sd, likelihood, self._top - heights), warp) for warp in warps]
        self._likelihood, self.warp = min(fitted, key=lambda pair: pair[0].misfit)
        self.places, self._logp = self.warp(hyper), self._flattened(np.append(heights, [-np.inf] * len(holes)))
        self._rest = Interpolant(self.places, self._logp - self._trend(hyper, priors), degree=1)
        self._lowest = hyper.min(axis=0)
        self.cost = _COST_PER_NODE * len(hyper)

    def _flattened(self, logp: Array) -> Array:
        """A cliff would make the interpolant ring, so depths that cannot matter are compressed."""
        floor = self._top - _FLOOR - self.size
        return np.where(logp > floor, logp, floor - 2 * np.log1p(np.fmin(np.abs(floor - logp), _DEEPEST) / 2))

    def _trend(self, hyper: Array, prior: Array) -> Array:
        likelihood = self._likelihood(self.warp.offsets(hyper) / self._peak.sd)
        return self._flattened(self._top + likelihood + prior)

    def on_both_scales(self, hyper: Array) -> Array:
        """The hyperparameters, and beside them the scales themselves."""
        return np.hstack([hyper, np.exp(np.minimum(hyper[:, self._model.is_scale], LARGEST_EXPONENT))])

    def interpolator(self, nodes: list[HyperNode], values: Array) -> tuple[Callable[[Array], Array], Array]:
        """Features and their coefficients for the latent block's moments, which are smooth in the scales themselves."""
        degree = 2 if len(nodes) >= (self.size + 1) * (self.size + 2) else 1
        fitted = Interpolant(self._by_scales(np.array([node.hyper for node in nodes])), values, degree)
        return lambda hyper: fitted.features(self._by_scales(hyper)), fitted.coefficients

    def nearest(self, nodes: list[HyperNode], hyper: Array) -> Array:
        places, centre, whitener = np.array([node.hyper for node in nodes]), self._peak.centre, self._peak.whitener.T
        return distances((hyper - centre) @ whitener, (places - centre) @ whitener).argmin(axis=1)

    def logp(self, points: Array) -> Array:
        """Far from all nodes, it may not rise much above the nearest one, and then it falls."""
        parts = blocks(len(points), max(_FEWEST_IN_BLOCK, _CACHE_ELEMENTS // len(self.places)))
        warped, prior, reach = self.warp(points), self._model.hyper_prior(points), _REACH + np.sqrt(self.size)
        closest, gap, rest = map(np.concatenate, zip(*(self._around(warped[part]) for part in parts), strict=True))
        rise = 1 + _STEEPEST_RISE * np.minimum(gap, reach) + np.fmax(prior - self._priors[closest], 0)
        value = np.minimum(self._fitted(points, prior, rest), self._logp[closest] + rise)
        return value - reach * np.maximum(gap - reach, 0)

    def unguarded(self, points: Array, prior: Array) -> Array:
        """The fit as it extrapolates, given the points' log prior."""
        return self._fitted(points, prior, self._rest(self.warp(points)))

    def _around(self, warped: Array) -> tuple[Array, Array, Array]:
        """The nearest node, the distance to it, and the interpolant."""
        lengths = distances(warped, self.places)
        closest = lengths.argmin(axis=1)
        return closest, lengths[np.arange(len(warped)), closest], self._rest(warped, lengths)

    def _fitted(self, points: Array, prior: Array, rest: Array) -> Array:
        value = self._trend(points, prior) + rest
        # A plateau has no length in these coordinates, so beyond its last node the floor must fall.
        beyond = np.maximum(self._lowest - points, 0)[:, self._model.is_scale].sum(axis=1)
        value -= beyond * (value < self._top - _FLOOR)
        # The best node lies within about half an sd of the peak along each axis.
        return np.minimum(np.where(np.isnan(value), -np.inf, value), self._top + 1 + self.size / 8)
