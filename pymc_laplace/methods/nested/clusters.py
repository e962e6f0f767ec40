"""The correction for rows that share a group effect.

Expectation propagation treats the rows' departures from the Gaussian as independent. Within a small cluster
they are not. So each cluster's own effects are integrated by quadrature, with every row's ratio averaged over
the rest of its predictor by Mehler's formula (compare Cseke and Heskes 2011, JMLR 12). For one grouping factor
this is exact, given the fixed effects.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pymc_laplace.linalg.base import Factor
from pymc_laplace.linalg.design import Design, Values
from pymc_laplace.methods.nested.sites import (
    ORDERS,
    Tilt,
    hermite_basis,
    hermite_coefficients,
    hermite_rule,
    third_cumulants,
)
from pymc_laplace.support import elementary
from pymc_laplace.support.arrays import Array

_MOST_TERMS = 7
"""Of Mehler's series for a cluster with several effects, whose rule integrates no higher degree well."""
_LEAST_RATIO, _LEAST_RATIO_OF_SEVERAL = 1e-6, 1e-3
"""A truncated series can turn negative. The floor is higher for several effects, whose series is cut sooner."""
_LEAST_VARIANCE = 1e-12
"""It keeps the skewness finite where all of a cluster's mass is on one node."""
_WORTH_SPARSE = 1e6
"""So many values repay building a sparse matrix. It affects only speed."""


@dataclass(frozen=True)
class Correction:
    log_mass: float
    slopes: list[Array]
    """For each site, the mean gradient of the log ratio in its predictors; H⁻¹ Jᵀ times it shifts the mean."""
    stretch: Array
    """Each latent sd's ratio to the Gaussian's."""
    skew: Array


class Effect(NamedTuple):
    """One site's rows under one grouping factor: the columns of each row's own effects, and their covariance and
    correlation with its whitened predictor. All have the shape (effects, rows)."""

    cols: Array
    covariance: Array
    correlation: Array


def effects_of(design: Design, found: Tilt, covariances: Values, factor: Factor) -> list[Effect]:
    """The factors whose clusters are integrated by quadrature."""
    effects = []
    for lines in design.factors:
        cols = np.array([design.block_cols[0][block][line] for block, line in lines])
        if cols.max() < factor.size and len(lines) in ORDERS:
            covariance = np.array([covariances[0][block][0, line] for block, line in lines]) * found.whitener[0]
            effects.append(Effect(cols, covariance, np.clip(covariance / np.sqrt(factor.variances[cols]), -1, 1)))
    return effects


@dataclass(frozen=True)
class _Member:
    """One site's rows under one grouping factor, at the nodes of the factor's rule: (nodes, rows)."""

    site: int
    labels: Array
    ratios: Array
    slopes: Array


def correct(
    designs: Sequence[Design], tilts: Sequence[Tilt], covariances: Sequence[Values], factor: Factor
) -> Correction:
    """`covariances` holds, for each site and block, the covariance of its parameters with the predictor."""
    log_mass, shifts = 0.0, [found.shift.copy() for found in tilts]
    stretch, skew = np.ones(factor.size), np.zeros(factor.size)
    for members, weights, cols, scores in _factors(designs, tilts, covariances, factor):
        log_product = sum(_by_label(elementary.log(member.ratios), member.labels, cols.shape[1]) for member in members)
        peak = np.max(log_product, axis=0)
        posterior = weights[:, None] * elementary.exp(log_product - peak)
        mass = posterior.sum(axis=0)
        posterior /= mass
        log_mass += float((peak + np.log(mass)).sum())
        for member in members:
            mean_slope = np.einsum("qn,qn->n", posterior.take(member.labels, axis=1), member.slopes / member.ratios)
            shifts[member.site] += mean_slope - tilts[member.site].shift
        means = (scores * posterior).sum(axis=1, keepdims=True)
        if len(cols) == 1:
            log_mass += _between_clusters(means[0, 0], factor)
        centred = scores - means
        weighted = centred**2 * posterior
        sd = np.sqrt(weighted.sum(axis=1) + _LEAST_VARIANCE)
        stretch[cols] *= sd
        skew[cols] += (weighted * centred).sum(axis=1) / sd**3
    for design, found, covariance in zip(designs, tilts, covariances, strict=True):
        skew += _skew_outside_clusters(design, found, covariance, factor)
    slopes = [found.slopes(shift) for found, shift in zip(tilts, shifts, strict=True)]
    return Correction(log_mass, slopes, stretch, skew)


