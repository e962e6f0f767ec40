"""What the inner step neglects: dependence between the rows' departures from the Gaussian.

With εₙ each row's ratio less 1, the missing term of ln p(y | θ) is Σ E[εₙ εₘ] over pairs of rows, to second order.
If the εₙ have the Hermite coefficients cₙₖ, and two rows' predictors the correlation ρ, Mehler's formula gives
E[εₙ εₘ] = Σₖ cₙₖ cₘₖ ρᵏ. Expectation propagation has removed k = 1 and 2. One solve gives a row's correlations with
all others, so a sample of rows estimates the sum, with noise in proportion to the sum itself.
"""

from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.fit import Estimate
from pymc_laplace.methods.nested.clusters import Effect, effects_of
from pymc_laplace.methods.nested.conditional import Conditional
from pymc_laplace.methods.nested.propagation import Sweep
from pymc_laplace.methods.nested.sites import hermite_coefficients, third_cumulants
from pymc_laplace.support.arrays import TINY, Array

_WORK, _FEWEST, _MOST = 3e5, 8, 32
"""In rows for all samples together. The sum is only a bound on an error, so a few rows suffice."""
_HIGHEST_DEGREE = 6
"""The highest that the usual rule of 7 nodes resolves."""


class _Site(NamedTuple):
    """`third` holds the tensors of degree 3, and `higher` further coefficients where there is one predictor."""

    third: Array
    higher: Array
    effects: list[Effect]


def remainder(conditional: Conditional, sweep: Sweep, rng: np.random.Generator) -> Estimate:
    sites = [_site(conditional, sweep, index) for index in range(len(sweep.tilts))]
    sizes = [np.sqrt((s.third**2).sum(axis=(0, 1, 2)) + (s.higher**2).sum(axis=0)) for s in sites]
    starts = np.cumsum([0, *map(len, sizes)])
    chances = np.concatenate(sizes) + TINY
    chances /= chances.sum()
    count = int(np.clip(_WORK // len(chances), _FEWEST, _MOST))
    predictors, terms = conditional.state(sweep.mean[None])[1], []
    for flat in rng.choice(len(chances), count, p=chances):
        index = int(np.searchsorted(starts, flat, side="right")) - 1
        row = flat - starts[index]
        correlations = _correlations(conditional, sweep, predictors, index, row)
        pairs = (_pairs(sites[index], row, other, own) for other, own in zip(sites, correlations, strict=True))
        terms.append(np.delete(np.concatenate(list(pairs)), flat).sum() / chances[flat] / 2)
    return Estimate(float(np.mean(terms)), float(np.std(terms, ddof=1) / np.sqrt(count)))


def _site(conditional: Conditional, sweep: Sweep, index: int) -> _Site:
    design, tilt = conditional.designs[index], sweep.tilts[index]
    degrees = slice(4, _HIGHEST_DEGREE + 1)
    higher = hermite_coefficients(tilt)[degrees] if design.width == 1 else np.zeros((0, design.length))
    return _Site(
        third_cumulants(tilt) / np.sqrt(6), higher, effects_of(design, tilt, sweep.covariances[index], sweep.factor)
    )


def _correlations(conditional: Conditional, sweep: Sweep, predictors: list[Array], index: int, row: int) -> list[Array]:
    """Of one row's whitened predictors with those of every site's rows: (its width, their width, rows)."""
    slopes = []
    for combination in sweep.tilts[index].whitener[:, :, row]:
        weights = [np.zeros((design.width, design.length)) for design in conditional.designs]
        weights[index][:, row] = combination
        slopes.append(conditional.slope(sweep.mean, weights, with_rest=False))
    moved = conditional.state(sweep.mean + sweep.factor.solve(np.array(slopes)))[1]
    triples = zip(sweep.tilts, moved, predictors, strict=True)
    return [np.einsum("abn,bin->ian", tilt.whitener, after - before) for tilt, after, before in triples]


def _pairs(site: _Site, row: int, other: _Site, correlations: Array) -> Array:
    """E[εₙ εₘ] for one row n and every row m of the `other` site, less what the clusters' quadrature has counted."""
    if correlations.shape[:2] != (1, 1):
        once = np.einsum("ijk,kcn->ijcn", site.third[..., row], correlations)
        twice = np.einsum("ijcn,jbn->ibcn", once, correlations)
        return np.einsum("ibcn,ian,abcn->n", twice, correlations, other.third)
    products = [site.third[0, 0, 0, row] * other.third[0, 0, 0], *map(np.multiply, site.higher[:, row], other.higher)]
    terms = _series(products, correlations[0, 0])
    for own in site.effects:
        for theirs in other.effects:
            shared = np.flatnonzero(theirs.cols[0] == own.cols[0, row])
            if len(own.cols) == len(theirs.cols) == 1:
                through_effect = own.correlation[0, row] * theirs.correlation[0, shared]
                terms[shared] -= _series([product[shared] for product in products], through_effect)
            else:
                terms[shared] = 0
    return terms


def _series(products: list[Array], correlation: Array) -> Array:
    """Σ products[k] ρ^(k + 3), by Horner's rule."""
    total = np.zeros_like(correlation)
    for product in reversed(products):
        total = total * correlation + product
    return total * correlation * correlation * correlation
