"""A run of `pm.sample` that owes nothing to a fit, with chains that start far apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.dispersal import dispersed_initvals
from pymc_laplace.support.interrupts import sample_to_the_end

_DRAWS = 4_000
"""For each chain. At PyMC's 1,000, the reference's own noise leaves many right marginals inconclusive."""


def sample_reference(
    bound: BoundModel, var_names: Sequence[str], rng: np.random.Generator, nuts_kwargs: Mapping[str, Any]
) -> xr.DataTree:
    arguments = {"chains": 4, "draws": _DRAWS, "compute_convergence_checks": False, **nuts_kwargs}
    if "initvals" not in arguments:
        arguments["initvals"] = _initvals(bound, arguments["chains"], arguments.get("nuts_sampler"), rng)
    seed = int(rng.integers(2**31))
    return sample_to_the_end(model=bound.model, var_names=var_names, random_seed=seed, **arguments)


def _initvals(bound: BoundModel, chains: int, sampler: str | None, rng: np.random.Generator) -> Any:
    if sampler == "nutpie":  # it takes no list of starts, but draws each chain's by a strategy
        drawn = np.isfinite(bound.prior_points(2, rng)[0])
        return {variable.name: "prior" for variable, span in bound.space.spans.items() if drawn[span].all()}
    return dispersed_initvals(bound, chains, rng)
