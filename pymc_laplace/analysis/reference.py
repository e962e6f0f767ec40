"""A run of `pm.sample` that owes nothing to a fit, with chains that start far apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_laplace.density.bound import BoundModel
from pymc_laplace.density.space import Function
from pymc_laplace.density.start import valid_start
from pymc_laplace.support.arrays import Array
from pymc_laplace.support.interrupts import sample_to_the_end

_DRAWS = 4_000
"""For each chain. At PyMC's 1,000, the reference's own noise leaves many right marginals inconclusive."""
_PRIOR_DRAWS, _UNDRAWN_SD, _MOST_HALVINGS = 200, 5.0, 60
_MOST_TRANSFORMED = 10.0
"""How far a transformed value may move. A vague prior on a scale otherwise gives starts that underflow."""
_MOST_DEFICIT = 1_000
"""A start's log density may be this many times as low as the default start's. From much lower, chains never arrive."""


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
    values = Function(bound.space, list(bound.constrained.values()))(dispersed_starts(bound, chains, rng))
    return [
        {v.name: value[chain] for v, value in zip(bound.constrained, values, strict=True)} for chain in range(chains)
    ]


def dispersed_starts(bound: BoundModel, count: int, rng: np.random.Generator) -> Array:
    """Prior draws in mirrored pairs, so that every parameter starts on both sides of its prior's median."""
    default = valid_start(bound, bound.start, rng)
    drawn = bound.prior_points(max(count, _PRIOR_DRAWS), rng)
    drawn = np.where(np.isfinite(drawn), drawn, default + _UNDRAWN_SD * rng.standard_normal(drawn.shape))
    ranks = drawn.argsort(axis=0).argsort(axis=0)[:count]
    mirrored = np.take_along_axis(np.sort(drawn, axis=0)[::-1], ranks, axis=0)
    starts = np.stack([drawn[:count], mirrored], axis=1).reshape(-1, bound.space.size)[:count]
    return _within_reach(bound, starts, default)


def _within_reach(bound: BoundModel, starts: Array, default: Array) -> Array:
    """The starts, each pulled towards the default until NUTS can move from it."""
    reach = np.full(len(default), np.inf)
    reach[bound.space.coordinates(v for v in bound.space.variables if v.transform)] = _MOST_TRANSFORMED
    starts = np.clip(starts, default - reach, default + reach)
    lowest = -_MOST_DEFICIT * (abs(bound.density.logp(default[None])[0]) + len(default))
    for _ in range(_MOST_HALVINGS):
        logp, slopes = bound.density.logp_grad(starts)
        is_usable = (logp > lowest) & np.isfinite(logp + slopes.sum(axis=1))
        if is_usable.all():
            break
        starts = np.where(is_usable[:, None], starts, (starts + default) / 2)
    return starts
