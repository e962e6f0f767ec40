"""A mixture of t distributions fitted to its own weighted draws, again and again (Cappé et al. 2008, Statistics and
Computing 18). Each round lowers KL(p ‖ q), and so evens out the weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.monte_carlo import FEWEST_EFFECTIVE, noise_of_weights
from pymc_laplace.checks.psis import resample
from pymc_laplace.checks.weights import standardised
from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Fit, Request
from pymc_laplace.contracts.target import Integrand
from pymc_laplace.methods.importance.mixture import Mixture
from pymc_laplace.methods.importance.weighting import Weighted, enlarged, fit_of, shortfall_for, weigh
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import TINY, Array

MOST_DIMENSIONS = 300
"""Fitting a component's scale matrix takes several draws for each of its entries."""
_WORK, _FEWEST_POINTS, _MOST_POINTS = 8e8, 30_000, 400_000
"""A fraction of the evaluations that NUTS would need."""
_FIRST_POINTS, _POINTS_PER_ENTRY, _GROWTH = 1_500, 3, 1.3
"""A first round's draws, or so many for each entry of a scale matrix. Later rounds grow, to see further out."""
_MOST_COMPONENTS, _FEWEST_FITTED = 12, 4_000
"""Budgets, since a fit costs their product: of components, and of the resampled points in few dimensions."""
_GOOD_EFFICIENCY = 0.55
"""From here, another round costs more draws than it could save."""
_PROGRESS, _SETBACK = 1.1, 0.8
"""The ratios of efficiencies that stand out from their noise."""
_FEW_DIMENSIONS = 12
"""In so few, adaptation can recover from weights that have collapsed."""
_MOST_INFLATION = 2.0
"""How many times as noisy one quantity may be as the effective number of draws suggests."""
_STRESS = 1.3
"""A power a little above 1, which draws a refit towards the largest weights."""
_MOST_ROUNDS, _PATIENCE = 14, 3
"""Budgets: of rounds, and of those in a row without progress. As many of the latest are pooled."""
_FEWEST_FIRST_ROUNDS, _FEWEST_LATER_ROUNDS = 8, 10
"""A round is so small that the budget holds this many, which leaves several for adaptation's half of it."""
_MODERATE_DIMENSIONS, _SPARE_DRAWS = 48, 40
"""Up to this size, collapsed weights get one refit. A component needs so many effective draws beyond its numbers."""
_HOPELESS_AT_FIRST = 5
"""In more dimensions, first draws with fewer effective ones spare the rest of their round."""
_TEMPERED_PART, _TEMPERED_DRAWS, _TEMPERED_PER_DIMENSION = 10, 30, 10
"""Tempering aims at effective draws for a rough fit, but at no more than a tenth of all."""
_TEMPERING, _MOST_TEMPERINGS = 0.7, 12
"""The power is lowered in such steps, to 0.014 at last."""
_POINT_COST, _COORDINATE_COST, _ENTRY_COST = 300, 100, 0.15
"""Rough allowances for a mixture's own work on each draw, on each coordinate, and on each entry of a scale matrix."""
_LEAST_PER_WANTED = 3
"""Whatever the budget, so many proposals are allowed for each effective draw that is wanted."""
_HOPELESS_ESS = FEWEST_EFFECTIVE / 3
"""A sample this far short of passing is not worth a second proposal, except in few dimensions."""


class Adapted(NamedTuple):
    """The best proposal found, its last sample, and the evaluations that are left."""

    proposal: Mixture
    sample: Weighted
    left: int


