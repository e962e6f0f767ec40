"""Climbing the ladder: the first rung whose draws pass their check gives the result."""

import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.errors import DEFAULTS, LaplaceWarning, UnservedError
from pymc_laplace.ladder.last_resort import by_nuts
from pymc_laplace.ladder.problem import Origin, Problem
from pymc_laplace.ladder.rungs import Rung, rungs_for
from pymc_laplace.methods.modes.mirrors import with_mirror_image

logger = logging.getLogger("pymc_laplace")


class Outcome(NamedTuple):
    fit: Fit
    origin: Origin


def climb_ladder(problem: Problem) -> Outcome:
    wanted = problem.request.wanted
    if problem.mirrors:  # a mirror image is found from whole draws
        problem = replace(problem, request=replace(problem.request, wanted=np.arange(problem.density.size)))
    fit, origin = _first_to_pass(problem)
    return Outcome(replace(fit, draws=columns(fit.draws, wanted)), origin)


def _first_to_pass(problem: Problem) -> Outcome:
    options, failed, reasons = problem.options, list[Outcome](), list[str]()
    for rung in rungs_for(problem):
        outcome = _attempt(problem, rung, reasons)
        if outcome and outcome.fit.check.passed:
            return outcome
        failed = [min([*failed, outcome], key=_badness)] if outcome else failed
    reason = "; ".join(dict.fromkeys(filter(None, reasons)))
    if options.may_sample:
        return _last_resort(problem, reason)
    if options.fallback == "raise" or not failed:
        raise UnservedError(reason)
    fit, origin = failed[0]
    warn(
        f"The {origin.method!r} approximation failed its accuracy check: {fit.check.failure}. {DEFAULTS} correct this."
    )
    return failed[0]


def _attempt(problem: Problem, rung: Rung, reasons: list[str]) -> Outcome | None:
    """Why it did not pass joins `reasons`."""
    proposal = rung.propose(problem)
    if isinstance(proposal, Refusal):
        reasons.append(proposal.reason)
        return None
    origin = replace(proposal.origin, method=rung.method or proposal.origin.method)
    if origin.failure and not problem.request.keeps_failures:
        reasons.append(origin.failure)
        return None
    fit = rung.draw(proposal.candidate, problem.request)
    if isinstance(fit, Refusal):
        reasons.append(f"with {rung.name}, {fit.reason}")
        return None
    outcome = _completed(problem, fit, origin)
    reasons.append(f"with {rung.name}, {outcome.fit.check.failure}")
    return outcome


def _completed(problem: Problem, fit: Fit, origin: Origin) -> Outcome:
    """With what holds for every method: the survey's verdict, relabellings and mirror images."""
    estimate = Estimate(fit.log_normalizer.value + np.log(origin.copies), fit.log_normalizer.se)
    fit = replace(fit, check=fit.check.failing(origin.failure), log_normalizer=estimate, notes=origin.notes | fit.notes)
    for signs in problem.mirrors if fit.check.passed else []:
        fit = with_mirror_image(problem.density, fit, signs, problem.request.rng)
    return Outcome(fit, origin)


def _last_resort(problem: Problem, reason: str) -> Outcome:
    note = f"Sampled with NUTS, because {reason or 'it was asked for'}."
    if problem.options.method == "auto":
        logger.warning(note)
    fit, origin = by_nuts(problem)
    origin = replace(origin, notes={"note": f"{note} {origin.notes.get('note', '')}".strip()})
    outcome = _completed(problem, fit, origin)
    if failure := outcome.fit.check.failure:
        warn(f'{failure}. Try `nuts_kwargs={{"target_accept": 0.99}}`, more `draws` or another form.')
    return outcome


def _badness(outcome: Outcome) -> float:
    """A fault that the check could not measure counts as a whole sd."""
    check = outcome.fit.check
    measured = np.nan_to_num(max(check.mean_error, check.scale_error), nan=np.inf)
    return float(measured + bool(outcome.origin.failure))


def warn(message: str) -> None:
    warnings.warn(message, LaplaceWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
