"""Expectation propagation's step for one site: a Gaussian stand-in for each row that matches its moments.

Arrays have their rows on the last axis: vectors are (k, rows) and matrices (k, k, rows).
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from pymc_laplace.support import elementary
from pymc_laplace.support.arrays import Array, blocks

ORDERS = {1: 7, 2: 5, 3: 4}
"""Nodes along each of so many dimensions, unless a row asks for more: at most 64 in all."""
_ORDERS_BY_ROUGHNESS = ((1e-4, 5), (1e-3, 7), (8e-3, 11), (np.inf, 21))
"""A row's variance of its ratio, and an order that suffices below it. The check measures what that leaves."""
_CACHE_ELEMENTS = 2**15
"""Rows are taken in blocks that stay in cache."""
_LEAST_LOG_RATIO = -700
"""Its exponential is still a normal float."""
_SHRINKAGE = 1e-3
"""Of a tilted covariance towards the identity, so that one sweep sharpens a row at most 1,000 times."""
_FLOOR_SHARE, _LEAST_VARIANCE, _JITTER = 1e-9, 1e-200, 1e-6
"""Added to a row's variances: a share of the site's mean, a constant in case that is 0, and a share of their own."""


@cache
def hermite_rule(order: int, dimensions: int = 1) -> tuple[Array, Array]:
    """Nodes (dimensions, count) and weights for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    index = np.array(list(itertools.product(range(order), repeat=dimensions))).T
    return nodes[index], (weights / weights.sum())[index].prod(axis=0)


@dataclass(frozen=True)
class StandIn:
    """slope · (η - centre) - ½ (η - centre)ᵀ precision (η - centre), for each row."""

    centre: Array
    slope: Array
    precision: Array

    def slope_at(self, predictors: Array) -> Array:
        return self.slope - _apply(self.precision, predictors - self.centre)

    def towards(self, other: StandIn, share: float) -> StandIn:
        slope = (1 - share) * self.slope_at(other.centre) + share * other.slope
        return StandIn(other.centre, slope, (1 - share) * self.precision + share * other.precision)


@dataclass(frozen=True)
class Tilt:
    """Each row's exact term over its stand-in, under the current Gaussian, at the nodes of a Hermite rule."""

    order: int
    whitener: Array
    """ξ = whitener (η - mean) is standard normal."""
    ratios: Array
    """(nodes, rows), each row with expectation 1."""
    log_mass: Array
    """For each row, the log of the expectation that was divided out."""
    shift: Array
    """The mean of ξ under the tilt."""
    mismatch: float
    """Roughly the sum of the rows' KL divergences from their tilted moments."""
    matched: StandIn

    def slopes(self, shift: Array) -> Array:
        """Those in the predictors that would move each row's ξ so far."""
        return np.einsum("jin,jn->in", self.whitener, shift)