def _between_clusters(shifts: Array, factor: Factor) -> float:
    """Clusters that all shift one way move the effects that they share, which raises the mass at second order."""
    slopes = shifts / np.sqrt(factor.variances)
    return float(slopes @ factor.solve(slopes) - shifts @ shifts) / 2


def _skew_outside_clusters(design: Design, found: Tilt, covariances: Values, factor: Factor) -> Array:
    """To first order, a parameter's third cumulant is the sum of its rows' along their correlation with it."""
    cumulants, third = third_cumulants(found), np.zeros(factor.size)
    for cols, covariance in zip(itertools.chain(*design.block_cols), itertools.chain(*covariances), strict=True):
        if design.width > 1:
            loading = np.einsum("abn,bwn->awn", found.whitener, covariance)
            parts = np.einsum("abcn,awn,bwn,cwn->wn", cumulants, loading, loading, loading)
        elif cols.shape[1] == 1:
            parts = covariance[0] ** 2 * covariance[0] @ (cumulants[0, 0, 0] * found.whitener[0, 0] ** 3)
        else:
            continue
        totals = parts.reshape(len(cols), cols.shape[1], -1).sum(axis=2)
        third += np.bincount(cols.ravel(), totals.ravel(), factor.size)[: factor.size]
    return third / factor.variances**1.5


def _by_label(values: Array, labels: Array, count: int) -> Array:
    return (
        values @ sparse.csr_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (len(labels), count))
        if values.size > _WORTH_SPARSE
        else np.array([np.bincount(labels, line, count) for line in values])
    )


def _factors(
    designs: Sequence[Design], tilts: Sequence[Tilt], covariances: Sequence[Values], factor: Factor
) -> Iterator[tuple[list[_Member], Array, Array, Array]]:
    """Members, the rule's weights, the clusters' columns (effects, clusters) and standard scores at the nodes.

    Factors with one effect for each cluster are pooled across sites, since a prior may be a site as well.
    """
    order = max((found.order for found in tilts), default=0)
    single = []
    for site, (design, found) in enumerate(zip(designs, tilts, strict=True)):
        effects = effects_of(design, found, covariances[site], factor)
        coefficients = hermite_coefficients(found) if effects else found.ratios[:0]
        for cols, covariance, correlation in effects:
            if len(cols) == 1:
                single.append(_Member(site, cols[0], *_smooth_along_one(coefficients, correlation[0], order)))
            else:
                yield _several_effects(site, coefficients, cols, covariance, factor)
    if single:
        nodes, weights = hermite_rule(order)
        yield single, weights, np.arange(factor.size)[None], nodes[:, :, None]


def _smooth_along_one(coefficients: Array, correlation: Array, order: int) -> tuple[Array, Array]:
    """Each row's ratio, and its slope in the row's own score, given the score of an effect."""
    terms = len(coefficients)
    damped, power = coefficients[1:].copy(), np.ones_like(correlation)
    for line in damped[1:]:
        power *= correlation
        line *= power
    basis = hermite_basis(terms, order)
    ratios = basis[1:].T @ damped
    ratios *= correlation
    ratios += 1
    return np.maximum(ratios, _LEAST_RATIO, out=ratios), (basis[:-1].T * np.sqrt(np.arange(1, terms))) @ damped


def _several_effects(
    site: int, coefficients: Array, cols: Array, covariance: Array, factor: Factor
) -> tuple[list[_Member], Array, Array, Array]:
    nodes, weights = hermite_rule(ORDERS[len(cols)], len(cols))
    _, first, labels = np.unique(cols[0], return_index=True, return_inverse=True)
    own = cols[:, first]
    left, right = np.broadcast_arrays(own.T[:, :, None], own.T[:, None, :])
    root = np.linalg.cholesky(factor.entries(left.ravel(), right.ravel()).reshape(left.shape))
    loading = np.einsum("nij,jn->in", np.linalg.inv(root)[labels], covariance)
    explained, projected = (loading**2).sum(axis=0), nodes.T @ loading
    lower, current = np.zeros_like(projected), np.ones_like(projected)
    ratios, slopes = current.copy(), lower.copy()
    for degree, coefficient in enumerate(coefficients[1:_MOST_TERMS], 1):
        slopes += np.sqrt(degree) * coefficient * current
        lower, current = current, (projected * current - np.sqrt(degree - 1) * explained * lower) / np.sqrt(degree)
        ratios += coefficient * current
    scores = np.einsum("gij,jq->iqg", root / np.linalg.norm(root, axis=2, keepdims=True), nodes)
    return [_Member(site, labels, np.maximum(ratios, _LEAST_RATIO_OF_SEVERAL), slopes)], weights, own, scores
