"""Drawing from a Gaussian with its check, and re-centring and re-scaling it until that passes."""

from dataclasses import replace

import numpy as np
from scipy import special

from pymc_laplace.arrays import Array
from pymc_laplace.methods import evidence, stein
from pymc_laplace.methods.check import EVIDENCE_LIMIT, IMPOSSIBLE_DRAWS, by_weights
from pymc_laplace.methods.gaussian import Gaussian
from pymc_laplace.methods.proposal import log_student, student_noise
from pymc_laplace.methods.psis import smoothed
from pymc_laplace.methods.stein import Probe
from pymc_laplace.methods.target import Check, Estimate, Fit, Request, Target

_WEIGHTS_WORK = 3e8
_FEWEST_WEIGHED = 2_000
_TAIL_DEGREES = 3.0
_MOST_CORRECTIONS, _MEAN_NOISE = 8, 0.012
_FEWEST_FOR_GRADIENTS = 8
"""With fewer parameters, weights that vary much are a fault and not an effect of the dimension."""


def textbook_fit(target: Target, found: Probe, log_normalizer: float, request: Request) -> Fit:
    """The Gaussian at the mode. Its evidence is the formula's, so the check covers that too."""
    fit = gaussian_fit(target, found, request, is_thorough=False)
    error = abs(fit.log_normalizer.value - log_normalizer)
    check = fit.check if error <= EVIDENCE_LIMIT else fit.check.failing(f"the log evidence is off by {error:.2g}")
    return replace(fit, method="gaussian", check=check, log_normalizer=Estimate(log_normalizer))


def looks_exact(found: Probe, log_normalizer: float) -> bool:
    """Whether the Gaussian at the mode is worth its full check."""
    if not found.check(margin=1, slack=0.7).passed:
        return False
    estimate = evidence.from_ratios(found.log_ratios, paired=True)
    return abs(estimate.value - log_normalizer) + estimate.se < EVIDENCE_LIMIT


def recentred(target: Target, found: Probe, rng: np.random.Generator) -> Probe:
    """Correct the Gaussian until its first-order errors are small, with more draws once noise matters."""
    if found.is_valid and np.abs(found.shift).max() < 0.1 and found.roughness.max() < 1e-3:
        return found.shifted()
    for _ in range(_MOST_CORRECTIONS):
        if not found.is_valid:
            break
        pairs = _pairs_for(target, found)
        noise = found.noise if pairs < 1.5 * found.pairs else stein.antithetic(pairs, target.size, rng)
        previous, found = found, stein.probe(target, stein.corrected(target, found), noise)
        if not (found.is_valid and np.median(found.log_ratios) > np.quantile(previous.log_ratios, 0.25) - 1):
            return previous
        shift, stretch = np.abs(found.shift).max(), np.abs(found.stretch).max()
        is_scaled = stretch < 0.02 or (noise is previous.noise and stretch > 0.8 * np.abs(previous.stretch).max())
        is_resolved = shift < 0.02 and is_scaled and _pairs_for(target, found) < 1.5 * found.pairs
        if is_resolved or (_is_hopeless(found) and shift < 0.2):
            break
    return found


def _is_hopeless(found: Probe) -> bool:
    """Whether no Gaussian can pass, so that this one need only start importance sampling."""
    return bool(found.roughness.max() > 0.15)


def _pairs_for(target: Target, found: Probe) -> int:
    """Enough to resolve the mean and, if need be, the covariance; but only once the mean is roughly right."""
    if np.abs(found.shift).max() > 0.5 or (_is_hopeless(found) and found.pairs >= 2 * target.size):
        return found.pairs
    for_mean = 0 if _is_hopeless(found) else found.roughness.max() / _MEAN_NOISE**2
    for_scale = 2 * target.size if np.abs(found.stretch).max() > 0.02 else 0
    return int(max(found.pairs, min(max(for_mean, for_scale), stein.affordable_pairs(target))))


def gaussian_fit(target: Target, found: Probe, request: Request, is_thorough: bool = True) -> Fit:
    """Draws from the probed Gaussian, judged by weights where those are affordable and even, else by gradients."""
    gaussian, rng = found.gaussian, request.rng
    fewest = _FEWEST_WEIGHED if _FEWEST_WEIGHED * target.cost < _WEIGHTS_WORK else 0
    points, logq = gaussian.sample(max(request.count, fewest), rng)
    weighed = slice(None if request.with_logp else fewest)
    logp = target.logp(points[weighed])
    ratios = logp - logq[weighed]
    check = (
        _check_with_tails(target, gaussian, points[weighed], logp, logq[weighed], rng)
        if _can_judge(target, ratios)
        else None
    )
    if check is None or (not check.passed and target.size > 50):
        found = stein.settle(target, found, rng, is_thorough)
        check = _check_by_gradients(found, ratios)
    estimate = _log_normalizer(target, found, ratios, is_thorough and check.passed, rng)
    stats = {"lp": logp[: request.count], "logq": logq[: request.count]} if request.with_logp else {}
    return Fit("corrected", points[: request.count], replace(check, ess=request.count), estimate, stats)


def _can_judge(target: Target, ratios: Array) -> bool:
    return len(ratios) >= _FEWEST_WEIGHED and (target.size < _FEWEST_FOR_GRADIENTS or smoothed(ratios).efficiency > 0.7)


def _log_normalizer(target: Target, found: Probe, ratios: Array, may_draw: bool, rng: np.random.Generator) -> Estimate:
    """From `ratios`, or from the probe's where those are more."""

    def more(extra: int) -> Array:
        points, logq = found.gaussian.sample(extra, rng)
        return target.logp(points) - logq

    is_paired = len(ratios) < len(found.log_ratios)
    return evidence.refined(
        found.log_ratios if is_paired else ratios, is_paired, more, target.cost if may_draw else np.inf
    )


def _check_by_gradients(found: Probe, ratios: Array) -> Check:
    check = found.check(slack=stein.SLACK)
    if not np.isfinite(ratios).all():
        check = check.failing(IMPOSSIBLE_DRAWS)
    return replace(check, pareto_k=smoothed(ratios if len(ratios) else found.log_ratios).pareto_k)


def _check_with_tails(
    target: Target, gaussian: Gaussian, points: Array, logp: Array, logq: Array, rng: np.random.Generator
) -> Check:
    """A Gaussian's own draws never reach a heavier tail, so a few from a t distribution join them."""
    extra, size = min(len(points) // 10, 400), target.size
    spread = 1 + 1 / np.sqrt(size)
    noise = spread * student_noise(extra, size, _TAIL_DEGREES, rng)
    far = gaussian.at(noise)
    logq = np.concatenate([logq, gaussian.logq(noise)])
    wide = log_student(2 * (gaussian.log_peak - logq) / spread**2, size, _TAIL_DEGREES)
    wide += gaussian.factor.log_det / 2 - size * np.log(spread)
    both = np.logaddexp(logq + np.log(len(points)), wide + np.log(extra))
    weights = smoothed(np.concatenate([logp, target.logp(far)]) - both)
    everything = np.vstack([points, far])
    values = np.hstack([everything, np.nan_to_num(target.constrain(everything))])
    check = by_weights(values, weights, special.softmax(logq - both))
    return check if np.isfinite(logp).all() else check.failing(IMPOSSIBLE_DRAWS)
