"""Nested Laplace: a mixture of conditional distributions of the latent block over the hyperparameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from pymc_laplace import progress
from pymc_laplace.arrays import Array
from pymc_laplace.methods.check import FEWEST_EFFECTIVE, IMPOSSIBLE_DRAWS, resample, resampled_check
from pymc_laplace.methods.inner import Integrator
from pymc_laplace.methods.joint import Joint, whole
from pymc_laplace.methods.nested_check import analytic_check
from pymc_laplace.methods.outer import Peak, other_peaks
from pymc_laplace.methods.psis import Weights, smoothed
from pymc_laplace.methods.target import Check, Estimate, Fit, Request, Target, Unsuited, describe_modes

_WEIGHTS_WORK, _MOST_NUMBERS, _PILOT = 1.5e9, 5e7, 1_000
_LEAST_EFFICIENCY, _ROUGH = 0.04, 0.2
_SURROGATE_SE = 0.005
"""The error of the surrogate's own normaliser, which enters every weight."""


def nested_fit(
    target: Target,
    integrate: Integrator,
    peak: Peak,
    prior: Callable[[int], Array],
    request: Request,
    wanted: Array | None,
) -> Fit:
    """Only the coordinates in `wanted` are drawn. `prior` draws hyperparameters, from which to look for other peaks."""
    first = _around(target, integrate, peak, request, wanted)
    others = other_peaks(integrate, peak, prior) if first.check.passed else []
    return (
        _mixed([first, *(_around(target, integrate, other, request, wanted) for other in others)], request)
        if others
        else first
    )


def _around(target: Target, integrate: Integrator, peak: Peak, request: Request, wanted: Array | None) -> Fit:
    """If the analytic check fails, the approximation serves as a proposal, and its weights decide."""
    progress.stage("Integrating over the hyperparameters")
    joint = Joint.around(peak, integrate, request.rng)
    if not (joint.interpolation_error < _ROUGH or request.keeps_failures):
        raise Unsuited("the hyperparameters' density could not be interpolated")
    progress.stage("Drawing")
    check, error = analytic_check(target, integrate, peak, joint, request.rng)
    fit = _direct(target, joint, check, error, request, wanted) if check.passed else None
    if not (fit and fit.check.passed):
        fit = _weighed(target, joint, request, wanted) or fit or _direct(target, joint, check, error, request, wanted)
    near = joint.latent.centre.mean
    end = integrate.latent_mode(integrate.model.given(peak.centre), near)
    return replace(fit, centre=whole(integrate.model, peak.centre, end.point if end else near))


def _direct(target: Target, joint: Joint, check: Check, error: float, request: Request, wanted: Array | None) -> Fit:
    drawn = joint.sample(request.count, request.rng, None if request.with_logp else wanted)
    estimate = Estimate(drawn.log_normalizer.value, float(np.hypot(drawn.log_normalizer.se, error)))
    check = replace(check, ess=min(drawn.ess, request.count))
    if drawn.ess < FEWEST_EFFECTIVE:
        check = check.failing(f"the hyperparameters reached only {drawn.ess:.0f} effective draws")
    if not request.with_logp:
        return Fit("nested", drawn.points, check, estimate)
    logp = target.logp(drawn.points)
    check, estimate = _second_opinion(check, estimate, smoothed(logp - drawn.logq))
    check = check if np.isfinite(logp).all() else check.failing(IMPOSSIBLE_DRAWS)
    return Fit("nested", _only(drawn.points, wanted), check, estimate, {"lp": logp, "logq": drawn.logq})


def _second_opinion(check: Check, estimate: Estimate, weights: Weights) -> tuple[Check, Estimate]:
    """The weights come free with the log density. Where they are even, they test the evidence and may improve it."""
    check, weighed = replace(check, pareto_k=weights.pareto_k), _evidence(weights)
    if not (weights.efficiency > 0.2 and weights.ess > 500 and weights.pareto_k < 0.6):
        return check, estimate
    if (gap := abs(weighed.value - estimate.value)) > 0.03 + 3 * np.hypot(weighed.se, estimate.se):
        check = check.failing(f"the log evidence is off by {gap:.2g}")
    return check, min(estimate, weighed, key=lambda candidate: candidate.se)


def _evidence(weights: Weights) -> Estimate:
    return Estimate(weights.log_mean.value, float(np.hypot(weights.log_mean.se, _SURROGATE_SE)))


def _only(points: Array, wanted: Array | None) -> Array:
    return points if wanted is None else points[:, wanted]


def _weighed(target: Target, joint: Joint, request: Request, wanted: Array | None) -> Fit | None:
    """Importance sampling; None where a pilot shows that the budget would not suffice."""
    rng, goal = request.rng, max(request.count, 1.5 * FEWEST_EFFECTIVE)
    affordable = max(_WEIGHTS_WORK / (target.cost + 40 * target.size), 5 * goal)
    most = min(affordable, _MOST_NUMBERS / target.size, 60 * goal)
    if most < goal or not joint.interpolation_error < _ROUGH:
        return None
    pilot = joint.sample(_PILOT, rng)
    efficiency = smoothed(target.logp(pilot.points) - pilot.logq).efficiency
    if efficiency < _LEAST_EFFICIENCY or efficiency * most < FEWEST_EFFECTIVE:
        return None
    drawn = joint.sample(int(min(most, 1.4 * goal / efficiency)), rng)
    logp = target.logp(drawn.points)
    weights = smoothed(logp - drawn.logq)
    chosen = resample(weights.values, request.count, rng)
    stats = {"lp": logp[chosen]} if request.with_logp else {}
    return Fit(
        "nested",
        _only(drawn.points[chosen], wanted),
        resampled_check(weights, request.count),
        _evidence(weights),
        stats,
    )


def _mixed(fits: list[Fit], request: Request) -> Fit:
    values, errors = np.array([(fit.log_normalizer.value, fit.log_normalizer.se) for fit in fits]).T
    shares, rows = special.softmax(values), np.arange(request.count)
    source = request.rng.permutation(resample(shares, request.count, request.rng))
    draws = np.array([fit.draws for fit in fits])[source, rows]
    stats = {
        name: np.array([f.stats[name] for f in fits])[source, rows]
        for name in fits[0].stats
        if all(name in f.stats for f in fits)
    }
    if "logq" in stats:
        stats["logq"] += np.log(shares)[source]
    check = max((fit.check for fit in fits), key=lambda check: (not check.passed, check.mean_error))
    if shares @ (errors * (1 - shares)) > 0.05:
        check = check.failing("the shares of the hyperparameters' modes are uncertain")
    note = f"Found {describe_modes(shares)}."
    estimate = Estimate(float(special.logsumexp(values)), float(shares @ errors))
    return Fit("nested", draws, check, estimate, stats, {"note": note}, fits[shares.argmax()].centre)