def adapt(target: Integrand, proposal: Mixture, rng: np.random.Generator, budget: int) -> Adapted:
    left = budget
    count = min(max(_FIRST_POINTS, _POINTS_PER_ENTRY * target.size**2), budget // _FEWEST_FIRST_ROUNDS)
    first = weigh(target, proposal, min(count, _FIRST_POINTS), rng)
    if target.size > _MODERATE_DIMENSIONS and first.weights.ess < _HOPELESS_AT_FIRST:
        return Adapted(proposal, first, left)
    samples = [weigh(target, proposal, count - _FIRST_POINTS, rng, first) if count > _FIRST_POINTS else first]
    best, best_sample, stale = proposal, samples[0], 0
    while best_sample.weights.efficiency < _GOOD_EFFICIENCY and stale < _PATIENCE and left > budget / 2:
        if len(samples) == _MOST_ROUNDS or _has_collapsed(best_sample, len(samples)):
            break
        points, weights = _pooled(samples[-_PATIENCE:], rng)
        wanted = _component_count(proposal, weights) if len(samples) > 1 else 1
        if (refitted := proposal.refitted(points, weights, wanted)) is None:
            break
        has_grown = len(refitted.components) > len(proposal.components)  # a thin curve gains only from many
        proposal, count = refitted, min(int(_GROWTH * count), budget // _FEWEST_LATER_ROUNDS)
        samples.append(weigh(target, proposal, count, rng))
        left -= count
        has_gained = samples[-1].weights.efficiency > _PROGRESS * best_sample.weights.efficiency
        stale = 0 if has_gained else stale + (not has_grown)
        # A later proposal has seen more of the tails, which an efficiency can only overstate.
        if samples[-1].weights.efficiency > _SETBACK * best_sample.weights.efficiency:
            best, best_sample = proposal, samples[-1]
    return Adapted(best, best_sample, left)


def _has_collapsed(sample: Weighted, rounds: int) -> bool:
    """Moderate dimensions get one round in which to recover."""
    size, ess = sample.points.shape[1], sample.weights.ess
    return not ess or (size > (_MODERATE_DIMENSIONS if rounds == 1 else _FEW_DIMENSIONS) and ess < size / 2)


def _component_count(proposal: Mixture, weights: Array) -> int:
    """Twice as many, if that leaves two effective draws for each free number and some to spare."""
    affordable = int(1 / (weights**2).sum() / (_SPARE_DRAWS + proposal.size * (proposal.size + 3)))
    return min(2 * len(proposal.components), _MOST_COMPONENTS, affordable)


def _pooled(samples: Sequence[Weighted], rng: np.random.Generator) -> tuple[Array, Array]:
    """Weighted points for a fit, in which each sample counts by its effective size."""
    size = samples[0].points.shape[1]
    enough = _TEMPERED_DRAWS + _TEMPERED_PER_DIMENSION * size
    parts = [_tempered(s.weights.values, min(len(s.points) / _TEMPERED_PART, enough)) for s in samples]
    weights = np.concatenate([part * part.sum() / max((part**2).sum(), TINY) for part in parts])
    count = max(_FEWEST_FITTED, 2 * _POINTS_PER_ENTRY * size**2)
    kept, counts = np.unique(resample(weights, count, rng), return_counts=True)
    return np.concatenate([sample.points for sample in samples])[kept], counts / counts.sum()


def _tempered(weights: Array, wanted: float) -> Array:
    """Flattened until `wanted` are effective, so that a proposal with collapsed weights moves only part of the way."""
    for _ in range(_MOST_TEMPERINGS):
        if weights.sum() ** 2 >= wanted * (weights**2).sum():
            break
        weights = weights**_TEMPERING
    return weights


def adaptive_sample(
    target: Integrand,
    proposal: Mixture,
    wanted: float,
    rng: np.random.Generator,
    quantities: Callable[[Array], Array] = np.asarray,
) -> Adapted:
    """A sample with `wanted` effective draws, as far as the budget reaches, whose tails are not much noisier."""
    entries = (_MOST_COMPONENTS + len(proposal.fixed)) * target.size**2
    cost = target.cost + _POINT_COST + _COORDINATE_COST * target.size + _ENTRY_COST * entries
    budget = int(np.clip(_WORK / cost, _FEWEST_POINTS, _MOST_POINTS))
    proposal, sample, left = adapt(target, proposal, rng, budget)
    most = max(len(sample.points) + left, int(_LEAST_PER_WANTED * wanted))

    def grown(proposal: Mixture, sample: Weighted) -> Adapted:
        sample = enlarged(target, proposal, sample, lambda s: wanted / s.weights.ess, most, rng)
        return Adapted(proposal, sample, most - len(sample.points))

    first = grown(proposal, sample)
    if not first.sample.weights.ess >= (1 if target.size <= _FEW_DIMENSIONS else _HOPELESS_ESS):
        return first
    if (inflation := _inflation(first.sample, quantities)) < _MOST_INFLATION:
        return first
    proposal = _with_tails(proposal, first.sample, quantities, rng)
    second = grown(proposal, weigh(target, proposal, FEWEST_EFFECTIVE, rng))
    if (later := _inflation(second.sample, quantities)) == inflation:  # both are infinite
        return second if second.sample.weights.ess > first.sample.weights.ess else first
    return second if later < inflation else first


def _inflation(sample: Weighted, quantities: Callable[[Array], Array]) -> float:
    weights = sample.weights
    if weights.ess < FEWEST_EFFECTIVE or not weights.is_reliable:
        return np.inf
    return weights.ess / noise_of_weights(sample.watched(quantities), weights.values).ess


def _with_tails(
    proposal: Mixture, sample: Weighted, quantities: Callable[[Array], Array], rng: np.random.Generator
) -> Mixture:
    """A large sample has seen tails that the adaptation missed. The old components stay, in case the new overfit.

    The best proposal for a variance is the target times the squared score.
    """
    squares = standardised(sample.watched(quantities), sample.weights.values)[0] ** 2
    values = sample.weights.values**_STRESS * (1 + squares.max(axis=1, initial=0) / 2)
    stressed = sample._replace(weights=sample.weights._replace(values=values / values.sum()))
    refitted = proposal.refitted(*_pooled([stressed], rng), min(len(proposal.components) + 2, _MOST_COMPONENTS))
    return Mixture(proposal.components + refitted.components, proposal.fixed) if refitted else proposal


def adaptive_draws(candidate: Candidate[Mixture], request: Request) -> Fit | Refusal:
    progress.stage("Importance sampling")
    target, wanted, rng = candidate.target, max(request.count, 2 * FEWEST_EFFECTIVE), request.rng
    proposal, sample, left = adaptive_sample(target, candidate.approximation, wanted, rng, candidate.quantities)
    sample = enlarged(target, proposal, sample, shortfall_for(candidate, wanted), len(sample.points) + left, rng)
    return fit_of(candidate, sample, request)
