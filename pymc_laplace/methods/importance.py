"""Adaptive importance sampling with a mixture of t distributions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_laplace.arrays import Array
from pymc_laplace.methods.check import FEWEST_EFFECTIVE, resample, resampled_check
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.proposal import Component, Mixture, usual_degrees
from pymc_laplace.methods.psis import Weights, smoothed
from pymc_laplace.methods.target import Fit, Integrand, Request

MOST_DIMENSIONS = 300
_WORK, _FEWEST_POINTS, _MOST_POINTS = 8e8, 30_000, 400_000
_MOST_STAGES, _MOST_COMPONENTS, _MOST_FITTED = 14, 12, 4_000
_GOOD_EFFICIENCY, _MOST_INFLATION = 0.55, 2.5
_ALL_ROUNDING = 1e13
"""Differences between log densities of this size are rounding error."""


@dataclass(frozen=True)
class Sample:
    points: Array
    logp: Array
    log_ratios: Array
    weights: Weights


def mixture_of(gaussians: Sequence[Gaussian], shares: Sequence[float], extra: Sequence[Component] = ()) -> Mixture:
    size = len(gaussians[0].mean)
    pairs = zip(gaussians, shares, strict=True)
    main = (
        Component(max(share, 0.03), g.mean, g.factor.root(np.eye(size)).T, usual_degrees(size)) for g, share in pairs
    )
    return Mixture(tuple(main), tuple(extra))


def draw(
    target: Integrand, proposal: Mixture, count: int, rng: np.random.Generator, earlier: Sample | None = None
) -> Sample:
    points = proposal.sample(count, rng)
    logp = target.logp(points)
    parts: tuple[Array, ...] = (
        points,
        logp,
        np.where(np.abs(logp) < _ALL_ROUNDING, logp, -np.inf) - proposal.logq(points),
    )
    if earlier:
        parts = tuple(map(np.concatenate, zip((earlier.points, earlier.logp, earlier.log_ratios), parts, strict=True)))
    return Sample(parts[0], parts[1], parts[2], smoothed(parts[2]))


def _budget(target: Integrand) -> int:
    """A fraction of the evaluations that NUTS would need."""
    return int(np.clip(_WORK / (target.cost + 300 + 100 * target.size), _FEWEST_POINTS, _MOST_POINTS))


def adapt(target: Integrand, proposal: Mixture, rng: np.random.Generator, budget: int) -> tuple[Mixture, Sample, int]:
    """The best proposal found, its last sample, and the evaluations that are left."""
    left, size = budget, target.size
    count = min(max(1_500, 3 * size**2), left // 8)
    samples = [draw(target, proposal, count, rng)]
    best, stale = (proposal, samples[0]), 0
    while _score(best[1]) < _GOOD_EFFICIENCY and stale < 3 and len(samples) < _MOST_STAGES and left > budget / 2:
        points, weights = _pooled(samples[-3:], size, rng)
        # Adaptation cannot rescue weights that have collapsed in many dimensions.
        if not len(points) or (size > max(50 / len(samples) ** 2, 12) and best[1].weights.ess < size / 2):
            break
        affordable = int(1 / (weights**2).sum() / (40 + size * (size + 3)))
        wanted = min(2 * len(proposal.components), _MOST_COMPONENTS, affordable) if len(samples) > 1 else 1
        try:
            proposal = proposal.refitted(points, weights, wanted)
        except np.linalg.LinAlgError:
            break
        count = min(int(1.3 * count), budget // 10)
        samples.append(draw(target, proposal, count, rng))
        left -= count
        stale = 0 if _score(samples[-1]) > 1.1 * _score(best[1]) else stale + 1
        # A later proposal has seen more of the tails, which an efficiency can only overstate.
        best = (proposal, samples[-1]) if _score(samples[-1]) > 0.8 * _score(best[1]) else best
    return *best, left


def _score(sample: Sample) -> float:
    return sample.weights.efficiency * (1 if sample.weights.pareto_k < 0.5 or sample.weights.efficiency > 0.8 else 0.6)


def _pooled(samples: Sequence[Sample], size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Weighted points for a fit. Collapsed weights are tempered, so that the proposal moves only part of the way."""
    parts = []
    for sample in samples:
        weights, wanted = sample.weights.values, min(len(sample.points) / 10, 30 + 10 * size)
        for _ in range(12):
            if weights.sum() ** 2 >= wanted * (weights**2).sum():
                break
            weights = weights**0.7
        parts.append(weights * weights.sum() / max((weights**2).sum(), 1e-300))
    weights, points = np.concatenate(parts), np.concatenate([sample.points for sample in samples])
    if not weights.any():
        return points[:0], weights[:0]
    kept, counts = np.unique(resample(weights, max(_MOST_FITTED, 6 * size**2), rng), return_counts=True)
    return points[kept], counts / counts.sum()


