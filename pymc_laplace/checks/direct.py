"""Draws straight from an approximation, and the verdict on it.

Three looks make up the verdict. The bulk is judged by importance weights where those are affordable and even, and
otherwise by gradients. The tails are judged along the marginals that look worst. The evidence is judged last.
None of them sees conditions that were never drawn, so the method's own check of those must pass too.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pymc_laplace.checks import evidence, stein
from pymc_laplace.checks.interpolation import FIRST_CONDITIONS, interpolation_errors
from pymc_laplace.checks.lines import Surveyor, shape_errors
from pymc_laplace.checks.promise import IMPOSSIBLE_DRAWS, MARGIN
from pymc_laplace.checks.psis import EVEN_WEIGHTS, Weights, smoothed
from pymc_laplace.checks.quantities import Scale, scale_of
from pymc_laplace.checks.weights import weighted_errors
from pymc_laplace.contracts.approximation import Refusal, Transport, columns
from pymc_laplace.contracts.candidate import Candidate, Quantities
from pymc_laplace.contracts.fit import Check, Estimate, Fit, Request
from pymc_laplace.contracts.target import Target
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_FEWEST_WEIGHED, _WEIGHTS_WORK = 2_000, 3e8
"""Weights need so many draws to resolve half of the promised errors, and may cost this much beyond the request."""
_CHEAP_WEIGHTS = 4e6
"""Up to this work, weights cost no more than the gradients that they spare."""
_MOST_WEIGHED_PARAMETERS = 300
"""Beyond this, comparing all correlations would cost more than the draws."""
_BEYOND_WEIGHTS = 1.5
"""Gradients overstate errors, but not by this factor. Weights cannot clear an approximation that is so far off."""
_IMPOSSIBLE = Check(np.inf, np.inf, failure=IMPOSSIBLE_DRAWS)


def direct_draws(candidate: Candidate[Transport], request: Request) -> Fit | Refusal:
    if not (candidate.check.passed or request.keeps_failures):
        return candidate.check.refusal
    progress.stage("Checking the approximation")
    target, transport, rng = candidate.target, candidate.approximation, request.rng
    scale = scale_of(candidate.quantities, transport, rng)
    outright = transport.outright(FIRST_CONDITIONS, rng)
    found = stein.fresh_probe(target, outright, rng)
    by_gradients = cache(partial(_by_gradients, candidate, outright, found, scale, rng))
    weighed = request.count * request.with_logp
    can_weigh = _can_weigh(target, weighed, by_gradients)
    weighed = max(weighed, _FEWEST_WEIGHED * can_weigh)
    check = _first_look(outright, found, candidate.quantities, scale) if can_weigh else by_gradients()
    check = candidate.check.beside(check)
    if found.is_valid and (check.passed or request.keeps_failures):
        check = check.beside(shape_errors(Surveyor(target, transport, candidate.quantities, scale, rng)).check())
    if not (check.passed or request.keeps_failures):
        return check.refusal
    progress.stage("Drawing")
    if weighed:
        points, logq = transport.sample(max(request.count, weighed), rng)
        logp = target.logp(points[:weighed])
        ratios = logp - logq[:weighed]
        draws = columns(points[: request.count], request.wanted)
    else:
        ratios, draws = np.zeros(0), transport.sample_coordinates(request.count, rng, request.wanted)
    if can_weigh:
        bulk = _by_weights(candidate, points[:weighed], ratios) or by_gradients()
        check = bulk.beside(check)
    estimate, evidence_check = _evidence(candidate, found, ratios, check.passed, rng)
    check = check.failing("" if np.isfinite(ratios).all() else IMPOSSIBLE_DRAWS).beside(evidence_check)
    check = replace(check, ess=request.count, pareto_k=smoothed(max(ratios, found.log_ratios, key=len)).pareto_k)
    stats = {"lp": logp[: request.count], "logq": logq[: request.count]} if request.with_logp else {}
    return Fit(draws, check, estimate, stats)


def _can_weigh(target: Target, weighed: int, by_gradients: Callable[[], Check]) -> bool:
    """Where weights are neither free nor cheap, they only get a say after the gradients, which overstate errors."""
    work = max(0, _FEWEST_WEIGHED - weighed) * target.cost
    if target.size > _MOST_WEIGHED_PARAMETERS or work > _WEIGHTS_WORK:
        return False
    return work < _CHEAP_WEIGHTS or not by_gradients().passed


def _first_look(transport: Transport, found: stein.Probe, quantities: Quantities, scale: Scale) -> Check:
    """It fails only what is not worth weighing."""
    if not found.is_valid:
        return _IMPOSSIBLE
    errors = stein.Moves.of(transport, found, quantities, scale).errors()
    return errors.check() if errors.share(-MARGIN) > _BEYOND_WEIGHTS else Check()


def _by_gradients(
    candidate: Candidate[Transport], outright: Transport, found: stein.Probe, scale: Scale, rng: np.random.Generator
) -> Check:
    errors = stein.settled_errors(replace(candidate, approximation=outright), found, scale, rng)
    check = errors.check() if errors else _IMPOSSIBLE
    if check.passed:
        return check.beside(interpolation_errors(candidate.approximation, candidate.quantities, scale, rng).check())
    return check


def _by_weights(candidate: Candidate[Transport], points: Array, log_ratios: Array) -> Check | None:
    """None where the weights cannot tell."""
    weights = smoothed(log_ratios)
    if not weights.ess:
        return None
    errors = weighted_errors(candidate.quantities(points), weights.values, np.full(len(points), 1 / len(points)))
    is_refuted = errors.share(-2 * MARGIN) > 1 and weights.is_reliable
    is_decided = not errors.is_open and _are_even(weights)
    return errors.check() if is_refuted or is_decided else None


def _are_even(weights: Weights) -> bool:
    return len(weights.values) >= _FEWEST_WEIGHED and weights.efficiency > EVEN_WEIGHTS and weights.is_reliable


def _evidence(
    candidate: Candidate[Transport], found: stein.Probe, ratios: Array, may_draw: bool, rng: np.random.Generator
) -> tuple[Estimate, Check]:
    target, own = candidate.target, candidate.log_normalizer

    def more(count: int) -> Array:
        points, logq = candidate.approximation.sample(count, rng)
        return target.logp(points) - logq

    is_paired = len(ratios) < len(found.log_ratios)
    ratios = found.log_ratios if is_paired else ratios
    if own is None:
        estimate = evidence.sharpened(ratios, is_paired, more, target.cost) if may_draw else None
        estimate, check = estimate or evidence.from_ratios(ratios, is_paired), Check()
    elif np.isnan(own.se) or _are_even(smoothed(ratios)):
        value, se = evidence.from_ratios(ratios, is_paired)
        estimate, check = evidence.reconciled(own, Estimate(value, math.hypot(se, candidate.approximation.logq_se)))
    else:
        estimate, check = own, Check()
    return estimate, check.beside(evidence.precision_check(estimate, target.size))
