"""NUTS, guided by the chains' warm-up and held to what the survey found."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_laplace.checks.monte_carlo import coverage_check
from pymc_laplace.contracts.approximation import columns
from pymc_laplace.contracts.candidate import Candidate
from pymc_laplace.contracts.coordinates import InCoordinates, Unchanged
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.ladder.nuts import Guide, nuts_fit
from pymc_laplace.ladder.problem import Origin, Problem
from pymc_laplace.methods.refined.bridge import bridged_to_gaussian
from pymc_laplace.methods.refined.chains import warm_draws
from pymc_laplace.support import progress

logger = logging.getLogger("pymc_laplace")
_SAFER = {"target_accept": 0.98, "tune": 1_500}
"""Steps about a third as long as by default, and half as many again to tune them."""
_ENOUGH_DRAWS = 1_000
"""With fewer, R-hat and the ESS fail for want of draws, which no setting mends."""


def by_nuts(problem: Problem) -> tuple[Fit, Origin]:
    start, rng = problem.rough_start, problem.request.rng
    guide = _first_guide(problem, start)
    progress.finish()
    fit = nuts_fit(problem.bound, guide, problem.options.sampler_arguments(rng))
    found = problem.survey if problem.is_surveyed else None
    has_one_mode = not found or len(found.shares) * found.copies == 1
    if has_one_mode and _may_be_mended(fit, problem.options.nuts_kwargs):
        logger.warning(f"{fit.check.failure}. It is run once more, with shorter steps.")
        guide = _second_guide(problem, guide).suited_to(fit.draws, rng)
        second = nuts_fit(problem.bound, guide, _SAFER | problem.options.sampler_arguments(rng))
        fit = second if second.check.passed or not second.check.ess < fit.check.ess / 2 else fit
    # The survey's modes follow one labelling of a mixture, and the chains need not.
    check = fit.check.beside(coverage_check(start.regions if not found or found.copies == 1 else [], fit.draws))
    if not check.passed:
        estimate, reason = Estimate(), "NUTS failed its diagnostics"
    elif not has_one_mode:
        estimate, reason = Estimate(), "NUTS does not weigh separate modes"
    else:
        target = InCoordinates(start.target, guide.coordinates)
        estimate = bridged_to_gaussian(target, guide.coordinates.from_model(fit.draws), check.ess, rng)
        reason = "bridge sampling needs more draws"
    notes = {"evidence_note": f"The evidence was not estimated: {reason}."} if np.isnan(estimate.value) else {}
    draws = columns(fit.draws, problem.request.wanted)
    origin = problem.surveyed("nuts", "") if found else Origin("nuts")
    return replace(fit, draws=draws, check=check, log_normalizer=estimate, notes=notes), origin


def _first_guide(problem: Problem, start: Candidate) -> Guide:
    coordinates = problem.centring if problem.centring.has_graph else Unchanged(problem.density)
    guide, draws = Guide.at_point(coordinates, problem.start), warm_draws(start, problem.request.rng)
    return guide if draws is None else guide.suited_to(draws, problem.request.rng)


def _second_guide(problem: Problem, first: Guide) -> Guide:
    """The latent block's whole factor also removes the funnels of nested groups, but takes far longer to compile."""
    coordinates = problem.decoupling
    return Guide.at_point(coordinates, problem.start) if coordinates and coordinates.has_graph else first


def _may_be_mended(fit: Fit, nuts_kwargs: Mapping[str, Any]) -> bool:
    """Settings of the user's own are kept to."""
    has_diverged = bool(np.any(fit.stats.get("diverging", False)))
    is_set = not nuts_kwargs.keys().isdisjoint(("target_accept", "nuts", "step", "nuts_sampler_kwargs"))
    return not (fit.check.passed or is_set) and (has_diverged or len(fit.draws) >= _ENOUGH_DRAWS)