def weighted_sample(target: Integrand, proposal: Mixture, wanted: float, rng: np.random.Generator) -> Sample:
    """A sample with `wanted` effective draws, as far as the budget reaches."""
    proposal, sample, left = adapt(target, proposal, rng, _budget(target))
    sample = _enlarged(target, proposal, sample, wanted, left, rng)
    if sample.weights.ess < FEWEST_EFFECTIVE / 3 or (risk := _tail_risk(sample)) < _MOST_INFLATION:
        return sample
    # The large sample has seen tails that the adaptation missed. The old proposal stays, in case the new one overfits.
    components = min(len(proposal.components) + 2, _MOST_COMPONENTS)
    refitted = proposal.refitted(*_pooled([_towards_tails(sample)], target.size, rng), components)
    proposal = Mixture(proposal.components + refitted.components, proposal.fixed)
    again = _enlarged(target, proposal, draw(target, proposal, FEWEST_EFFECTIVE, rng), wanted, left, rng)
    return again if _tail_risk(again) < risk else sample


def _squared_scores(sample: Sample) -> Array:
    squares = np.square(sample.points - sample.weights.values @ sample.points)
    return squares / (sample.weights.values @ squares)


def _tail_risk(sample: Sample) -> float:
    """How far large weights in a tail inflate the noise of a variance; infinite if the weights fail their check."""
    weights, influence = sample.weights, np.square(_squared_scores(sample) - 1)
    inflation = weights.ess * (weights.values**2 @ influence) / (weights.values @ influence)
    return float(inflation.max()) if resampled_check(weights, 1).passed else np.inf


def _towards_tails(sample: Sample) -> Sample:
    scores = _squared_scores(sample)
    values = sample.weights.values**1.3 * (1 + scores.max(axis=1) / 2)
    return replace(sample, weights=replace(sample.weights, values=values / values.sum()))


def _enlarged(
    target: Integrand, proposal: Mixture, sample: Sample, wanted: float, left: int, rng: np.random.Generator
) -> Sample:
    most = max(len(sample.points) + left, int(3 * wanted))
    for _ in range(3):
        weights, room = sample.weights, most - len(sample.points)
        if weights.ess >= wanted or room <= 0 or weights.efficiency * most < FEWEST_EFFECTIVE:
            break
        sample = draw(
            target, proposal, min(int(1.05 * (wanted - weights.ess) / weights.efficiency) + 100, room), rng, sample
        )
    return sample


def importance_fit(target: Integrand, proposal: Mixture, request: Request) -> Fit | None:
    sample = weighted_sample(target, proposal, max(request.count, 2 * FEWEST_EFFECTIVE), request.rng)
    if not sample.weights.ess:
        return None
    chosen = resample(sample.weights.values, request.count, request.rng)
    stats = {"lp": sample.logp[chosen]} if request.with_logp else {}
    check = resampled_check(sample.weights, request.count)
    return Fit("corrected", sample.points[chosen], check, sample.weights.log_mean, stats)
