"""Climbing the ladder: the first rung whose draws pass their check gives the result."""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.contracts.candidate import Quantities
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.errors import DEFAULTS, LaplaceWarning, UnservedError
from pymc_laplace.ladder.explanation import (
    FOR_CHAINS,
    FOR_SHAPES,
    Setback,
    as_lines,
    explained,
    in_one_sentence,
    quantity_label,
)
from pymc_laplace.ladder.last_resort import by_nuts
from pymc_laplace.ladder.problem import Origin, Outcome, Problem, Proposal
from pymc_laplace.ladder.rungs import BY_METHOD, Detour, Rung
from pymc_laplace.methods.modes.mirrors import with_mirror_image

logger = logging.getLogger("pymc_laplace")


def climb_ladder(problem: Problem) -> Outcome:
    wanted = problem.request.wanted
    if problem.mirrors:  # a mirror image is found from whole draws
        problem = replace(problem, request=replace(problem.request, wanted=np.arange(problem.density.size)))
    fit, origin = _first_to_pass(problem, BY_METHOD[problem.options.method])
    return Outcome(replace(fit, draws=columns(fit.draws, wanted)), origin)


def _first_to_pass(problem: Problem, rungs: Sequence[Rung | Detour]) -> Outcome:
    options, failed, setbacks = problem.options, list[Outcome](), list[Setback]()
    for rung in (rung for rung in rungs if rung.applies(problem)):
        outcome = _take(problem, rung, setbacks) if isinstance(rung, Detour) else _attempt(problem, rung, setbacks)
        if outcome and outcome.fit.check.passed:
            return _noting(outcome, tried=as_lines(setbacks))
        failed = [min([*failed, outcome], key=_badness)] if outcome else failed
    if options.may_sample:
        return _noting(_last_resort(problem, in_one_sentence(setbacks)), tried=as_lines(setbacks))
    if options.fallback == "raise" or not failed:
        raise UnservedError(*in_one_sentence(setbacks))
    fit, origin = failed[0]
    warn(
        f"The {origin.method!r} approximation failed its accuracy check: {fit.check.failure}. {DEFAULTS} correct this."
    )
    return _noting(failed[0], tried=as_lines(setbacks))


def _attempt(problem: Problem, rung: Rung, setbacks: list[Setback]) -> Outcome | None:
    """Why it did not pass joins `setbacks`."""
    proposal = rung.propose(problem)
    if isinstance(proposal, Proposal) and proposal.origin.failure and not problem.request.keeps_failures:
        proposal = Refusal(proposal.origin.failure)
    if isinstance(proposal, Refusal):
        setbacks += [explained(problem, proposal, rung.advice)] if proposal.reason else []
        return None
    origin = replace(proposal.origin, method=rung.method or proposal.origin.method)
    quantities, prefix = proposal.candidate.quantities, f"with {rung.name}, "
    fit = rung.draw(proposal.candidate, problem.request)
    if isinstance(fit, Refusal):
        setbacks.append(explained(problem, fit, rung.advice, quantities, prefix))
        return None
    outcome = _completed(problem, fit, origin, quantities)
    if not (check := outcome.fit.check).passed:
        setbacks.append(explained(problem, check.refusal, rung.advice, quantities, prefix))
        check = check.failing(setbacks[-1].reason.removeprefix(prefix))
    return outcome._replace(fit=replace(outcome.fit, check=check))


def _take(problem: Problem, detour: Detour, setbacks: list[Setback]) -> Outcome | None:
    outcome = detour.solve(problem, lambda posed: _first_to_pass(posed, detour.rungs))
    if isinstance(outcome, Refusal):
        setbacks += [explained(problem, outcome, FOR_SHAPES)] if outcome.reason else []
        return None
    return outcome


def _completed(problem: Problem, fit: Fit, origin: Origin, quantities: Quantities | None = None) -> Outcome:
    """With what holds for every method: the survey's verdict, relabellings and mirror images."""
    estimate = Estimate(fit.log_normalizer.value + np.log(origin.copies), fit.log_normalizer.se)
    weakest = quantity_label(problem, fit.check.column, quantities)
    fit = replace(fit, check=fit.check.failing(origin.failure), log_normalizer=estimate, notes=origin.notes | fit.notes)
    for signs in problem.mirrors if fit.check.passed else []:
        fit = with_mirror_image(problem.density, fit, signs, problem.request.rng)
    return _noting(Outcome(fit, origin), least_accurate=weakest)


def _noting(outcome: Outcome, **notes: str) -> Outcome:
    notes = outcome.fit.notes | {name: text for name, text in notes.items() if text}
    return outcome._replace(fit=replace(outcome.fit, notes=notes))


def _last_resort(problem: Problem, setback: Setback) -> Outcome:
    note = f"Sampled with NUTS, because {setback.reason or 'it was asked for'}. {setback.advice}".strip()
    if problem.options.method == "auto":
        logger.warning(note)
    fit, origin = by_nuts(problem)
    origin = replace(origin, notes={"note": f"{note} {origin.notes.get('note', '')}".strip()})
    outcome = _completed(problem, fit, origin)
    if not outcome.fit.check.passed:
        failure, advice = explained(problem, outcome.fit.check.refusal, FOR_CHAINS)
        warn(f"{failure}. Try `target_accept=0.99` or more `draws`. {advice}")
    return outcome


def _badness(outcome: Outcome) -> float:
    """A fault that the check could not measure counts as a whole sd."""
    check = outcome.fit.check
    measured = np.nan_to_num(max(check.mean_error, check.scale_error), nan=np.inf)
    return float(measured + bool(outcome.origin.failure))


def warn(message: str) -> None:
    warnings.warn(message, LaplaceWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