def tilt(term: Callable[[Array], Array], stand_in: StandIn, mean: Array, covariance: Array, order: int) -> Tilt:
    width = len(mean)
    nodes, weights = hermite_rule(order, width)
    root = _cholesky(covariance)
    slope = _apply(_transposed(root), stand_in.slope_at(mean))
    precision = _product(_transposed(root), _product(stand_in.precision, root))
    squares = (nodes[:, None] * nodes).reshape(width**2, -1)
    powers = np.vstack([np.ones(len(weights)), nodes, squares])
    exact = term(powers[: 1 + width].T @ np.concatenate([mean[:, None], root], axis=1))
    coefficients = np.vstack([-slope, precision.reshape(width**2, -1) / 2])
    ratios, moments, peak = (np.empty((*lines, len(mean.T))) for lines in ([len(weights)], [len(powers)], []))
    for rows in blocks(len(peak), _CACHE_ELEMENTS // len(weights)):
        logs = powers[1:].T @ coefficients[:, rows]
        logs += exact[:, rows]
        peak[rows] = np.fmax.reduce(logs, axis=0)
        logs -= peak[rows]
        own = elementary.exp(np.fmax(logs, _LEAST_LOG_RATIO, out=logs))
        moments[:, rows] = (powers * weights) @ own
        np.divide(own, moments[0, rows], out=ratios[:, rows])
    shift = moments[1 : 1 + width] / moments[0]
    spread = (moments[1 + width :] / moments[0]).reshape(width, width, -1) - shift[:, None] * shift
    identity = np.eye(width)[:, :, None]
    tilted_precision = _inverse(spread + _SHRINKAGE * (identity - spread))
    whitener = _inverse(root)
    matched = StandIn(
        mean,
        _apply(_transposed(whitener), slope + _apply(tilted_precision, shift)),
        _product(_transposed(whitener), _product(precision + tilted_precision - identity, whitener)),
    )
    mismatch = float((shift**2).sum() / 2 + ((spread - identity) ** 2).sum() / 4)
    return Tilt(order, whitener, ratios, peak + np.log(moments[0]), shift, mismatch, matched)


def first_order(width: int) -> int:
    return ORDERS[width]


def order_for(found: Tilt) -> int:
    """Enough nodes for the rows whose terms differ most from a Gaussian across their predictor's range."""
    width, rows = found.shift.shape
    if width > 1:
        return ORDERS[width]
    roughness = np.quantile(hermite_rule(found.order)[1] @ (found.ratios - 1) ** 2, 1 - 0.5 / max(rows**0.5, 1))
    return next(order for limit, order in _ORDERS_BY_ROUGHNESS if not roughness >= limit)


def finer_order(order: int) -> int:
    return order + (order + 1) // 2


@cache
def hermite_basis(terms: int, order: int) -> Array:
    """The first orthonormal Hermite polynomials at a rule's nodes."""
    values = np.polynomial.hermite_e.hermevander(hermite_rule(order)[0][0], terms - 1).T
    return values / np.sqrt(np.cumprod(np.maximum(np.arange(terms), 1.0)))[:, None]


def hermite_coefficients(found: Tilt) -> Array:
    """Of each row's ratio, where there is one predictor: (degrees, rows)."""
    return (hermite_basis(found.order, found.order) * hermite_rule(found.order)[1]) @ found.ratios


def third_cumulants(found: Tilt) -> Array:
    """Of each row's whitened predictors under its tilt: (k, k, k, rows)."""
    width = len(found.shift)
    nodes, weights = hermite_rule(found.order, width)
    linear = np.einsum("ab,cq->abcq", np.eye(width), nodes)
    cubes = np.einsum("aq,bq,cq->abcq", nodes, nodes, nodes)
    return ((cubes - linear - linear.swapaxes(0, 2) - linear.swapaxes(1, 2)) * weights) @ found.ratios


def _transposed(matrices: Array) -> Array:
    return matrices.swapaxes(0, 1)


def _apply(matrices: Array, vectors: Array) -> Array:
    return matrices[0] * vectors if len(vectors) == 1 else np.einsum("ijn,jn->in", matrices, vectors)


def _product(left: Array, right: Array) -> Array:
    return left * right if len(left) == 1 else np.einsum("ijn,jkn->ikn", left, right)


def _inverse(matrices: Array) -> Array:
    return 1 / matrices if len(matrices) == 1 else np.linalg.inv(matrices.T).T


def _cholesky(covariance: Array) -> Array:
    """With a floor, since a row's predictors may be constant or collinear."""
    variances = np.abs(np.einsum("iin->in", covariance))
    floor = _FLOOR_SHARE * variances.mean(axis=1, keepdims=True) + _LEAST_VARIANCE
    if len(covariance) == 1:
        return np.sqrt(variances + floor)[None]
    padded = covariance + np.eye(len(covariance))[:, :, None] * (_JITTER * variances + floor)
    return np.moveaxis(np.linalg.cholesky(np.moveaxis(padded, -1, 0)), 0, -1)
