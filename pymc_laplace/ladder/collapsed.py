"""A block that is exactly Gaussian or conjugate given the other parameters, integrated out in closed form.

Only methods that are exact in the limit serve the others, since the block's own spread rests on their tails.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.contracts.fit import Fit, Request
from pymc_laplace.density.collapsed import Collapsed, GaussianCollapsed, gaussian_block
from pymc_laplace.density.conjugate import ConjugateCollapsed, conjugate_block
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.density.space import Space, Variable
from pymc_laplace.errors import LaplaceError, UnservedError, quoted
from pymc_laplace.ladder.problem import FEW_PARAMETERS, Outcome, Problem
from pymc_laplace.ladder.work import affordable_marginal, budget_for
from pymc_laplace.support import progress
from pymc_laplace.support.arrays import BLOCK_ELEMENTS, Array, blocks
from pymc_laplace.support.memory import require_draws
from pymc_laplace.tape import GaussianIntegral, NoDerivativeError, TooDearError, UnstructuredError, WideIntegral

_AUDITED, _MOST_ROUNDING = 64, 0.01
"""The draws at which the integral is held to the joint density; and an error that moves an sd by under 1%."""


@dataclass(frozen=True)
class Outer(Problem):
    """The posterior of what is left, which has no funnel at its mode and nothing more to integrate out."""

    joint: Problem
    is_multilevel = False

    @cached_property
    def is_surveyed(self) -> bool:
        """Where the chains serve it, only as the joint posterior would have been."""
        return self.density.size <= FEW_PARAMETERS or self.may_have_copies or self.joint.is_surveyed

    def is_nested_within(self, factor: float) -> bool:
        return False


def collapsed(problem: Problem, solve: Callable[[Problem], Outcome]) -> Outcome | Refusal:
    if (model := _worth_collapsing(problem)) is None:
        return Refusal("")
    require_draws(problem.request.count, len(problem.request.wanted))
    outer, names = _posed(problem, model), quoted(list(model.block.shapes))
    try:
        if outer.is_surveyed and not outer.survey.peak.is_maximum:
            return Refusal("")
        outcome = solve(outer)
    except UnservedError as error:
        return Refusal(f"with {names} integrated out, {error.reason}")
    except LaplaceError:  # whatever is wrong with the model, the joint density shows it in the user's own terms
        return Refusal("")
    if not _rounding(problem, model, outcome.fit.draws) < _MOST_ROUNDING:
        return Refusal(f"the integral over {names} is lost in rounding")
    return _of_joint(problem, model, outcome)


def _worth_collapsing(problem: Problem) -> Collapsed | None:
    """Under an improper prior, a pivot that is only rounding error could hide an improper posterior."""
    bound, options = problem.bound, problem.options
    if bound.graphs.improper or options.latent:
        return None
    block, build = (found, _gaussian) if (found := gaussian_block(bound)) else (conjugate_block(bound), _conjugate)
    if not 0 < len(block) < len(bound.space.variables):
        return None
    model = build(problem, block, affordable_marginal(problem.density, problem.density.size - Space(block).size))
    return model if model and np.isfinite(model.density.logp(model.from_source(problem.start[None]))[0]) else None


def _gaussian(problem: Problem, block: list[Variable], cost: float) -> Collapsed | None:
    """A wide block can fit its rows exactly. That is a funnel in the noise, from which joint chains have no way out."""
    if wide := _built(lambda: GaussianCollapsed(problem.bound, block, WideIntegral)):
        return wide if wide.density.cost <= cost or not problem.is_nested_within(1) else None
    integrate = partial(GaussianIntegral, budget=budget_for(problem.density, cost))
    model = _built(lambda: GaussianCollapsed(problem.bound, block, integrate))
    return model if model and model.density.cost <= cost else None


def _conjugate(problem: Problem, block: list[Variable], cost: float) -> Collapsed | None:
    """The nested method is sooner for very many groups, but it has no site for a row of shares."""
    model = _built(lambda: ConjugateCollapsed(problem.bound, block))
    has_simplex = any(variable.transform_name == "simplex" for variable in block)
    return model if model and (model.density.cost <= cost or has_simplex or not problem.is_nested_within(1)) else None


def _built(build: Callable[[], Collapsed]) -> Collapsed | None:
    with suppress(TooDearError, UnstructuredError, NoDerivativeError):
        return build()
    return None


def _posed(problem: Problem, model: Collapsed) -> Outer:
    """On no back end, which would take far longer to compile the elimination than NumPy does to run it."""
    options, start = replace(problem.options, fallback="raise"), model.from_source(problem.start[None])[0]
    request = Request(problem.request.count, np.arange(model.space.size), False, problem.request.rng)
    mirrors = [signs[model.columns] for signs in problem.mirrors if (signs[model.columns] < 0).any()]
    return Outer(model, model.density, start, Outputs(model, options.var_names), options, request, mirrors, problem)


def _rounding(problem: Problem, model: Collapsed, draws: Array) -> float:
    """The outermost draws show where rounding has made further ones impossible, as at a tiny scale."""
    points = draws[np.unique([*range(0, len(draws), 1 + len(draws) // _AUDITED), *draws.argmin(0), *draws.argmax(0)])]
    return float(model.errors(points, problem.request.rng).max())


def _of_joint(problem: Problem, model: Collapsed, outcome: Outcome) -> Outcome:
    (fit, origin), centre = outcome, outcome.origin.centre
    draws, stats = _joint_draws(problem, model, fit)
    method = "refined" if origin.method == "refined" else "nested"
    if stats and method == "nested":
        stats["logq"] = stats["lp"] - fit.log_normalizer.value + np.log(origin.copies)
    if centre is not None:
        centre = model.with_block(centre[None], None)[0][0]
    notes = fit.notes | {"latent": ", ".join(model.block.shapes)}
    fit = replace(fit, draws=draws, stats=stats, check=fit.check.among(model.columns), notes=notes)
    return Outcome(fit, replace(origin, method=method, centre=centre, mode=None))


def _joint_draws(problem: Problem, model: Collapsed, fit: Fit) -> tuple[Array, dict[str, Array]]:
    progress.stage("Drawing the latent block")
    request, points = problem.request, fit.draws
    if not request.with_logp and np.isin(request.wanted, model.columns).all():
        return model.chart.to_model(points)[:, np.searchsorted(model.columns, request.wanted)], {}
    draws, logp = np.empty((len(points), len(request.wanted))), np.empty(len(points))
    for block in blocks(len(points), max(1, BLOCK_ELEMENTS // problem.density.size)):
        joint, logq = model.with_block(points[block], request.rng)
        draws[block] = columns(joint, request.wanted)
        logp[block] = fit.stats["lp"][block] + logq
    return draws, {"lp": logp}
