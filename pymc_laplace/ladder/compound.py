"""`pm.sample` with its own step methods, for discrete values that can be neither summed nor enumerated."""

import logging
from typing import Any

import numpy as np

from pymc_laplace.checks.convergence import convergence
from pymc_laplace.contracts.fit import Estimate, Fit
from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.dispersal import dispersed_initvals
from pymc_laplace.density.labels import user_labels
from pymc_laplace.ladder.climb import warn
from pymc_laplace.ladder.explanation import FOR_DISCRETE
from pymc_laplace.ladder.nuts import sampler_stats
from pymc_laplace.ladder.problem import Origin, Outcome
from pymc_laplace.options import Options
from pymc_laplace.support import progress
from pymc_laplace.support.interrupts import sample_to_the_end

logger = logging.getLogger("pymc_laplace")


def by_compound_steps(bound: BoundModel, options: Options, reason: str, rng: np.random.Generator) -> Outcome:
    """The chains start far apart, since Metropolis steps that never move would otherwise look converged."""
    note = f"Sampled with `pm.sample` and its own step methods, because {reason}."
    note += f" {FOR_DISCRETE}" * (options.method == "auto")
    logger.warning(note)
    progress.finish()
    names, given = [variable.value.name for variable in bound.space.variables], options.sampler_arguments(rng)
    given["idata_kwargs"] = {**given.get("idata_kwargs", {}), "include_transformed": True}
    own: dict[str, Any] = {
        "initvals": dispersed_initvals(bound, options.chains, rng),
        "compute_convergence_checks": False,
    }
    idata = sample_to_the_end(model=bound.model, var_names=names, **own | given)
    arrays = [idata["posterior"][name].to_numpy().reshape(options.chains, options.draws, -1) for name in names]
    draws = np.concatenate(arrays, axis=2, dtype=float)
    check = convergence(draws, idata, "`pm.sample`")
    [weakest] = user_labels(bound.model, bound.space, [check.column])
    if check.failure:
        warn(f"{check.failure} (worst in `{weakest}`). Try more `draws`, or a form with fewer coupled discrete values.")
    no_evidence = "The evidence was not estimated: the discrete values were only sampled."
    notes = {"note": note, "evidence_note": no_evidence, "least_accurate": weakest}
    return Outcome(
        Fit(draws.reshape(-1, bound.space.size), check, Estimate(), sampler_stats(idata), notes), Origin("nuts")
    )
