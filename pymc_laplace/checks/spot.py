"""Draws of an approximation that is so close to a dear target that a few of its importance weights can show it.

The errors that weights estimate have standard errors in proportion to the weights' own spread. So a hundred draws
settle what would take thousands for a Gaussian.
"""

from dataclasses import replace

import numpy as np

from pymc_laplace.checks.monte_carlo import coverage_check
from pymc_laplace.checks.promise import IMPOSSIBLE_DRAWS
from pymc_laplace.checks.psis import smoothed
from pymc_laplace.checks.weights import weighted_errors
from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.fit import Check, Estimate, Fit, Request
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_COUNTS = (100, 200, 400, 800)
"""The draws are doubled while the verdict is open. Beyond the last, sampling the target itself would do as well."""
_FOR_COVERAGE = 4_000
"""As many draws as would show a region that the promise does not exempt."""
_UNSEEN = 0.01
"""The error of the evidence where none of a hundred draws falls."""


def spot_checked_draws(candidate: Candidate, request: Request) -> Fit | Refusal:
    progress.stage("Checking the approximation")
    approximation, rng = candidate.approximation, request.rng
    check, log_ratios = _by_few_weights(candidate, rng)
    points, logq = approximation.sample(max(request.count, _FOR_COVERAGE), rng)
    check = candidate.check.beside(check).beside(coverage_check(candidate.regions, points))
    if not (check.passed or request.keeps_failures):
        return check.refusal
    chosen = np.arange(request.count) * len(points) // request.count
    stats = {"lp": candidate.target.logp(points[chosen]), "logq": logq[chosen]} if request.with_logp else {}
    value, se = smoothed(log_ratios).log_mean
    estimate = Estimate(value, float(np.linalg.norm([se, approximation.logq_se, _UNSEEN])))
    return Fit(columns(points[chosen], request.wanted), replace(check, ess=request.count), estimate, stats)


def _by_few_weights(candidate: Candidate, rng: np.random.Generator) -> tuple[Check, Array]:
    points, log_ratios = np.zeros((0, candidate.target.size)), np.zeros(0)
    for count in _COUNTS:
        fresh, logq = candidate.approximation.sample(count - len(points), rng)
        points, log_ratios = np.vstack([points, fresh]), np.append(log_ratios, candidate.target.logp(fresh) - logq)
        if not np.isfinite(log_ratios).all():
            return Check(np.inf, np.inf, failure=IMPOSSIBLE_DRAWS), log_ratios
        weights = np.exp(log_ratios - log_ratios.max())
        errors = weighted_errors(candidate.quantities(points), weights / weights.sum(), np.full(count, 1 / count))
        if not errors.is_open:
            break
    return errors.check(), log_ratios
