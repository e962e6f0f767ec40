"""Independent parts of a posterior, fitted one by one.

Importance weights collapse, and chains mix at the pace of their worst part, where each part alone is easy. Only methods
that are exact in the limit serve a part, since a sum over the parts would add up their biases.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from pymc_laplace.contracts.approximation import Refusal, columns
from pymc_laplace.contracts.fit import Check, Estimate, Fit
from pymc_laplace.density.outputs import Outputs
from pymc_laplace.density.parts import Division, Part
from pymc_laplace.errors import LaplaceError
from pymc_laplace.ladder.explanation import quantity_label
from pymc_laplace.ladder.problem import Outcome, Problem

_MOST_PARTS = 32
"""Each takes a tenth of a second or more, so the chains would be sooner on a greater number."""
_MOST_SHARED_WORK = 3
"""The parts' densities may cost so many times the whole, where the graph cannot be cut cleanly."""


def by_parts(problem: Problem, solve: Callable[[Problem], Outcome]) -> Outcome | Refusal:
    """`solve` raises where a part cannot be served."""
    division, request = Division(problem.bound, problem.start), problem.request
    if not 1 < division.count <= _MOST_PARTS or problem.bound.space.is_discrete.any():
        return Refusal("")
    parts = [Part(division, number) for number in range(division.count)]
    if sum(part.density.cost for part in parts) > _MOST_SHARED_WORK * problem.density.cost:
        return Refusal("")
    draws, fits = np.empty((request.count, problem.density.size)), list[Fit]()
    method = "corrected"
    for part in parts:
        try:
            fit, origin = solve(_posed(problem, part))
        except LaplaceError:
            return Refusal(f"one of the posterior's {len(parts)} independent parts failed", int(part.columns[0]))
        fits.append(replace(fit, check=fit.check.among(part.columns)))
        draws[:, part.columns] = request.rng.permutation(fit.draws)
        method = "refined" if origin.method == "refined" else method
    # What reads no parameter belongs to no part.
    rest = problem.density.logp(problem.start[None])[0] - sum(x.density.logp(x.start[None])[0] for x in parts)
    values, errors = np.array([fit.log_normalizer for fit in fits]).T
    estimate = Estimate(float(rest + values.sum()), float(np.linalg.norm(errors)))
    notes = {name: fit.notes[name] for fit in fits for name in ("evidence_note",) if name in fit.notes}
    found = (fit.notes["note"] for fit in fits if "note" in fit.notes)
    notes["note"] = " ".join(dict.fromkeys([f"Fitted as {len(parts)} independent parts.", *found]))
    stats = {"lp": problem.density.logp(draws)} if request.with_logp else {}
    check = reduce(Check.beside, (fit.check for fit in fits))
    notes |= {"least_accurate": weakest} if (weakest := quantity_label(problem, check.column, None)) else {}
    return Outcome(Fit(columns(draws, request.wanted), check, estimate, stats, notes), problem.surveyed(method, ""))


def _posed(problem: Problem, part: Part) -> Problem:
    options = replace(problem.options, fallback="raise")
    request = replace(problem.request, wanted=np.arange(part.space.size), with_logp=False, keeps_failures=False)
    return Problem(part, part.density, part.start, Outputs(part, options.var_names), options, request, [])
