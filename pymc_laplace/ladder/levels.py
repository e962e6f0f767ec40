"""A long random walk that is written as a cumulative sum, fitted in its levels."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.density.levels import InLevels
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.errors import UnservedError
from pymc_laplace.ladder.problem import Outcome, Problem
from pymc_laplace.methods.gaussian.laplace import MOST_DENSE


def in_levels(problem: Problem, solve: Callable[[Problem], Outcome]) -> Outcome | Refusal:
    """Where the result would hold the covariance at the mode, the model keeps its own parameters."""
    model, request = InLevels.of(problem.bound), problem.request
    if model is None or problem.has_mirror or not (problem.is_multilevel or model.space.size > MOST_DENSE):
        return Refusal("")
    needs_all = request.with_logp or model.moves(request.wanted)
    wanted = np.arange(model.space.size) if needs_all else request.wanted
    options, start = replace(problem.options, fallback="raise"), model.from_source(problem.start[None])[0]
    posed = replace(request, wanted=wanted, keeps_failures=False)
    density, outputs = model.density_on(options.compile_kwargs), Outputs(model, options.var_names)
    try:
        fit, origin = solve(Problem(model, density, start, outputs, options, posed, []))
    except UnservedError as error:
        return Refusal(f"in the random walk's levels, {error.reason}")
    if needs_all:
        log_jacobian = model.to_whole(fit.draws)
        stats = fit.stats | {name: fit.stats[name] - log_jacobian for name in ("lp", "logq") if name in fit.stats}
        fit = replace(fit, draws=columns(fit.draws, request.wanted), stats=stats)
    if (centre := origin.centre) is not None:
        model.to_whole((centre := centre.copy())[None])
    return Outcome(fit, replace(origin, centre=centre, mode=None))
