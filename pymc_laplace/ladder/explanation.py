"""A rung's refusal in the user's terms: the variables involved, and what could be changed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pymc_laplace.contracts.approximation import Refusal
from pymc_laplace.contracts.candidate import Quantities
from pymc_laplace.density.labels import user_labels
from pymc_laplace.errors import quoted
from pymc_laplace.ladder.diagnosis import named
from pymc_laplace.ladder.problem import Problem

FOR_SHAPES = "A firmer prior on {}, or a form that is closer to Gaussian there, would help."
FOR_HYPERPARAMETERS = "Firmer priors on {}, which keep each scale away from zero, or another `latent`, would help."
FOR_CHAINS = "A firmer prior on {}, or one that keeps a scale away from zero, would help."
FOR_DISCRETE = "Fewer discrete values that act together, or a continuous stand-in for them, would help."
_FOR_MODES = "Ordering or bounding {}, or priors that leave one mode, would help."
_FOR_RIDGES = "The data fix only a combination of those, so firmer priors on them, or other parameters, would help."
_MOST_NAMED = 4


class Setback(NamedTuple):
    """`reason` is a clause, and `advice` a sentence."""

    reason: str
    advice: str


def explained(
    problem: Problem, refusal: Refusal, advice: str, quantities: Quantities | None = None, prefix: str = ""
) -> Setback:
    """`advice` is the rung's own, with a place for the variables."""
    reason = refusal.reason
    if label := quantity_label(problem, refusal.column, quantities):
        names, where = f"`{label}`", f"worst in `{label}`"
        advice = FOR_SHAPES if advice == FOR_HYPERPARAMETERS else advice
    elif "survey" in vars(problem) and (found := _found_by_survey(problem, reason)):
        names, advice = found
        where = f"in {names}"
    else:
        names, where = _usual_suspects(problem, advice == FOR_HYPERPARAMETERS)
    is_named = "`" in reason.replace("`latent`", "")
    return Setback(prefix + (reason if is_named else f"{reason} ({where})"), advice.format(names))


def quantity_label(problem: Problem, column: int, quantities: Quantities | None) -> str:
    bound, derived = problem.bound, column - problem.density.size
    if column < 0 or (derived >= 0 and quantities is None):
        return ""
    if derived >= 0 and quantities:
        return problem.outputs.label(quantities.sources[derived])
    return user_labels(bound.model, bound.space, [column])[0]


def _usual_suspects(problem: Problem, is_nested: bool) -> tuple[str, str]:
    """The variables to advise on, and a phrase for all that are involved."""
    everything = [variable.name for variable in problem.bound.space.variables]
    latent = [variable.name for variable in problem.latent] if is_nested or problem.is_multilevel else []
    if not latent or not (hyper := [name for name in everything if name not in latent]):
        return quoted(everything), f"in {quoted(everything)}"
    return quoted(hyper), f"hyperparameters {quoted(hyper)}, latent block {quoted(latent)}"


def _found_by_survey(problem: Problem, reason: str) -> tuple[str, str] | None:
    """The coordinates in which the modes differ most, or those along a ridge; and the advice for them."""
    found = problem.survey
    if len(found.gaussians) > 1 and "mode" in reason:
        apart = np.ptp([gaussian.mean for gaussian in found.gaussians], axis=0) / found.gaussians[0].sd
        widest = np.argsort(-apart)[: min(_MOST_NAMED, np.count_nonzero(apart >= apart.max() / 2))]
        return named(problem.bound, widest), _FOR_MODES
    if found.ridges and reason == found.complication:
        return named(problem.bound, np.array([ridge.axis for ridge in found.ridges][:_MOST_NAMED])), _FOR_RIDGES
    return None


def in_one_sentence(setbacks: Sequence[Setback]) -> Setback:
    """All the reasons, with the advice of the last and sturdiest method."""
    reasons = "; ".join(dict.fromkeys(setback.reason for setback in setbacks))
    return Setback(reasons, setbacks[-1].advice if setbacks else "")


def as_lines(setbacks: Sequence[Setback]) -> str:
    return "\n".join(dict.fromkeys(f"{each.reason[0].upper()}{each.reason[1:]}. {each.advice}" for each in setbacks))
