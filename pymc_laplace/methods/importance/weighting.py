"""Importance sampling: draws of an approximation q, weighted by p / q and then resampled.

The result follows the target exactly as the draws grow, wherever q reaches. The mean weight estimates the target's
normaliser. Weights are Pareto smoothed, and their effective number decides how many draws are needed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pymc_laplace.checks.monte_carlo import FEWEST_EFFECTIVE, coverage_check, noise_of_weights, resampled_check
from pymc_laplace.checks.psis import Weights, resample, smoothed
from pymc_laplace.contracts.approximation import Approximation, Refusal, columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Estimate, Fit, Request
from pymc_laplace.contracts.target import DRAW_COST, Integrand
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_PILOT = 1_000
"""Enough for a first estimate of the efficiency, at half the cost of the smallest sample that can pass."""
_WORK, _MOST_NUMBERS = 1.5e9, 5e7
"""About a second, and 400 MB."""
_FEWEST_PER_DRAW, _MOST_PER_DRAW = 8, 12
"""Proposals for each effective draw. The Markov chains that come next take about as many evaluations."""
_MOST_ROUNDS, _SURPLUS, _MOST_GROWTH = 6, 1.1, 4
"""An efficiency is overestimated from few draws. So a round draws a little more than it seems to need, but not so
many that a hopeless proposal would show only at the end."""
_LEAST_WANTED = 1.5 * FEWEST_EFFECTIVE
"""Effective draws to aim for, with room above those needed to pass."""


class Weighted(NamedTuple):
    points: Array
    logp: Array
    log_ratios: Array
    weights: Weights
    known: list[Array]
    """The watched quantities at the first points, as far as they have been asked for."""

    def watched(self, quantities: Callable[[Array], Array]) -> Array:
        """They can cost more than the density, so each point's are computed once."""
        if (done := sum(map(len, self.known))) < len(self.points):
            self.known[:] = [np.vstack([*self.known, quantities(self.points[done:])])]
        return self.known[0]


def weigh(
    target: Integrand, proposal: Approximation, count: int, rng: np.random.Generator, earlier: Weighted | None = None
) -> Weighted:
    """`count` more draws, after any `earlier` ones of the same proposal."""
    points, logq = proposal.sample(count, rng)
    logp = target.logp(points)
    log_ratios = np.where(np.isfinite(logp - logq), logp - logq, -np.inf)
    if earlier:
        points, logp = np.vstack([earlier.points, points]), np.append(earlier.logp, logp)
        log_ratios = np.append(earlier.log_ratios, log_ratios)
    return Weighted(points, logp, log_ratios, smoothed(log_ratios), list(earlier.known) if earlier else [])


def enlarged(
    target: Integrand,
    proposal: Approximation,
    sample: Weighted,
    shortfall: Callable[[Weighted], float],
    most: int,
    rng: np.random.Generator,
) -> Weighted:
    """Draws are added until the `shortfall`, a factor, is made up, unless even `most` would be too few to pass."""
    for _ in range(_MOST_ROUNDS):
        count = len(sample.points)
        if count >= most or sample.weights.efficiency * most < FEWEST_EFFECTIVE or (factor := shortfall(sample)) <= 1:
            break
        growth = min(_SURPLUS * factor, _MOST_GROWTH)
        sample = weigh(target, proposal, int(min(growth * count, most)) - count, rng, sample)
    return sample


def shortfall_for(candidate: Candidate, wanted: float) -> Callable[[Weighted], float]:
    """Of the effective draws against those `wanted`, and then of the noisiest quantity against its limit."""

    def shortfall(sample: Weighted) -> float:
        if sample.weights.ess < wanted:
            return wanted / sample.weights.ess
        return noise_of_weights(sample.watched(candidate.quantities), sample.weights.values).shortfall

    return shortfall


def resampled_draws(candidate: Candidate, request: Request) -> Fit | Refusal:
    """With the approximation as it is for a proposal."""
    progress.stage("Importance sampling")
    target, wanted = candidate.target, max(request.count, _LEAST_WANTED)
    cost = target.cost + DRAW_COST * target.size
    affordable = np.clip(_WORK / cost, _FEWEST_PER_DRAW * wanted, _MOST_PER_DRAW * wanted)
    most = int(min(affordable, _MOST_NUMBERS / target.size))
    if most < wanted:
        return Refusal("importance sampling would need too much memory")
    sample = weigh(target, candidate.approximation, _PILOT, request.rng)
    sample = enlarged(target, candidate.approximation, sample, shortfall_for(candidate, wanted), most, request.rng)
    return fit_of(candidate, sample, request)


def fit_of(candidate: Candidate, sample: Weighted, request: Request) -> Fit | Refusal:
    weights = sample.weights
    check = resampled_check(sample.watched(candidate.quantities), weights, request.count)
    if not weights.ess:
        return check.refusal
    regions = [each.against(weights.log_mean.value) for each in candidate.regions]
    check = check.beside(coverage_check(regions, sample.points, weights.values))
    chosen = resample(weights.values, request.count, request.rng)
    stats = {"lp": sample.logp[chosen]}
    estimate = Estimate(weights.log_mean.value, float(np.hypot(weights.log_mean.se, candidate.approximation.logq_se)))
    return Fit(columns(sample.points[chosen], request.wanted), check, estimate, stats)
