"""NUTS, guided by the best approximation and held to what the survey found."""

from dataclasses import replace

import numpy as np

from pymc_laplace.checks.monte_carlo import coverage_check
from pymc_laplace.contracts.approximation import columns
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.ladder.nuts import Whitening, nuts_fit
from pymc_laplace.ladder.problem import Origin, Problem, Proposal
from pymc_laplace.methods.refined.bridge import bridged_to_gaussian
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import Array

_GUIDING_DRAWS = 4_000
"""They give each scale to about 1%, and resolve the principal axes of up to 500 parameters."""
_TOO_ROUGH_TO_GUIDE = 3.0
"""With residuals of this variance, the second-order estimate of an sd is twice the Gaussian's."""


def by_nuts(problem: Problem) -> tuple[Fit, Origin]:
    whitening = Whitening.for_density(problem.density, problem.start, _guiding_draws(problem))
    found, rng = problem.survey, problem.request.rng
    progress.finish()
    fit = nuts_fit(problem.bound, whitening, problem.options.sampler_arguments(rng))
    # The survey's modes follow one labelling of a mixture, and the chains need not.
    check = fit.check.beside(coverage_check(found.regions * (found.copies == 1), fit.draws))
    if not check.passed:
        estimate, reason = Estimate(), "NUTS failed its diagnostics"
    elif len(found.shares) * found.copies > 1:
        estimate, reason = Estimate(), "NUTS does not weigh separate modes"
    else:
        estimate = bridged_to_gaussian(found.target, fit.draws, check.ess, rng)
        reason = "bridge sampling needs more draws"
    notes = {"evidence_note": f"The evidence was not estimated: {reason}."} if np.isnan(estimate.value) else {}
    draws = columns(fit.draws, problem.request.wanted)
    return replace(fit, draws=draws, check=check, log_normalizer=estimate, notes=notes), problem.surveyed("nuts", "")


def _guiding_draws(problem: Problem) -> Array | None:
    """Of the approximation whose scales and correlations NUTS can most rely on. Making it rules out an improper
    posterior too."""
    proposal = problem.nested if problem.is_multilevel else None
    if not isinstance(proposal, Proposal):
        found = problem.survey
        is_sound = found.peak.is_maximum and len(found.gaussians) == 1 and problem.trial.roughness < _TOO_ROUGH_TO_GUIDE
        proposal = problem.recentred if is_sound else None
    if not isinstance(proposal, Proposal):
        return None
    return proposal.candidate.approximation.sample(_GUIDING_DRAWS, problem.request.rng).points
